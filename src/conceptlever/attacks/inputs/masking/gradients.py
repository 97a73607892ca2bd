"""A network's own gradient, which is zero where it has a step that autograd cannot follow."""

from collections.abc import Callable

import torch
from torch import Tensor


def traced(function: Callable[[Tensor], Tensor], x: Tensor) -> Tensor:
    """The function's value at `x`, with a gradient unless it refuses one, as `.numpy()` does."""
    try:
        return function(x.clone())  # a network may work on its input in place
    except RuntimeError as error:
        if "requires grad" not in str(error):
            raise
    with torch.no_grad():
        return function(x.clone())


def gradient_of(value: Tensor, x: Tensor, retain_graph: bool = False) -> Tensor:
    """The gradient of the sum of `value`; zero if a step has no derivative, as `//` has none."""
    try:
        if value.requires_grad:
            return torch.autograd.grad(
                value.sum(), x, retain_graph=retain_graph, materialize_grads=True
            )[0]
    except RuntimeError as error:
        if "derivative for" not in str(error):
            raise
    return torch.zeros_like(x)
