"""Robustness metrics: those of the SPECTRA paper (its Sections 3.4 and 4.2), and some of ours.

A norm is the L2 length of the change δ of the concepts that reaches one target class. As in the
paper, ρ is a row's smallest norm over all targets. A norm of inf means that no attack gets there.
"""

import math
from dataclasses import dataclass

import torch
from torch import Tensor

from conceptlever.core.concepts import ConceptSet
from conceptlever.solvers.flip.closed_forms import weight_distances
from conceptlever.solvers.flip.smallest_flip import smallest_flip

STABILISER = 1e-8


@dataclass(frozen=True)
class Spread:
    """A summary of `n` finite values: mean, median, 95th percentile and interquartile range."""

    n: int
    mean: float | None = None
    median: float | None = None
    p95: float | None = None
    iqr: float | None = None


def spread_of(values: Tensor) -> Spread:
    values = values[values.isfinite()].double()
    if not len(values):
        return Spread(0)
    low, median, high, top = values.quantile(values.new_tensor([0.25, 0.5, 0.75, 0.95])).tolist()
    return Spread(len(values), float(values.mean()), median, top, high - low)


def attackability(norms: Tensor) -> Tensor:
    """The paper's attackability, 1 / (norm + 1e-8). Large values mean easy attacks."""
    return 1 / (norms.double() + STABILISER)


def class_means(values: Tensor, labels: Tensor, classes: int) -> Tensor:
    """The mean over each class's rows; NaN for a class that has none."""
    totals = values.new_zeros(classes).index_add(0, labels, values)
    return totals / labels.bincount(minlength=classes)


def single_constraint_norms(
    weight: Tensor, bias: Tensor, concepts: Tensor, labels: Tensor
) -> Tensor:
    """The norm of the paper's single-constraint attack for each row and target (N x C).

    It is |logit_y - logit_t| / ‖w_y - w_t‖: the distance to the boundary between the true class y
    and the target t, on whichever side of it the row lies. It is NaN for t = y.
    """
    logits = concepts.double() @ weight.double().T + bias.double()
    gaps = (logits.gather(1, labels[:, None]) - logits).abs()
    norms = (gaps / weight_distances(weight.double())[labels]).nan_to_num(math.inf, math.inf)
    return norms.scatter(1, labels[:, None], math.nan)


def pinv_norms(weight: Tensor, bias: Tensor, concepts: Tensor, labels: Tensor) -> Tensor:
    """The norms of the pseudoinverse attack, by row and target. 0 for the class that a row has."""
    head = weight.double(), bias.double(), concepts.double()
    flips = (smallest_flip(*head, t, 0.0, None, method="pinv") for t in range(len(weight)))
    return torch.stack([flip.distance for flip in flips], 1).scatter(1, labels[:, None], math.nan)


def nearest(norms: Tensor) -> Tensor:
    """ρ: each row's least norm over its targets."""
    return norms.nan_to_num(math.inf, math.inf).amin(1)


def norm_figures(norms: Tensor, concepts: Tensor) -> dict[str, float | None]:
    """Means of the finite `norms` (N x C), as they are and divided by the concepts' own norm."""
    relative = norms / concepts.norm(dim=1, keepdim=True)
    return {
        "nearest": spread_of(nearest(norms)).mean,
        "all_targets": spread_of(norms).mean,
        "relative_nearest": spread_of(nearest(relative)).mean,
        "relative_all_targets": spread_of(relative).mean,
    }


def concept_mse(concepts: Tensor, truth: Tensor) -> Tensor:
    """Each row's mean squared error over its labelled columns; NaN if it has none."""
    return (concepts - truth).square().nanmean(1)


def sparsity(weight: Tensor, concepts: Tensor) -> dict[str, float]:
    """Two interpretations of the paper's "sparsity loss", which it does not define."""
    return {"mean_weight": float(weight.abs().mean()), "mean_activation": float(concepts.mean())}


def share_unflipped(distances: Tensor, budgets: Tensor) -> Tensor:
    """For each budget, the share of rows that no change within it flips."""
    return (distances > budgets[:, None]).double().mean(1)


def concept_shares(concepts: ConceptSet, delta: Tensor) -> Tensor:
    """Each concept's share (Q) of an attack's squared length, averaged over the attacks."""
    squares = delta[delta.any(1)].square()
    by_column = (squares / squares.sum(1, keepdim=True)).sum(0) / max(len(squares), 1)
    owner = concepts.layout(delta.device).column_concept
    return by_column.new_zeros(len(concepts)).index_add(0, owner, by_column)
