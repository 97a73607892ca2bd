"""Conjugate gradients for a batch of systems, each of which stops by itself."""

from collections.abc import Callable

import torch
from torch import Tensor


def dot(left: Tensor, right: Tensor) -> Tensor:
    """The inner product of each pair of rows, as a column."""
    return (left * right).sum(1, keepdim=True)


def conjugate_gradients(
    times: Callable[[Tensor, Tensor], Tensor],
    right: Tensor,
    tolerance: Tensor | float,
    steps: int,
    metric: Callable[[Tensor], Tensor] | None = None,
) -> tuple[Tensor, Tensor]:
    """Solve A x = `right` for each row. A must be symmetric in the inner product vᵀ M w.

    Args:
        times: gives A v from v and M v.
        right: N x m.
        tolerance: the share of the residual's length that may be left; one, or N x 1.
        steps: the most products to spend.
        metric: gives M v. None stands for the identity.

    Returns:
        x, and which rows met the tolerance. A row stops where it meets a direction in which A is
        not positive, so x is always zero or a direction of descent for ½ xᵀA x − xᵀ`right`.
    """
    measure = metric or (lambda vector: vector)
    x = torch.zeros_like(right)
    residual, direction, image = right.clone(), right, measure(right)
    size = dot(residual, image)
    goal = (tolerance**2 * size).clamp_min(0)
    live = size > goal
    for _ in range(steps):
        if not live.any():
            break
        product = times(direction, image)
        bend = dot(product, image)
        live &= bend > 0
        length = torch.where(live, size / bend, 0.0)
        x.addcmul_(length, direction)
        residual.addcmul_(length, product, value=-1)
        measured = measure(residual)
        size, before = dot(residual, measured), size
        live &= size > goal
        keep = torch.where(live, size / before, 0.0)
        direction = torch.addcmul(residual, keep, direction)
        image = torch.addcmul(measured, keep, image) if metric else direction
    # A singular metric is blind to part of the residual, which may have grown unseen.
    bounded = dot(residual, residual) <= 4 * dot(right, right)
    return x, ((size <= goal) & bounded)[:, 0]
