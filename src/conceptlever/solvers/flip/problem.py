"""A flip problem whose inputs have been checked, so that no solver needs to check them."""

import math
from dataclasses import dataclass, replace
from typing import Self

import torch
from torch import Tensor

from conceptlever.core.groups import SUM_NOISE


@dataclass(frozen=True)
class FlipProblem:
    """N rows of K concepts under a head with C ≥ 2 classes. All tensors are on one device."""

    weight: Tensor  # C x K, in the dtype of the logits
    bias: Tensor  # N x C or 1 x C, in the dtype of the logits
    concepts: Tensor  # N x K
    target: Tensor | None  # N; None asks for any class but the predicted one
    margin: float | None
    lower: Tensor  # K, in the concepts' dtype; -inf where there is no bound
    upper: Tensor  # K
    groups: tuple[tuple[int, ...], ...]
    norm: float = 2
    locked: tuple[int, ...] = ()
    costs: Tensor | None = None  # K, float64, positive, and equal within a group
    exhaustive: bool = False

    def __len__(self) -> int:
        return len(self.concepts)

    def rows(self, index: slice | Tensor) -> Self:
        """The same problem for some of the rows, given by a slice or by their numbers."""

        def take(tensor: Tensor) -> Tensor:
            return tensor[index] if isinstance(index, slice) else tensor.index_select(0, index)

        return replace(
            self,
            bias=self.bias if len(self.bias) == 1 else take(self.bias),
            concepts=take(self.concepts),
            target=None if self.target is None else take(self.target),
        )

    def logits(self, concepts: Tensor) -> Tensor:
        """The head's output as the caller would compute it, rounding included."""
        return (concepts.to(self.weight.dtype) @ self.weight.T).add_(self.bias)

    def cushion(self) -> float:
        """The rounding error to allow for in a logit, relative to its largest partial sum.

        The K rounding errors of a sum add up like a random walk, to about sqrt(K) · eps. This is
        several standard deviations of that, so the flip also holds when the logit is summed in
        another order. It is never below 1e-13, the solver's own accuracy.
        """
        eps = torch.finfo(self.concepts.dtype).eps
        return max(eps * (1 + 0.25 * math.sqrt(self.concepts.shape[1])), 1e-13)

    def length(self, delta: Tensor) -> Tensor:
        """The norm of each change, weighted by the costs. In norm 0, a group counts once."""
        if self.norm == 0:
            changed = delta != 0
            for group in self.groups:
                changed[:, group[0]] = changed[:, group].any(dim=1)
                changed[:, group[1:]] = False
            delta = changed.to(delta.dtype)
        weighted = delta if self.costs is None else delta * self.costs.to(delta.dtype)
        return weighted.norm(self.norm or 1, dim=1)

    def in_range(self, concepts: Tensor) -> Tensor:
        """Which rows of these changed concepts are within the bounds, and keep each group's sum."""
        inside = ((concepts >= self.lower) & (concepts <= self.upper)).all(dim=1)
        for group in self.groups:
            drift = concepts[:, group].sum(dim=1) - self.concepts[:, group].sum(dim=1)
            inside &= drift.abs() <= SUM_NOISE
        return inside

    def reduced(self) -> tuple[Self, Tensor]:
        """An equivalent float64 problem without locks or costs, and the factor that undoes that.

        A locked column's share of the logits moves into the bias. Each column is multiplied by its
        cost, so a change of the new problem, times the factor (K), is one of this problem. The
        factor is 0 for a locked column. Norm 0 keeps its costs, as rescaling changes no count.
        """
        weight, concepts = self.weight.double().clone(), self.concepts.double()
        locked = list(self.locked)
        bias = self.bias.double() + concepts[:, locked] @ weight[:, locked].T
        weight[:, locked] = 0
        groups = (tuple(k for k in group if k not in self.locked) for group in self.groups)
        scale = torch.ones_like(weight[0]) if self.costs is None or not self.norm else self.costs
        problem = replace(
            self,
            weight=weight / scale,
            bias=bias,
            concepts=concepts * scale,
            lower=self.lower * scale,
            upper=self.upper * scale,
            groups=tuple(group for group in groups if group),
            locked=(),
            costs=None if self.norm else self.costs,
        )
        factor = 1 / scale
        factor[locked] = 0
        return problem, factor
