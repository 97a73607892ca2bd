"""`attach`: gives a trained network a lever."""

from collections.abc import Sequence
from pathlib import Path

import torch
from torch import nn

from conceptlever.data.dataset import ConceptData
from conceptlever.errors import LeverError, listed
from conceptlever.models.architectures import Blueprint, timm_normalisation
from conceptlever.models.backbone import make_backbone
from conceptlever.models.loading import read_weights, set_weights
from conceptlever.models.probed import ProbedModel
from conceptlever.models.runtime import isolated, sample_weight, working_copy
from conceptlever.training.feed import Feed
from conceptlever.training.probing import fit_lever

TIMM = "timm:"


def attach(
    network: nn.Module | str,
    layer: str,
    data: ConceptData,
    *,
    weights: str | Path | None = None,
    normalise: tuple[Sequence[float], Sequence[float]] | None = None,
    probe: str = "linear",
    distance: str = "euclidean",
    seed: int = 0,
) -> ProbedModel:
    """Put a concept probe on one layer of a copy of a trained network.

    With no edits, the result's logits are the network's.

    Args:
        network: Any module that maps a batch to logits, in the order of `data.classes`; or
            "timm:NAME", which needs `weights`.
        layer: A name from `network.named_modules()`. The last one before the classifier usually
            reads best.
        weights: A state dict to load first, as safetensors or saved by `torch.save`.
        normalise: The channel means and deviations that the network expects to have been applied
            to its inputs. For "timm:NAME" the default is timm's; else there is none.
        probe: "linear", or "nonlinear", which has two hidden layers and is slower to edit through.
        distance: What an edit keeps small: "euclidean" or "cosine".
    """
    with isolated(seed):
        blueprint = None
        if isinstance(network, str):
            blueprint = _timm_blueprint(network, data, weights)
            network = blueprint.build()
            normalise = normalise or timm_normalisation(network)
        ours = working_copy(network)
        if weights is not None:
            set_weights(ours, read_weights(Path(weights)), Path(weights))
        example = data.inputs.take(torch.arange(min(4, len(data))))
        backbone = make_backbone(ours, example, layer, normalise, blueprint)
        if (count := backbone.finish(backbone(example)).shape[1]) != len(data.classes):
            raise LeverError(
                f"The network gives {count} logits, but the data has {len(data.classes)} classes: "
                f"{listed(data.classes)}. List the network's classes in order with --classes."
            )
        model = ProbedModel(data.schema, backbone, probe=probe, distance=distance)
        model.to(sample_weight(ours))
        fit_lever(model.eval().requires_grad_(False), Feed(data, backbone, frozen=True))
        return model.to(sample_weight(network))


def _timm_blueprint(spec: str, data: ConceptData, weights: str | Path | None) -> Blueprint:
    if not spec.startswith(TIMM):
        raise LeverError(f"The network must be a module or 'timm:NAME', not {spec!r}.")
    if weights is None:
        raise LeverError(f"{spec} needs --weights: a file with the network that you trained.")
    return Blueprint(spec.removeprefix(TIMM), data.inputs.shape, len(data.classes))
