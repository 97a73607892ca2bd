"""The conjugate gradient method for a batch of systems. Each has its own stopping test."""

from collections.abc import Callable

import torch
from torch import Tensor


def dot(left: Tensor, right: Tensor) -> Tensor:
    """The inner product of each pair of rows, as a column."""
    return (left * right).sum(1, keepdim=True)


def conjugate_gradients(
    matvec: Callable[[Tensor, Tensor], Tensor],
    rhs: Tensor,
    tolerance: Tensor | float,
    steps: int,
    metric: Callable[[Tensor], Tensor] | None = None,
) -> tuple[Tensor, Tensor]:
    """Solve A x = `rhs` for each row. A must be symmetric in the inner product vᵀ M w.

    Args:
        matvec: gives A v from v and M v.
        rhs: N x m.
        tolerance: the relative residual at which a row stops; one number, or N x 1.
        steps: the most iterations.
        metric: gives M v. None stands for the identity.

    Returns:
        x, and which rows met the tolerance. A row stops where it meets a direction in which A is
        not positive, so x is always zero or a direction of descent for ½ xᵀA x − xᵀ`rhs`.
    """
    apply_metric = metric or (lambda vector: vector)
    x = torch.zeros_like(rhs)
    residual, direction, metric_direction = rhs.clone(), rhs, apply_metric(rhs)
    size = dot(residual, metric_direction)
    goal = (tolerance**2 * size).clamp_min(0)
    active = size > goal
    for _ in range(steps):
        if not active.any():
            break
        product = matvec(direction, metric_direction)
        curvature = dot(product, metric_direction)
        active &= curvature > 0
        alpha = torch.where(active, size / curvature, 0.0)
        x.addcmul_(alpha, direction)
        residual.addcmul_(alpha, product, value=-1)
        metric_residual = apply_metric(residual)
        size, before = dot(residual, metric_residual), size
        active &= size > goal
        beta = torch.where(active, size / before, 0.0)
        direction = torch.addcmul(residual, beta, direction)
        metric_direction = (
            torch.addcmul(metric_residual, beta, metric_direction) if metric else direction
        )
    # If M is singular, `size` misses the residual's part in its null space, which may have grown.
    bounded = dot(residual, residual) <= 4 * dot(rhs, rhs)
    return x, ((size <= goal) & bounded)[:, 0]
