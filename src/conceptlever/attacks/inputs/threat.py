"""The threat model of an input attack: which inputs are possible, and how a change is measured."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from conceptlever.attacks.inputs.goals import Goal
from conceptlever.attacks.inputs.preparation import (
    check_budget,
    checked_inputs,
    working_like,
)
from conceptlever.attacks.inputs.search import Search
from conceptlever.core.arguments import as_tensor
from conceptlever.core.errors import LeverError, argument
from conceptlever.runtime.blocks import rows_per_pass

Bounds = tuple[float | Tensor, float | Tensor] | None
# One number for all entries of the inputs, or an array that broadcasts to them.
PerEntry = float | Tensor | np.ndarray | None


@dataclass(frozen=True)
class Threat:
    """The threat model: the inputs, and how an attacker may change them.

    Attributes:
        low, high, mask: The bounds, and which entries may change, broadcast to the shape of `x`.
        levels: How many values each entry can take; inf if any. None if that holds for all.
        scale: The unit in which each entry's change is measured; 0 if it cannot change.
        like: A tensor with the network's device and dtype, for use in `.to()`.
    """

    net: nn.Module
    x: Tensor
    norm: float
    low: Tensor
    high: Tensor
    mask: Tensor
    levels: Tensor | None
    scale: Tensor
    like: Tensor

    @classmethod
    def of(
        cls,
        net: nn.Module,
        x: Any,
        norm: float,
        bounds: Bounds,
        mask: Any = None,
        levels: PerEntry = None,
        scale: PerEntry = None,
    ) -> "Threat":
        x = checked_inputs(net, x)
        check_budget(norm)
        ends = (-math.inf, math.inf) if bounds is None else bounds
        low, high = (_broadcast(as_tensor(end, "bounds", x.dtype), x, "bounds") for end in ends)
        if not ((low <= x) & (x <= high)).all():
            raise LeverError(
                f"The inputs range from {x.min():g} to {x.max():g}, which is outside the bounds, "
                f"{low.min():g} to {high.max():g}. For numbers with no limits, give bounds=None. "
                "For images, give raw pixels, and normalise them inside the model."
            )
        mask = _broadcast(as_tensor(True if mask is None else mask, "mask") != 0, x, "mask")
        counts, units = _checked_levels(levels, x, low, high), _checked_scale(scale, x)
        return cls(net, x, norm, low, high, mask, counts, units, working_like(net, x))

    @property
    def batch_rows(self) -> int:
        return rows_per_pass(self.x.shape[1:], self.like.device)

    def batches(self, rows: Tensor) -> tuple[Tensor, ...]:
        return rows.split(self.batch_rows) if len(rows) else ()

    def search(self, goal: Goal, rows: Tensor) -> Search:
        x, low, high = (t[rows].to(self.like) for t in (self.x, self.low, self.high))
        scale = self.scale[rows].to(x.device)
        mask = self.mask[rows].to(x.device) & (scale > 0)
        levels = None if self.levels is None else self.levels[rows].to(x.device)
        limits = low.where(mask, x), high.where(mask, x), scale.where(scale > 0, 1), levels
        return Search(goal, rows.to(x.device), x, *limits, self.norm)


def _checked_levels(levels: PerEntry, x: Tensor, low: Tensor, high: Tensor) -> Tensor | None:
    if levels is None:
        return None
    given = as_tensor(levels, "levels", torch.float64).detach()
    counts = _broadcast(given, x, "levels")
    if (given != given.round()).any() or (given < 1).any() or ((counts < 2) & (low < high)).any():
        raise LeverError(
            f"{argument('levels')} counts the values that an entry can take, such as 256 for an "
            "8-bit image. It must be a whole number of at least 2, or inf for a continuous entry."
        )
    if (counts.isfinite() & (high - low).isinf()).any():
        raise LeverError(
            f"{argument('levels')} are spaced evenly between the bounds, so an entry with levels "
            "needs finite bounds."
        )
    return counts if given.isfinite().any() else None


def _checked_scale(scale: PerEntry, x: Tensor) -> Tensor:
    given = as_tensor(1.0 if scale is None else scale, "scale", torch.float64).detach()
    if not (given.isfinite() & (given >= 0)).all():
        raise LeverError(
            f"{argument('scale')} must be finite and above 0, or 0 for an entry that cannot change."
        )
    return _broadcast(given, x, "scale")


def _broadcast(values: Tensor, x: Tensor, name: str) -> Tensor:
    try:
        return values.to(x.device).expand_as(x)
    except RuntimeError as error:
        raise LeverError(
            f"The shape of the {name}, {tuple(values.shape)}, does not broadcast to that of the "
            f"inputs, {tuple(x.shape)}."
        ) from error
