"""Takes in a user's network, by name or as an instance, with its preprocessing."""

import logging
import math
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any, cast

import torch
from torch import Tensor, nn

from conceptlever.core.arguments import as_list
from conceptlever.core.errors import LeverError, argument
from conceptlever.data.concept_data import ConceptData
from conceptlever.data.inputs.transforms import Colours, Transform
from conceptlever.models.backbones.architectures import huggingface, plain_layers
from conceptlever.models.backbones.architectures.blueprint import (
    LAYERS,
    OWN,
    TIMM,
    TORCHVISION,
    Blueprint,
    inception_config,
    timm_normalisation,
)
from conceptlever.models.backbones.architectures.own_module import PooledFeatures
from conceptlever.models.backbones.architectures.published import Published
from conceptlever.models.backbones.backbone import Backbone, make_backbone
from conceptlever.models.backbones.cutting.cut import LIBRARIES, library_of
from conceptlever.models.backbones.cutting.pooling import CHANNELS_LAST, has_channels_last
from conceptlever.models.backbones.outputs import as_logits
from conceptlever.models.backbones.text import Tokeniser
from conceptlever.models.io.checkpoint_files import read_checkpoint
from conceptlever.models.io.library_networks import built_to_fit, same_shapes
from conceptlever.models.io.network_images import (
    channels_of,
    in_channels,
    with_published,
    with_transform,
)
from conceptlever.models.io.weights import load_checkpoint
from conceptlever.runtime.copying import copy_of, innermost, unwrapped
from conceptlever.runtime.devices import reference_tensor, work_device
from conceptlever.runtime.isolation import working_copy

Normalisation = tuple[Sequence[float], Sequence[float]]

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Network:
    """A copy of the user's network, with its preprocessing and the blueprint that rebuilds it.

    Attributes:
        like: A tensor with the device and type that the user's own has.
        data: The data, with images resized and cropped as the network expects.
        config: A Hugging Face model's configuration; else empty.
    """

    module: nn.Module
    like: Tensor
    data: ConceptData
    config: dict[str, Any]
    blueprint: Blueprint | None = None
    normalise: Colours | None = None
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
    transform: Transform | None = None,
) -> Network:
    """The arguments are those of `attach`; `outputs` is the number of logits to build it with."""
    colours = None if normalise is None else Colours(as_list(normalise[0]), as_list(normalise[1]))
    network = innermost(network) if isinstance(network, nn.Module) else network
    blueprint, source = None, str(getattr(network, "name_or_path", ""))
    checkpoint = None if weights is None else read_checkpoint(weights)
    if isinstance(network, str) and network.startswith((TIMM, TORCHVISION)):
        if checkpoint is None:
            raise LeverError(
                f"{network} needs {argument('weights')}: a file with the network that you trained."
            )
        blueprint, network = built_to_fit(network, checkpoint, data.inputs, outputs)
    elif isinstance(network, str | Path):
        source = _hub_source(network)
        network = built = huggingface.build(
            huggingface.read_config(source), data.inputs.are_text, True, source
        )
        blueprint = Blueprint(huggingface.HF + built.config.model_type, (), built.config.num_labels)
    if not isinstance(network, nn.Module):
        raise LeverError(f"The network must be a module or a name, not a {type(network).__name__}.")
    ours: Any = unwrapped(working_copy(network))
    if checkpoint is not None:
        load_checkpoint(ours, checkpoint)
    config = (
        huggingface.config_of(ours) if hasattr(getattr(ours, "config", None), "to_dict") else {}
    )
    opened = Network(ours, reference_tensor(network), data, config, blueprint, colours)
    if data.inputs.are_text and transform is None:
        opened = _with_tokeniser(opened, tokenizer or source)
    elif tokenizer is not None and not data.inputs.are_text:
        raise LeverError("A tokenizer was given, but the data's inputs are not text.")
    else:
        opened = _with_image_steps(opened, source, transform)
    if blueprint is None:
        return replace(opened, blueprint=_recognised(opened, outputs))
    shape = opened.data.inputs.shape
    return replace(
        opened, blueprint=replace(blueprint, input_shape=shape, config=config or blueprint.config)
    )


def own_backbone(
    module: nn.Module,
    data: ConceptData,
    head: str | None,
    normalise: Normalisation | None,
    tokenizer: Any,
    transform: Transform | None = None,
) -> tuple[Backbone, ConceptData]:
    """A copy of a user's module as a backbone for `train`, and the data as it takes it."""
    module = innermost(module)
    if normalise is None and transform is None and library_of(module) == "timm":
        normalise = timm_normalisation(module)
    if any(nn.parameter.is_lazy(parameter) for parameter in module.parameters()):
        module = copy_of(module).cpu().eval()
        sized = data if transform is None else with_transform(data, transform, None, None)[0]
        module(sized.inputs.take(torch.arange(2)))  # a first pass gives lazy layers their sizes
    opened = open_network(module, data, 0, None, normalise, tokenizer, transform)
    features, example = PooledFeatures(opened.module.float()), opened.example
    body = make_backbone(features, example, None, opened.normalise, None, opened.tokeniser)
    if isinstance(example, Tensor):
        ready = body.prepare(example)
        with torch.no_grad():
            shape = tuple(features.unpooled(ready.clone()).shape[1:])
        if len(shape) == 3 and has_channels_last(
            features, lambda: features.unpooled(ready.clone())
        ):
            features.pool, body.width = CHANNELS_LAST, shape[-1]
        if math.prod(shape) != body.width:
            message = "The backbone's output of shape %s is averaged to %d features."
            log.warning(message, shape, body.width)
    part = opened.blueprint or plain_blueprint(opened.module)
    config = {"parts": [part and asdict(part)], "class": type(module).__name__, "width": body.width}
    config["pool"] = features.pool
    blueprint = Blueprint(OWN, opened.data.inputs.shape, len(data.classes), head, config)
    network, layer = blueprint.with_head(features).to(work_device()), head and "features"
    body = make_backbone(network, example, layer, opened.normalise, blueprint, opened.tokeniser)
    pairs = zip(opened.module.named_parameters(), module.parameters(), strict=True)
    frozen = {name for (name, _), theirs in pairs if not theirs.requires_grad}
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


def _with_image_steps(opened: Network, source: str, transform: Transform | None) -> Network:
    data, colours = opened.data, opened.normalise
    channels = channels_of(opened.module, data.inputs)
    if transform is not None:
        data, colours = with_transform(data, transform, channels, colours)
    elif published := _published(opened, source):
        data = with_published(data, published, channels, trained=True)
        colours = colours or published.colours
    else:
        data = in_channels(data, channels)
        if colours is None and library_of(opened.module) in LIBRARIES and data.inputs.are_images:
            log.warning(
                "The network is given pixels in [0, 1]. If it was trained on normalised ones, give "
                "your %s, or the means and deviations with %s.",
                argument("transform"),
                argument("normalise"),
            )
    return replace(opened, data=data, normalise=colours)


def _published(opened: Network, source: str) -> Published | None:
    """That of a network that was given by name, or came from Hugging Face's `from_pretrained`."""
    if source:
        try:
            return Published.of_huggingface(source, has_fixed_size=True)
        except LeverError as error:
            if opened.normalise is not None:
                return None
            raise LeverError(
                f"{error} Give your {argument('transform')}, or say how its inputs are normalised "
                f"with {argument('normalise')}."
            ) from error
    if opened.blueprint is None:
        return None
    if opened.blueprint.name.startswith(TORCHVISION):
        return Published.of_torchvision(opened.blueprint.name.removeprefix(TORCHVISION))
    return Published.of_timm(cast(Any, opened.module).pretrained_cfg)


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
                rescales = getattr(network, "transform_input", False)
                config = inception_config(TORCHVISION + name, network.state_dict(), rescales)
                blueprint = Blueprint(TORCHVISION + name, shape, outputs, config=config)
                if same_shapes(blueprint, network):
                    yield blueprint
