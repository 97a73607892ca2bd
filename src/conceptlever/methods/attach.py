"""`attach`: gives a trained network a lever."""

import logging
import re
from dataclasses import replace
from pathlib import Path
from typing import Any

from torch import nn

from conceptlever.core.errors import LeverError, argument, listed
from conceptlever.data.concept_data import ConceptData
from conceptlever.fitting.training_set import TrainingSet
from conceptlever.methods.probe_fitting import fit_probe_and_strength
from conceptlever.models.backbones.backbone import SUGGESTED, make_backbone
from conceptlever.models.io.networks import Normalisation, open_network
from conceptlever.models.probed import ProbedModel
from conceptlever.runtime.devices import Device, reference_tensor, using_device
from conceptlever.runtime.isolation import isolated
from conceptlever.runtime.processes import on_all_ranks

log = logging.getLogger(__name__)


@on_all_ranks()
def attach(
    network: nn.Module | str | Path,
    layer: str | None = None,
    data: ConceptData | None = None,
    *,
    weights: str | Path | None = None,
    normalise: Normalisation | None = None,
    tokenizer: Any = None,
    probe: str = "linear",
    distance: str = "euclidean",
    seed: int = 0,
    device: Device = None,
) -> ProbedModel:
    """Put a concept probe on one layer of a copy of a trained network.

    With no edits, the result's logits are the network's.

    Args:
        network: Any module that maps a batch to logits, in the order of `data.classes`;
            "timm:NAME" or "torchvision:NAME", which need `weights`; or "hf:NAME" or a folder, for
            a Hugging Face classifier, whose classes are matched by name.
        layer: A name from `network.named_modules()`, for that module's output; or "NAME:input".
            By default, what goes into the last linear layer.
        weights: A checkpoint to load first, as safetensors or saved by `torch.save`. Where several
            sets of weights in it fit, "FILE:KEY" chooses one.
        normalise: The channel means and deviations that the network expects to have been applied
            to its inputs. By default those published for its name; a module has none, unless it
            came from Hugging Face's `from_pretrained`.
        tokenizer: For text, a Hugging Face tokenizer or its name, if not the model's own. The
            network is then called with `input_ids` and `attention_mask`, and else with the strings.
        probe: "linear", or "nonlinear", which has two hidden layers and is slower to edit through.
        distance: What an edit keeps small: "euclidean" or "cosine".
        device: Where to work. The result comes back on the device of the network.
    """
    if not isinstance(data, ConceptData):
        raise LeverError("attach needs data with concept labels: attach(network, data=data).")
    with using_device(device), isolated(seed):
        ours = open_network(network, data, len(data.classes), weights, normalise, tokenizer)
        data, example = _in_class_order(ours.data, ours.config.get("id2label")), ours.example
        backbone = make_backbone(
            ours.module,
            example,
            SUGGESTED if layer is None else layer,
            ours.normalise,
            ours.blueprint,
            ours.tokeniser,
        )
        if layer is None and backbone.cut:
            log.warning("No layer was named, so the probe reads %r.", backbone.cut.layer)
        if (count := backbone.run_tail(backbone(example)).shape[1]) != len(data.classes):
            raise LeverError(
                f"The network gives {count} logits, but the data has {len(data.classes)} classes: "
                f"{listed(data.classes)}. List the network's classes in order with "
                f"{argument('classes')}."
            )
        model = ProbedModel(data.schema, backbone, probe=probe, distance=distance)
        model.to(reference_tensor(ours.module))
        fit_probe_and_strength(
            model.eval().requires_grad_(False), TrainingSet(data, backbone, frozen=True)
        )
        return model.to(ours.like)


def _in_class_order(data: ConceptData, id2label: dict[str, str] | None) -> ConceptData:
    """The data with its classes in the network's order, if the network names its classes."""
    names = [str(id2label[key]) for key in sorted(id2label, key=int)] if id2label else []
    if len(names) < 2 or all(re.fullmatch(r"LABEL_\d+", name) for name in names):
        return data
    theirs = [_folded(name) for name in names]
    places = {c: theirs.index(_folded(c)) for c in data.classes if theirs.count(_folded(c)) == 1}
    if len(set(places.values())) == len(data.classes):
        # ImageNet has two classes called "crane".
        classes = [f"{n} ({i})" if names.count(n) > 1 else n for i, n in enumerate(names)]
        for name, place in places.items():
            classes[place] = name
        return data.aligned_to(replace(data.schema, classes=tuple(classes)))
    if len(names) != len(data.classes) or any(data.classes[i] != c for c, i in places.items()):
        raise LeverError(
            f"The data has classes that the network does not name: "
            f"{listed(c for c in data.classes if c not in places)}. The network has "
            f"{listed(names)}. List the data's names for all of these, in order, with "
            f"{argument('classes')}."
        )
    pairs = (f"{ours} = {name}" for ours, name in zip(data.classes, names, strict=True))
    log.warning(
        "The classes are paired in order: %s. %s changes that.", listed(pairs), argument("classes")
    )
    return data


def _folded(name: str) -> str:
    return " ".join(name.casefold().replace("_", " ").split())
