"""PGD: projected gradient descent (Madry et al., 2018), the attack with a fixed budget."""

import math
from collections.abc import Callable, Sequence

import torch
from torch import Tensor

from conceptlever.attacks.inputs.masking.gradients import gradient_of, traced


def pgd(
    objective: Callable[[Tensor], Tensor],
    x: Tensor,
    radius: float,
    norm: float,
    bounds: tuple[float, float] | tuple[Tensor, Tensor],
    step_sizes: Sequence[float],
    *,
    start: Tensor | None = None,
    clip_first: bool = False,
    keep_best: bool = False,
) -> Tensor:
    """Maximise `objective` over inputs within `radius` of `x`, and return those inputs.

    With g the objective's gradient, each step is δ ← project(δ + step_size · d), where d is
    sign(g) under L∞ and g / |g| under L2. The projection brings δ into the ball of that radius,
    and then clips x + δ to the bounds.

    Args:
        start: The first δ. By default it is random, with a quarter of the radius as its norm.
        clip_first: Clip before projecting onto the ball as well. Under L2, no budget is then
            spent on entries that the bounds would cut off.
        keep_best: Return each row's best input among those at which the objective was evaluated,
            and not the last one. The objective must then give a value for each row.
    """
    x = x.detach()
    per_row = (-1, *[1] * (x.ndim - 1))

    def l2_norm(change: Tensor) -> Tensor:
        return change.flatten(1).norm(dim=1).clamp(min=1e-30).view(per_row)

    def clip(delta: Tensor) -> Tensor:
        return (x + delta).clamp(*bounds) - x

    def step(delta: Tensor, gradient: Tensor, size: float) -> Tensor:
        if norm == math.inf:
            return clip((delta + size * gradient.sign()).clamp(-radius, radius))
        delta = delta + size * gradient / l2_norm(gradient)
        delta = clip(delta) if clip_first else delta
        return clip(delta * (radius / l2_norm(delta)).clamp(max=1))

    delta = step(torch.zeros_like(x), torch.randn_like(x), radius / 4) if start is None else start
    best, best_value = delta, x.new_full((len(x),), -math.inf)
    for size in step_sizes:
        value, gradient = _value_and_gradient(objective, x + delta)
        if keep_best:
            best = delta.where((value > best_value).view(per_row), best)
            best_value = best_value.fmax(value)
        delta = step(delta, gradient, size)
    return x + (best if keep_best else delta)


def _value_and_gradient(objective: Callable[[Tensor], Tensor], x: Tensor) -> tuple[Tensor, Tensor]:
    """The objective, and its gradient with each row rescaled to a largest entry near 1.

    Only the direction is used, and the squares of a saturated model's gradient would underflow.
    """
    value = traced(objective, x.requires_grad_())
    gradient = gradient_of(value, x)
    flat = gradient.flatten(1).nan_to_num(0, 0, 0)
    largest = flat.abs().amax(1, keepdim=True).clamp(min=torch.finfo(flat.dtype).tiny)
    # Dividing by a power of two adds no rounding error.
    return value.detach(), (flat / largest.log2().floor().exp2()).view_as(gradient)
