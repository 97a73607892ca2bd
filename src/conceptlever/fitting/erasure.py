"""LEACE (Belrose et al., 2023) within classes, and weights for groups of class and value.

A shortcut goes together with the class, so plain LEACE would erase the class along with it. Here
each class's mean is first taken off the features z and off the concept c. With S the covariance of
what is left of z, and V = cov(z, c), the eraser is

    U = S⁻¹ V,    z ← z - V (Uᵀ V)⁻¹ Uᵀ (z - mean).

Afterwards cov(z, c) = V - V (Uᵀ V)⁻¹ Uᵀ V = 0. That holds for any U, so S may be regularised.
"""

from collections.abc import Sequence

import torch
import torch.nn.functional as F
from torch import Tensor

from conceptlever.core.concepts import Concept
from conceptlever.models.kinds.erased import Eraser
from conceptlever.models.layers import Standardise

# Added to the diagonal of S, as a share of its mean, and more where the rows are few for the width.
RIDGE = 0.01
# A group with fewer rows gets no more weight for each of them, as they would just be memorised.
SMALLEST_GROUP = 5


def value_indices(concept: Concept, truth: Tensor) -> Tensor:
    """Each row's likeliest value of the concept, or -1 where it is not labelled."""
    own = truth[:, list(concept.columns)]
    values = (own if concept.is_group else torch.cat([1 - own, own], dim=1)).argmax(1)
    return values.where(~own.isnan().any(1), -1)


def indicators(concept: Concept, truth: Tensor) -> Tensor:
    """The concept's labels for all values but the first, which follows from the others."""
    return truth[:, list(concept.columns)[1 - len(concept.values) :]]


def disagreeing_rows(values: Tensor, labels: Tensor) -> int:
    """How many rows have another value than the commonest one in their class."""
    known = values >= 0
    if not known.any():
        return 0
    values, labels = F.one_hot(values[known]), labels[known]
    counts = values.new_zeros(int(labels.max()) + 1, values.shape[1]).index_add(0, labels, values)
    return int(counts.sum() - counts.amax(1).sum())


def group_weights(concepts: Sequence[Concept], truth: Tensor, labels: Tensor) -> Tensor:
    """Row weights, which sum to 1, under which all groups of class and value count alike.

    A class's unlabelled rows are a group too. For several concepts the weights are averaged.
    """
    parts = []
    for concept in concepts:
        group = labels * (len(concept.values) + 1) + value_indices(concept, truth) + 1
        weights = 1 / group.bincount()[group].clamp(min=SMALLEST_GROUP)
        parts.append(weights / weights.sum())
    return torch.stack(parts).mean(0)


def within_classes(values: Tensor, labels: Tensor) -> Tensor:
    """Each row (N x d) less the mean of its class."""
    counts = labels.bincount().clamp(min=1)[:, None]
    sums = values.new_zeros(len(counts), values.shape[1]).index_add(0, labels, values)
    return values - (sums / counts)[labels]


def concept_residuals(concept: Concept, truth: Tensor, labels: Tensor) -> Tensor:
    """The concept's `indicators` less their class's mean; 0 in rows that have no label."""
    own = indicators(concept, truth).double()
    known, residuals = ~own.isnan().any(1), torch.zeros_like(own)
    if known.any():
        residuals[known] = within_classes(own[known], labels[known])
    return residuals


def fit_eraser(
    eraser: Eraser, concepts: Sequence[Concept], z: Tensor, truth: Tensor, labels: Tensor
) -> None:
    """Fit it in place. Each concept is erased on the rows that have a label for it."""
    standardise = Standardise(z.shape[1]).to(z)
    standardise.fit(z)
    scale = standardise.scale.double()
    residuals = within_classes(z.double() / scale, labels)
    targets = torch.cat([concept_residuals(c, truth, labels) for c in concepts], dim=1)
    targets = F.normalize(targets, dim=0)
    rows, width = residuals.shape
    ridge = (RIDGE + width / rows) * (residuals.square().sum() / width).clamp(min=1e-12)
    covariances = residuals.T @ targets
    # Both forms give the same. The one with the smaller matrix is taken.
    gram = residuals.T @ residuals if width <= rows else residuals @ residuals.T
    gram.diagonal().add_(ridge)
    if width <= rows:
        slopes = torch.linalg.solve(gram, covariances)
    else:
        slopes = residuals.T @ torch.linalg.solve(gram, targets)
    # A value that never occurs, or two concepts that are the same, leave this matrix singular.
    inverse = torch.linalg.pinv(covariances.T @ slopes, atol=1e-12, rtol=1e-9, hermitian=True)
    eraser.mean.copy_(standardise.mean)
    eraser.coordinates.copy_(slopes / scale[:, None])
    eraser.directions.copy_(inverse @ covariances.T * scale)
