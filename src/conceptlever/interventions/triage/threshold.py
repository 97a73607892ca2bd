"""Chooses the threshold, from the rule's outcome on validation rows."""

import torch
from scipy.special import betainc
from torch import Tensor

from conceptlever.interventions.triage.sweep import Sweep

# The threshold for a target is the lowest at which the target holds with this probability.
WANTED_CHANCE = 0.8
# The model's own estimate of its error rate counts as much as this many validation rows, at most.
PRIOR_ROWS = 200


def threshold_for_accuracy(outcome: Sweep, target: float) -> int:
    """The index of the threshold. If none reaches the target, that of the most accurate one.

    The lowest threshold that reaches the target on the validation rows would miss it on new rows
    half of the time, and would hang on a handful of errors. So the error rate gets a beta
    posterior, whose prior is the rate that the calibrated probabilities themselves predict.
    """
    rows = outcome.right.shape[1]
    errors = (~outcome.right).sum(1).double()
    reaches = errors <= (1 - target) * rows + 1e-9
    if not reaches.any():
        return int(errors.argmin())
    prior_rows = min(rows, PRIOR_ROWS)
    errors += prior_rows * (1 - outcome.confidence.double().mean(1))
    counts = errors.numpy() + 0.5, rows + prior_rows - errors.numpy() + 0.5
    chance = torch.from_numpy(betainc(*counts, 1 - target))
    if (likely := reaches & (chance >= WANTED_CHANCE)).any():
        return _first(likely)
    # No threshold is likely enough. Come close to the best, without paying for its last bit.
    return _first(reaches & (errors <= errors[reaches].min() + 0.25))


def threshold_for_budget(outcome: Sweep, budget: float) -> int:
    """The index of the highest threshold within the budget; the best one if asking does harm."""
    if not budget:  # a low threshold that no validation row is under could still catch a new one
        return 0
    right = outcome.right.sum(1)[outcome.cost.double().mean(1) <= budget]
    return len(right) - 1 if right[-1] >= right[0] else int(right.argmax())


def _first(mask: Tensor) -> int:
    return int(torch.nonzero(mask)[0])
