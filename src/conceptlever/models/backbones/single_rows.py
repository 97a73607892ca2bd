"""Runs a batch of one row through a network whose `.squeeze()` would drop the batch's axis."""

from collections.abc import Callable
from typing import Any, TypeVar

import torch
from torch import Tensor

# A tensor, a list of texts or a dict of tensors, with a row for each input.
Rows = Any
R = TypeVar("R")


def with_two_rows(function: Callable[[Rows], R], rows: Rows) -> R:
    """`function(rows)`. A single row is given to it twice, and the second result is dropped."""
    # An exported program cannot branch on the batch's size, so it always gets one row more.
    if not torch.compiler.is_compiling() and _count(rows) != 1:
        return function(rows)
    more = _each(rows, lambda r: torch.cat([r, r[:1]]) if isinstance(r, Tensor) else [*r, r[0]])
    return _each(function(more), lambda r: r[:-1])


@torch.no_grad()
def needs_two_rows(function: Callable[[Rows], Tensor], rows: Rows) -> bool:
    """Whether the first row alone fails, or gives another shape than it does in a batch."""
    first = _each(rows, lambda r: r[:1].clone() if isinstance(r, Tensor) else r[:1])
    try:
        expected = with_two_rows(function, first)
        return function(first).shape != expected.shape
    except Exception:  # the user's code, or our checks of what it gives
        return True


def _count(rows: Rows) -> int:
    return len(next(iter(rows.values())) if isinstance(rows, dict) else rows)


def _each(rows: Rows, change: Callable[[Any], Any]) -> Rows:
    return {k: change(part) for k, part in rows.items()} if isinstance(rows, dict) else change(rows)
