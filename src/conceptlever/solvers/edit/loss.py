"""The cross-entropy between a probe's logits and the values that were set, with derivatives."""

from dataclasses import dataclass, replace

import torch
import torch.nn.functional as F
from torch import Tensor


@dataclass(frozen=True)
class Curvature:
    """The loss's Hessian in the logits, for each row: diag(`diagonal`) − Σ over groups of s sᵀ.

    s is `softmax_part` on the group's columns, and 0 elsewhere.
    """

    diagonal: Tensor
    softmax_part: Tensor | None = None
    group: Tensor | None = None
    group_count: int = 0

    def __getitem__(self, rows: Tensor) -> "Curvature":
        if self.softmax_part is None or self.group is None:
            return Curvature(self.diagonal[rows])
        return Curvature(
            self.diagonal[rows], self.softmax_part[rows], self.group[rows], self.group_count
        )

    def in_float32(self) -> "Curvature":
        softmax_part = None if self.softmax_part is None else self.softmax_part.float()
        return Curvature(self.diagonal.float(), softmax_part, self.group, self.group_count)

    def times(self, vectors: Tensor) -> Tensor:
        """Multiply one vector for each row (N x m), or a stack of them (j x N x m)."""
        product = self.diagonal * vectors
        if self.softmax_part is None or self.group is None:
            return product
        sums = _over_group(self.softmax_part * vectors, self.group, self.group_count)
        return product - self.softmax_part * sums


@dataclass(frozen=True)
class EditLoss:
    """The term strength · Σ cross-entropy of the objective, for N rows of m columns.

    Attributes:
        values: N x m probabilities, and 0 where nothing is set.
        strength: N x m; the strength where a value is set, and 0 elsewhere.
        group: N x m; 0 for a yes/no concept, else the group's number. None if there are no groups.
        group_count: the largest number in `group`, plus 1.
    """

    values: Tensor
    strength: Tensor
    group: Tensor | None = None
    group_count: int = 0

    @classmethod
    def of(cls, values: Tensor, strength: float, group: Tensor | None) -> "EditLoss":
        """The loss for `values` with NaN in them. `group` broadcasts to their shape."""
        strengths = (~values.isnan()).to(values.dtype) * strength
        values = values.nan_to_num()
        if group is None or not group.any():
            return cls(values, strengths)
        group, group_count = group.expand_as(values), int(group.max()) + 1
        # The derivatives below assume that a group sums to exactly 1, which rounded values miss.
        loss = cls(values, strengths, group, group_count)
        return replace(loss, values=values / loss._group_sums(values))

    def through_rescaling(self, gradient: Tensor, given: Tensor) -> Tensor:
        """Turn a gradient in `values` into one in the `given` values, which `of` has rescaled."""
        if self.group is None:
            return gradient
        mean = _over_group(self.values * gradient, self.group, self.group_count)
        return (gradient - mean.where(self.group > 0, 0)) / self._group_sums(given)

    def _group_sums(self, values: Tensor) -> Tensor | float:
        """What `of` divides these values by: their group's sum, or 1 outside a set group."""
        if self.group is None:
            return 1.0
        total = _over_group(values, self.group, self.group_count)
        return torch.where((self.group > 0) & (total > 0), total, 1.0)

    def __getitem__(self, rows: Tensor) -> "EditLoss":
        group = None if self.group is None else self.group[rows]
        return EditLoss(self.values[rows], self.strength[rows], group, self.group_count)

    def __call__(self, logits: Tensor) -> Tensor:
        """The loss of each row."""
        # Above 36, log(1 + eˣ) is x in float64. The default of 20 leaves a step of 2e-9.
        terms = F.softplus(logits, threshold=36) - self.values * logits
        if self.group is not None:
            grouped = -self.values * self._log_softmax(logits, self.group)
            terms = torch.where(self.group > 0, grouped, terms)
        return (self.strength * terms).sum(1)

    def probabilities(self, logits: Tensor) -> Tensor:
        """A sigmoid for each yes/no concept, and a softmax over each group."""
        if self.group is None:
            return logits.sigmoid()
        grouped = self._log_softmax(logits, self.group).exp()
        return torch.where(self.group > 0, grouped, logits.sigmoid())

    def gradient(self, probabilities: Tensor) -> Tensor:
        """The gradient in the logits, where they give these probabilities."""
        return self.strength * (probabilities - self.values)

    def curvature(
        self, probabilities: Tensor, scale: Tensor | float, extra: Tensor | float = 0.0
    ) -> Curvature:
        """`scale` times the Hessian in the logits, plus `extra` on the diagonal."""
        strength = self.strength * scale
        scaled = strength * probabilities
        if self.group is None:
            return Curvature(scaled * (1 - probabilities) + extra)
        grouped = self.group > 0
        diagonal = torch.where(grouped, scaled, scaled * (1 - probabilities)) + extra
        softmax_part = strength.sqrt() * probabilities * grouped
        return Curvature(diagonal, softmax_part, self.group, self.group_count)

    def _log_softmax(self, logits: Tensor, group: Tensor) -> Tensor:
        peaks = logits.new_full((len(logits), self.group_count), -torch.inf)
        peaks.scatter_reduce_(1, group, logits.detach(), "amax")
        shifted = logits - peaks.gather(1, group)
        return shifted - _over_group(shifted.exp(), group, self.group_count).log()


def _over_group(terms: Tensor, group: Tensor, group_count: int) -> Tensor:
    """Replace each term by the sum over its group."""
    group = group.expand_as(terms)
    sums = terms.new_zeros(*terms.shape[:-1], group_count).scatter_add(-1, group, terms)
    return sums.gather(-1, group)
