"""`l2.region` for many rows at once, in torch."""

from dataclasses import dataclass, replace
from typing import Self

import torch
from torch import Tensor

from conceptlever.solvers.flip.problem import FlipProblem


@dataclass(frozen=True)
class Regions:
    """For each row a box around 0, in which each group's change sums to 0. All in float64."""

    low: Tensor  # N x K, at most 0
    high: Tensor  # N x K, at least 0
    members: Tensor  # K x G: 1 where a column is in a group, else 0

    @classmethod
    def of(cls, problem: FlipProblem, concepts: Tensor) -> Self:
        members = torch.zeros(concepts.shape[1], len(problem.groups), device="cpu")
        for g, group in enumerate(problem.groups):
            members[list(group), g] = 1
        return cls(problem.lower - concepts, problem.upper - concepts, members.to(concepts))

    def rows(self, index: Tensor) -> Self:
        return replace(self, low=self.low[index], high=self.high[index])

    def farthest(self) -> Tensor:
        """An upper bound on the length of any allowed change."""
        return self.high.maximum(-self.low).norm(dim=1) * (1 + 1e-9)

    def balance(self, unprojected: Tensor) -> Tensor:
        """Shift each group of `unprojected` in place, so that clipping it gives its projection."""
        if self.members.numel():
            unprojected -= self._balancing_shifts(unprojected) @ self.members.T
        return unprojected

    def tangents(self, free: Tensor, directions: Tensor) -> Tensor:
        """The projection's derivative along N x M x K directions, given the unclipped columns."""
        mask = free[:, None].to(directions.dtype)
        kept = directions * mask
        if self.members.numel():
            means = (kept @ self.members) / (mask @ self.members).clamp(min=1)
            kept.sub_(means @ self.members.T).mul_(mask)
        return kept

    def _balancing_shifts(self, unprojected: Tensor) -> Tensor:
        """Each group's root of Σ clip(unprojected − shift), by Newton's method and bisection."""
        members = self.members
        right = 2 * unprojected.abs() @ members
        left, shift = -right, torch.zeros_like(right)
        for _ in range(200):
            shifted = torch.addmm(unprojected, shift, members.T, alpha=-1)
            change = shifted.clamp(self.low, self.high)
            total, free = change @ members, (change == shifted).to(unprojected.dtype) @ members
            left, right = shift.where(total > 0, left), shift.where(total < 0, right)
            newton = shift + total / free
            better = newton.where((left < newton) & (newton < right), (left + right) / 2)
            rounding = 1e-15 * (change.abs() @ members + free * shift.abs())
            moving = (total.abs() > rounding) & (left < better) & (better < right)
            if not moving.any():
                break
            shift = better.where(moving, shift)
        return shift
