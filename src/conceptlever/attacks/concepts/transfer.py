"""Transferability: how often a change of concepts that flips one model also flips another."""

from dataclasses import dataclass

import torch
from torch import Tensor

from conceptlever.attacks.concepts.distance import concept_flip
from conceptlever.core.concepts import ConceptSet
from conceptlever.core.errors import LeverError
from conceptlever.metrics.intervals import Estimate, share_of
from conceptlever.models.base import LeverModel
from conceptlever.models.state import State

# The factors by which each change is scaled. A smallest flip ends on its own model's boundary, so
# it fools even a very similar model only about half of the time. A real attacker would overshoot,
# and a transfer rate means little unless it says by how much.
STRETCHES = (1.0, 1.5, 2.0)


@dataclass(frozen=True)
class Transfer:
    """Transfer rates for changes that are scaled by `stretch`, and then clipped to [0, 1].

    Attributes:
        fooled: The share that flip the other model.
        by_chance: The same share when each row is given another row's change, as a control.
    """

    stretch: float
    fooled: Estimate
    by_chance: Estimate


@torch.no_grad()
def transfer(
    source: tuple[LeverModel, State],
    other: tuple[LeverModel, State],
    labels: Tensor,
    method: str = "exact",
) -> list[Transfer]:
    """Attack the rows that both models get right, and add each change to the other's concepts.

    Args:
        source: A model, and its state for the rows. `other` likewise, for the same rows.
    """
    model, state = other
    if (source[0].concept_set, source[0].classes) != (model.concept_set, model.classes):
        raise LeverError("Attacks transfer only between models with the same concepts and classes.")
    if (flip := concept_flip(*source, method=method)) is None:
        raise LeverError("The source model has no concept distance, as it is not a bottleneck.")
    right = [m.decide(s).argmax(1) == labels for m, s in (source, other)]
    used = right[0] & right[1] & flip.distance.isfinite()
    shuffled = flip.delta.clone()
    order = used.nonzero()[:, 0][torch.randperm(int(used.sum()))]
    shuffled[order] = flip.delta[order.roll(1)]

    def fooled(delta: Tensor) -> Estimate:
        readings = _as_probabilities(model.concept_set, model.read(state) + delta)
        logits = model.decide(model.with_readings(state, readings))
        return share_of((logits.argmax(1) != labels)[used])

    return [Transfer(s, fooled(s * flip.delta), fooled(s * shuffled)) for s in STRETCHES]


def _as_probabilities(concepts: ConceptSet, values: Tensor) -> Tensor:
    values = values.clamp(0, 1)
    for group in concepts.groups:
        part = values[:, group] + 1e-12
        values[:, group] = part / part.sum(1, keepdim=True)
    return values
