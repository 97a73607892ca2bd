"""Takes in a user's network, by name or as an instance, with its preprocessing."""

import copy
import logging
import math
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from conceptlever.core.arguments import as_list
from conceptlever.core.errors import LeverError, argument
from conceptlever.data.concept_data import ConceptData
from conceptlever.data.inputs.images import Images
from conceptlever.models.backbones import huggingface, plain_layers
from conceptlever.models.backbones.architectures import (
    LAYERS,
    OWN,
    TIMM,
    TORCHVISION,
    Blueprint,
    timm_normalisation,
)
from conceptlever.models.backbones.backbone import Backbone, make_backbone
from conceptlever.models.backbones.cutting import LIBRARIES, library_of
from conceptlever.models.backbones.outputs import as_logits
from conceptlever.models.backbones.own_module import PooledFeatures
from conceptlever.models.backbones.text import Tokeniser
from conceptlever.models.io.checkpoint_files import read_checkpoint
from conceptlever.models.io.weights import load_checkpoint, saved_outputs
from conceptlever.runtime.devices import reference_tensor, work_device
from conceptlever.runtime.isolation import working_copy

Normalisation = tuple[Sequence[float], Sequence[float]]

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Network:
    """A copy of the user's network, with its preprocessing and the blueprint that rebuilds it.

    Attributes:
        like: A tensor with the device and type that the user's own has.
        data: The data, with images at the size that the network expects.
        config: A Hugging Face model's configuration; else empty.
    """

    module: nn.Module
    like: Tensor
    data: ConceptData
    config: dict[str, Any]
    blueprint: Blueprint | None = None
    normalise: Normalisation | None = None
    tokeniser: Tokeniser | None = None

    @property
    def example(self) -> Any:
        return self.data.inputs.take(torch.arange(min(4, len(self.data))))


def open_network(
    network: nn.Module | str | Path,
    data: ConceptData,
    outputs: int,
    weights: str | Path | None = None,
    normalise: Normalisation | None = None,
    tokenizer: Any = None,
) -> Network:
    """The arguments are those of `attach`; `outputs` is the number of logits to build it with."""
    if normalise is not None:
        means, deviations = map(as_list, normalise)
        normalise = means, deviations
    blueprint, source = None, str(getattr(network, "name_or_path", ""))
    checkpoint = None if weights is None else read_checkpoint(weights)
    if isinstance(network, str) and network.startswith((TIMM, TORCHVISION)):
        if checkpoint is None:
            raise LeverError(
                f"{network} needs {argument('weights')}: a file with the network that you trained."
            )
        blueprint = Blueprint(network.removeprefix(TIMM), data.inputs.shape, outputs)
        network = blueprint.build()
        if (saved := saved_outputs(network, checkpoint, outputs)) != outputs:
            blueprint = replace(blueprint, classes=saved)  # such as one logit for two classes
            network = blueprint.build()
        normalise = normalise or _published_normalisation(network, blueprint.name)
    elif isinstance(network, str | Path):
        source = _hub_source(network)
        network = built = huggingface.build(
            huggingface.read_config(source), data.inputs.are_text, True, source
        )
        blueprint = Blueprint(huggingface.HF + built.config.model_type, (), built.config.num_labels)
    if not isinstance(network, nn.Module):
        raise LeverError(f"The network must be a module or a name, not a {type(network).__name__}.")
    ours: Any = working_copy(network)
    if checkpoint is not None:
        load_checkpoint(ours, checkpoint)
    config = (
        huggingface.config_of(ours) if hasattr(getattr(ours, "config", None), "to_dict") else {}
    )
    opened = Network(ours, reference_tensor(network), data, config, blueprint, normalise)
    if data.inputs.are_text:
        opened = _with_tokeniser(opened, tokenizer or source)
    elif tokenizer is not None:
        raise LeverError("A tokenizer was given, but the data's inputs are not text.")
    else:
        opened = _with_image_steps(opened, source)
    if blueprint is None:
        return replace(opened, blueprint=_recognised(opened, outputs))
    shape = opened.data.inputs.shape
    return replace(opened, blueprint=replace(blueprint, input_shape=shape, config=opened.config))


def own_backbone(
    module: nn.Module,
    data: ConceptData,
    head: str | None,
    normalise: Normalisation | None,
    tokenizer: Any,
) -> tuple[Backbone, ConceptData]:
    """A copy of a user's module as a backbone for `train`, and the data at its image size."""
    if normalise is None and library_of(module) == "timm":
        normalise = timm_normalisation(module)
    if any(nn.parameter.is_lazy(parameter) for parameter in module.parameters()):
        module = copy.deepcopy(module).cpu().eval()
        module(data.inputs.take(torch.arange(2)))  # a first pass gives lazy layers their sizes
    opened = open_network(module, data, 0, None, normalise, tokenizer)
    features, example = PooledFeatures(opened.module.float()), opened.example
    body = make_backbone(features, example, None, opened.normalise, None, opened.tokeniser)
    if isinstance(example, Tensor):
        with torch.no_grad():
            shape = tuple(features.unpooled(body.prepare(example).clone()).shape[1:])
        if math.prod(shape) != body.width:
            message = "The backbone's output of shape %s is averaged to %d features."
            log.warning(message, shape, body.width)
    part = opened.blueprint or plain_blueprint(opened.module)
    config = {"parts": [part and asdict(part)], "class": type(module).__name__, "width": body.width}
    blueprint = Blueprint(OWN, opened.data.inputs.shape, len(data.classes), head, config)
    network, layer = blueprint.with_head(features).to(work_device()), head and "features"
    body = make_backbone(network, example, layer, opened.normalise, blueprint, opened.tokeniser)
    frozen = {name for name, p in module.named_parameters() if not p.requires_grad}
    prefix = "network.features.module." if head else "network.module."
    body.frozen_by_user = frozenset(prefix + name for name in frozen)
    return body, opened.data


def plain_blueprint(module: nn.Module) -> Blueprint | None:
    """The blueprint of a module that consists of torch's simplest layers alone."""
    layers = plain_layers.describe(module)
    return None if layers is None else Blueprint(LAYERS, (), config=layers)


def is_name(spec: str) -> bool:
    """Whether it is a name that `open_network` takes, and not the user's own factory."""
    return spec.startswith((TIMM, TORCHVISION, huggingface.HF)) or Path(spec).is_dir()


def _hub_source(spec: str | Path) -> str:
    if not is_name(str(spec)):
        raise LeverError(
            f"There is no folder {str(spec)!r}. The network must be a module, timm:NAME, "
            "torchvision:NAME, hf:NAME or a Hugging Face model's folder."
        )
    return str(spec).removeprefix(huggingface.HF)


def _published_normalisation(network: nn.Module, name: str) -> Normalisation | None:
    if not name.startswith(TORCHVISION):
        return timm_normalisation(network)
    from torchvision.models import get_model_weights

    steps = get_model_weights(name.removeprefix(TORCHVISION)).DEFAULT.transforms()
    return steps.mean, steps.std


def _with_tokeniser(opened: Network, tokenizer: Any) -> Network:
    if isinstance(tokenizer, str | Path) and tokenizer:
        tokenizer = huggingface.read_tokenizer(str(tokenizer).removeprefix(huggingface.HF))
    if not tokenizer:
        if opened.config:
            raise LeverError(f"Give the network's tokenizer with {argument('tokenizer')}.")
        return opened
    tokeniser = huggingface.tokeniser_of(tokenizer, opened.config)
    if opened.config and opened.config.get("pad_token_id") is None:
        # A decoder finds each text's last token by it.
        module: Any = opened.module
        module.config.pad_token_id = opened.config["pad_token_id"] = tokeniser.pad
    return replace(opened, tokeniser=tokeniser)


def _with_image_steps(opened: Network, source: str) -> Network:
    shape, normalise, data = None, opened.normalise, opened.data
    if (timm := getattr(opened.module, "pretrained_cfg", {})).get("fixed_input_size"):
        shape = timm["input_size"][1:] if opened.blueprint else None
    if source:
        try:
            (_, *shape), stated = huggingface.read_image_steps(source)
        except LeverError as error:
            if normalise is None:
                raise LeverError(
                    f"{error} Say how its inputs are normalised with {argument('normalise')}."
                ) from error
        else:
            normalise = normalise or stated
    if shape and isinstance(data.inputs, Images) and tuple(shape) != data.inputs.shape[1:]:
        log.warning("Images are scaled to %d x %d pixels, as the network expects.", *shape)
        data = replace(data, inputs=data.inputs.aligned_to((data.inputs.shape[0], *shape), ()))
    if normalise is None and library_of(opened.module) in LIBRARIES and data.inputs.are_images:
        log.warning(
            "The network is given pixels in [0, 1]. If it was trained on normalised ones, give "
            "the means and deviations with %s.",
            argument("normalise"),
        )
    return replace(opened, data=data, normalise=normalise)


def _recognised(opened: Network, outputs: int) -> Blueprint | None:
    """A blueprint that rebuilds this instance: with its weights, the same logits come out."""
    ours, example = opened.module, opened.example
    for blueprint in _candidates(opened, outputs):
        # A candidate that cannot be built or run is just not this network. Building it must not
        # draw random numbers, or a network's name and its instance would give different probes.
        with suppress(Exception), torch.no_grad(), torch.random.fork_rng(devices=[]):
            twin = blueprint.build().to(reference_tensor(ours)).eval()
            twin.load_state_dict(ours.state_dict())
            both = [Backbone(network, tokeniser=opened.tokeniser) for network in (twin, ours)]
            logits = [as_logits(b.run(b.prepare(example[:2]))) for b in both]
            if type(twin) is type(ours) and torch.allclose(logits[0], logits[1], 1e-4, 1e-6):
                return blueprint
    return None


def _candidates(opened: Network, outputs: int) -> Iterator[Blueprint]:
    network: Any = opened.module
    shape, library = opened.data.inputs.shape, library_of(network)
    if library == "transformers":
        name = huggingface.HF + opened.config["model_type"]
        yield Blueprint(name, shape, network.config.num_labels, config=opened.config)
    if library == "timm" and (name := getattr(network, "pretrained_cfg", {}).get("architecture")):
        yield Blueprint(name, shape, getattr(network, "num_classes", outputs))
    if library == "torchvision" and outputs:
        from torchvision import models

        outputs = len([*network.parameters()][-1])  # the head's bias
        for name in models.list_models(models):
            if models.get_model_builder(name).__module__ == type(network).__module__:
                blueprint = Blueprint(TORCHVISION + name, shape, outputs)
                if _same_shapes(blueprint, network):
                    yield blueprint


def _same_shapes(blueprint: Blueprint, network: nn.Module) -> bool:
    """Whether the blueprint's weights have the network's shapes. None are allocated."""
    try:
        with torch.device("meta"):
            twin = blueprint.build()
    except (RuntimeError, NotImplementedError):  # it computes with tensors while it is built
        return False
    shapes = [{key: t.shape for key, t in m.state_dict().items()} for m in (twin, network)]
    return shapes[0] == shapes[1]
