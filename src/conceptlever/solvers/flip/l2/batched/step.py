"""The direction and length of a Newton step on many duals at once. `l2.dual` derives both."""

import math

import torch
from torch import Tensor

from conceptlever.solvers.flip.l2.batched.region import Regions
from conceptlever.solvers.flip.l2.dual import LEAST_FALL, MOST_LAG, RIDGE

LINE_SEARCH_STEPS = 30


def newton_step(hessian: Tensor, gradient: Tensor, held: Tensor, moving: Tensor) -> Tensor:
    """Newton's step for the `moving` multipliers (N x M).

    `held` marks the positive ones. One that is 0, and that the step would make negative, is fixed
    at 0, and the system is solved again.
    """
    step = _solve(hessian, gradient, moving)
    dropped = ~held & (step < 0)
    again = dropped.any(dim=1).nonzero()[:, 0]
    if len(again):
        fewer = moving & ~dropped
        step[again] = newton_step(hessian[again], gradient[again], held[again], fewer[again])
    return step


def _solve(matrix: Tensor, right: Tensor, used: Tensor) -> Tensor:
    """Solve the `used` rows and columns, with a ridge, and set the other unknowns to 0.

    This is Gauss-Jordan elimination. A library's factorisation cannot lift a pivot that rounding
    has taken below the ridge.
    """
    system = torch.cat([matrix * used[:, None], right[..., None]], dim=2).mul_(used[..., None])
    system.diagonal(dim1=1, dim2=2).add_(RIDGE)
    for i in range(right.shape[1]):
        row = system[:, i, None, i + 1 :] / system[:, i, None, i, None].clamp(min=RIDGE)
        system[:, :, i + 1 :].addcmul_(system[:, :, i, None].clone(), row, value=-1)
        system[:, i, None, i + 1 :] = row
    return system[:, :, -1]


def step_length(
    region: Regions, unprojected: Tensor, delta: Tensor, along: Tensor, slope: Tensor, limit: Tensor
) -> Tensor:
    """How far to move `unprojected` by `along`, up to `limit`, by Wolfe's conditions; or 0."""
    found, rows = torch.zeros_like(slope), torch.arange(len(slope), device=slope.device)
    short, long, t = torch.zeros_like(slope), torch.full_like(slope, math.inf), limit.clamp(max=1)
    for _ in range(LINE_SEARCH_STEPS):
        moved = torch.addcmul(unprojected, along, t[:, None])
        change = region.balance(moved).clamp(region.low, region.high).sub_(delta)
        fall = (along * change).sum(dim=1)
        lag = moved.sub_(delta).sub_(change, alpha=0.5).mul_(change).sum(dim=1)
        too_long = (fall > slope) & (lag > MOST_LAG * t * slope)
        too_short = (fall < LEAST_FALL * slope) & (t < limit)
        wrong = too_long | too_short
        found[rows] = t.where(~wrong & (slope > 0), 0)
        left = (wrong & (slope > 0)).nonzero()[:, 0]
        if not len(left):
            break
        short, long = t.where(too_short, short), t.where(too_long, long)
        between = (short * long).sqrt().where(short > 0, t / 8)
        t = between.where(long < math.inf, limit.minimum(4 * t))
        region = region.rows(left)
        rows, unprojected, delta, along, slope, limit, short, long, t = (
            tensor[left]
            for tensor in (rows, unprojected, delta, along, slope, limit, short, long, t)
        )
    return found
