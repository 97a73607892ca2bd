"""The values that the entries of an input can take: evenly spaced levels between their bounds."""

from dataclasses import dataclass

import torch
from torch import Tensor

# An input this near to a level, as a share of the spacing, is on it but for rounding error.
ON_LEVEL = 1e-3


@dataclass(frozen=True)
class Grid:
    """The levels of a batch of flat inputs. All tensors are N x D.

    Attributes:
        discrete: Which entries may change, and only to a level.
        step: The change from one level to the next, in units of the scale.
        offset: The change to the nearest level, in those units. It is 0 for an input on the grid.
        low, span, gaps: Level k is low + k · span / gaps. They are in double precision, so that a
            level rounds to the very number that a file gives.
        nearest: The number of each entry's nearest level, from 0.
    """

    discrete: Tensor
    step: Tensor
    offset: Tensor
    low: Tensor
    span: Tensor
    gaps: Tensor
    nearest: Tensor

    @classmethod
    def of(cls, x: Tensor, low: Tensor, high: Tensor, levels: Tensor, scale: Tensor) -> "Grid":
        discrete = levels.isfinite() & (high > low)
        low = low.double().where(discrete, 0)
        span, gaps = (high - low).where(discrete, 1), (levels - 1).where(discrete, 1)
        position = (x - low) * gaps / span
        nearest, step = position.round(), span / gaps / scale
        offset = (nearest - position).where((nearest - position).abs() > ON_LEVEL, 0) * step
        return cls(discrete, step.to(x.dtype), offset.to(x.dtype), low, span, gaps, nearest)

    def moves(self, delta: Tensor) -> Tensor:
        """How many levels from the nearest one this perturbation leads, to a whole number."""
        return ((delta - self.offset) / self.step).round()

    def snap(self, delta: Tensor) -> Tensor:
        """The nearest perturbation that ends on the grid."""
        return torch.addcmul(self.offset, self.moves(delta), self.step).where(self.discrete, delta)

    def snap_within(self, delta: Tensor) -> Tensor:
        """As `snap`, but it rounds towards the level that is nearest to the unchanged input."""
        moves = ((delta - self.offset) / self.step + ON_LEVEL * delta.sign()).trunc()
        return torch.addcmul(self.offset, moves, self.step).where(self.discrete, delta)

    def values(self, delta: Tensor) -> Tensor:
        """The levels to which a perturbation leads, in the inputs' units."""
        level = self.nearest + self.moves(delta)
        return (self.low + level * self.span / self.gaps).to(delta.dtype)

    def without_rounding_error(self, change: Tensor) -> Tensor:
        """A change in the inputs' units, made a whole number of levels where it should be one."""
        whole = (change * self.gaps / self.span).round() * self.span / self.gaps
        return whole.where(self.discrete & (self.offset == 0), change)
