"""A straight-through gradient for the steps of a network that have none.

This is BPDA (Athalye et al., 2018), without the need to know the steps. Wherever the gradient is
cut, by rounding, a comparison, a cast, `detach` or NumPy, the tensor that went in is noted. When a
tensor of the same shape and with no gradient is used later, it is taken for a noisy multiple of
that one, and gets the gradient of that multiple.
"""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode

from conceptlever.attacks.inputs.goals import Goal

# Functions whose gradient is zero, and those that refuse a tensor with a gradient.
STAIRCASES = {"round", "floor", "ceil", "trunc", "fix", "sign", "sgn", "floor_divide", "floordiv"}
LEAVING_TORCH = {"numpy", "array"}
# Two tensors are unrelated if the correlation of their entries is nearer to zero than this.
LEAST_CORRELATION = 0.5


def straight_through(goal: Goal) -> Goal:
    """The same margins, with a gradient that passes through the steps that hide it."""

    def surrogate(x: Tensor, rows: Tensor) -> Tensor:
        with torch.no_grad():
            margins = goal(x.clone(), rows)
        if not x.requires_grad:
            return margins
        try:
            with _StraightThrough(x.clone()):
                bridged = goal(x, rows)
        except RuntimeError:  # the network relies on a tensor having no gradient
            return margins
        return margins + (bridged - bridged.detach()).nan_to_num(0)

    return surrogate


class _StraightThrough(TorchFunctionMode):
    def __init__(self, x: Tensor) -> None:
        super().__init__()
        # For each shape, the latest tensor at which the gradient was cut.
        self.sources = {x.shape: x}

    def __torch_function__(
        self, func: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        name, kwargs = getattr(func, "__name__", ""), kwargs or {}
        if not args or name == "__get__":
            return func(*args, **kwargs)
        in_place = name == "__setitem__" or (name.endswith("_") and not name.endswith("__"))
        first, rest = args[0] if in_place else self._bridged(args[0]), self._bridged(args[1:])
        if not (isinstance(first, Tensor) and first.requires_grad):
            return func(first, *rest, **kwargs)
        if name.strip("_") in STAIRCASES | LEAVING_TORCH or kwargs.get("rounding_mode"):
            self.sources[first.shape] = first.clone()
            result = func(first.detach(), *rest, **kwargs)
            return first if in_place else result
        result = func(first, *rest, **kwargs)
        if isinstance(result, Tensor) and not result.requires_grad and not name.endswith("_like"):
            self.sources[first.shape] = first
        return result

    def _bridged(self, value: Any) -> Any:
        """Give an argument without a gradient that of the source with its shape, if any."""
        if type(value) in (list, tuple):
            return type(value)(map(self._bridged, value))
        if not isinstance(value, Tensor) or isinstance(value, nn.Parameter) or value.requires_grad:
            return value
        source = self.sources.get(value.shape)
        if source is None or not value.is_floating_point() or not torch.is_grad_enabled():
            return value
        source = source.to(value)
        a, b = source.detach() - source.detach().mean(), value - value.mean()
        related = (a * b).sum().abs() > LEAST_CORRELATION * a.norm() * b.norm()
        slope = ((a * b).sum() / a.square().sum()).where(related, 0)
        return value + slope * (source - source.detach())
