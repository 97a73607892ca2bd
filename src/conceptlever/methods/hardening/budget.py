"""Keeps a hardened model within an accuracy budget, by moving its weights back to the original's.

Models on the line between a network and its fine-tuned copy trade the one's accuracy for the
other's robustness (Wortsman et al., 2022). So one training run gives a whole range to choose from.
"""

import logging

import torch

from conceptlever.data.concept_data import ConceptData
from conceptlever.fitting.monitor import validation_scores
from conceptlever.fitting.training_set import TrainingSet
from conceptlever.methods.refitting import refit
from conceptlever.models.base import LeverModel
from conceptlever.runtime.isolation import working_copy

# The shares of the hardened weights that are tried, the hardest first.
SHARES = (1.0, 0.85, 0.7, 0.5, 0.25)

log = logging.getLogger(__name__)


def hardest_within(
    budget: float, original: LeverModel, trained: LeverModel, data: ConceptData
) -> LeverModel:
    """The first refitted blend whose validation accuracy is at most `budget` below the original's.

    If there is none, it is a copy of the original.
    """
    original = working_copy(original)
    before = _accuracy(original, TrainingSet(data, original.backbone, frozen=True))
    for share in SHARES:
        blend = blended(original, trained, share)
        rows = TrainingSet(data, blend.backbone, frozen=True)
        refit(blend, rows)
        after = _accuracy(blend, rows)
        if share == 1:
            cost = f"Hardening took the validation accuracy from {before:.1%} to {after:.1%}"
        if before - after <= budget + 1e-9:
            if share < 1:
                log.warning(
                    "%s, which is over the budget. The model keeps %.0f%% of the change to its "
                    "weights, and has %.1f%%.",
                    cost,
                    100 * share,
                    100 * after,
                )
            return blend
    log.warning(
        "%s, and no part of that change is within the budget. So the model is not hardened. Allow "
        "more, or try a smaller epsilon.",
        cost,
    )
    return original


@torch.no_grad()
def blended(original: LeverModel, trained: LeverModel, share: float) -> LeverModel:
    """A copy whose weights and batch statistics are original + share * (trained - original)."""
    blend, start, end = working_copy(trained), original.state_dict(), trained.state_dict()
    for name, value in blend.state_dict().items():
        if value.is_floating_point():
            value.copy_(start[name].lerp(end[name], share))
    return blend


def _accuracy(model: LeverModel, rows: TrainingSet) -> float:
    return validation_scores(model, rows, rows.val)[1]
