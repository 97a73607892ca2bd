"""The threat model of an input attack: the norm, the bounds, and which entries may change."""

import math
from dataclasses import dataclass
from typing import Any

from torch import Tensor, nn

from conceptlever.attacks.inputs.goals import Goal
from conceptlever.attacks.inputs.preparation import (
    check_budget,
    checked_inputs,
    working_like,
)
from conceptlever.attacks.inputs.search import Search
from conceptlever.core.arguments import as_tensor
from conceptlever.core.errors import LeverError
from conceptlever.runtime.blocks import rows_per_pass

Bounds = tuple[float | Tensor, float | Tensor] | None


@dataclass(frozen=True)
class Threat:
    """The threat model: the inputs, and how an attacker may change them.

    Attributes:
        low, high, mask: The bounds, and which entries may change, broadcast to the shape of `x`.
        like: A tensor with the network's device and dtype, for use in `.to()`.
    """

    x: Tensor
    norm: float
    low: Tensor
    high: Tensor
    mask: Tensor
    like: Tensor

    @classmethod
    def of(cls, net: nn.Module, x: Any, norm: float, bounds: Bounds, mask: Any = None) -> "Threat":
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
        return cls(x, norm, low, high, mask, working_like(net, x))

    @property
    def batch_rows(self) -> int:
        return rows_per_pass(self.x.shape[1:], self.like.device)

    def batches(self, rows: Tensor) -> tuple[Tensor, ...]:
        return rows.split(self.batch_rows) if len(rows) else ()

    def search(self, goal: Goal, rows: Tensor) -> Search:
        x, low, high = (t[rows].to(self.like) for t in (self.x, self.low, self.high))
        mask = self.mask[rows].to(x.device)
        return Search(
            goal, rows.to(x.device), x, low.where(mask, x), high.where(mask, x), self.norm
        )


def _broadcast(values: Tensor, x: Tensor, name: str) -> Tensor:
    try:
        return values.to(x.device).expand_as(x)
    except RuntimeError as error:
        raise LeverError(
            f"The shape of the {name}, {tuple(values.shape)}, does not broadcast to that of the "
            f"inputs, {tuple(x.shape)}."
        ) from error
