"""`l2.dual` for many rows at once. A row leaves the batch as soon as it is solved."""

import math
from dataclasses import dataclass, fields, replace
from itertools import pairwise
from typing import Self

import torch
import torch.nn.functional as F
from torch import Tensor

from conceptlever.solvers.flip.l2.batched.region import Regions
from conceptlever.solvers.flip.l2.batched.step import newton_step, step_length
from conceptlever.solvers.flip.l2.dual import LONGEST_STEP, ROUNDING
from conceptlever.solvers.flip.l2.targeted import NEW_RIVALS

STEPS = 50
MOST_RIVALS = 24  # active at once. Memory grows with this, so a row with more goes to the CPU
# Most rows have few active constraints. So rows are sorted into bands by their number, and each
# band's Hessians are only as large as it needs.
BANDS = (0, 4, 6, 9, MOST_RIVALS)


@dataclass
class Duals:
    """For each row, the shortest δ with (w_winner − w_loser)·δ / scale ≥ rhs for its R losers."""

    winner: Tensor  # N
    loser: Tensor | None  # N x 1, or None for all classes
    rhs: Tensor  # N x R
    scales: Tensor  # N x R: |w_winner| + |w_loser|, which also sets the rounding error
    size: Tensor  # N: the norm of the concepts
    ceiling: Tensor  # N: a longer change is of no use
    multipliers: Tensor  # N x R
    unprojected: Tensor  # N x K: Aᵀμ, shifted in each group so that clipping it gives δ

    def rows(self, index: Tensor) -> Self:
        parts = {field.name: getattr(self, field.name) for field in fields(self)}
        return replace(self, **{k: v[index] for k, v in parts.items() if v is not None})

    def gradient(self, weight: Tensor, delta: Tensor) -> Tensor:
        """r − Aδ."""
        if self.loser is None:
            rises = delta @ weight.T
            gains = rises.gather(1, self.winner[:, None]) - rises
        else:
            gains = ((weight[self.winner] - weight[self.loser[:, 0]]) * delta).sum(
                dim=1, keepdim=True
            )
        return torch.addcdiv(self.rhs, gains, self.scales, value=-1)

    def combined(self, weight: Tensor, factors: Tensor) -> Tensor:
        """Aᵀ factors."""
        factors = factors / self.scales
        if self.loser is not None:
            return (weight[self.winner] - weight[self.loser[:, 0]]) * factors
        total = factors.sum(dim=1, keepdim=True)
        return factors.neg_().scatter_(1, self.winner[:, None], total) @ weight

    def hessian(
        self, weight: Tensor, region: Regions, free: Tensor, which: Tensor, count: Tensor
    ) -> Tensor:
        """A D Aᵀ, for the first `count` of each row's constraints `which` (N x M)."""
        losers = which if self.loser is None else self.loser
        hessian = weight.new_zeros(*which.shape, which.shape[1])
        for least, most in pairwise(BANDS):
            if least >= which.shape[1]:
                break
            band = ((least < count) & (count <= most)).nonzero()[:, 0]
            normals = F.embedding(losers[band, :most], weight).sub_(weight[self.winner[band, None]])
            tangents = region.tangents(free[band], normals)
            hessian[band, :most, :most] = tangents @ tangents.mT
        scales = self.scales.gather(1, which)
        return hessian.div_(scales[:, None]).div_(scales[..., None])


def maximise_dual(duals: Duals, weight: Tensor, region: Regions) -> tuple[Tensor, Tensor]:
    """Solve from the current multipliers, in place. Gives which are optimal, and bounds on |δ|.

    A row stops once its lower bound passes its ceiling. `weight` must have mean 0 in each group.
    """
    optimal, bounds = torch.zeros_like(duals.size, dtype=torch.bool), torch.zeros_like(duals.size)
    rows, live = torch.arange(len(bounds), device=bounds.device), duals
    for turn in range(STEPS + 1):
        delta = live.unprojected.clamp(region.low, region.high)
        gradient, held = live.gradient(weight, delta), live.multipliers > 0
        length = delta.norm(dim=1)
        rounding = ROUNDING * (live.size + length)
        bound = _bound(live, gradient, length, rounding)
        met = gradient.abs().where(held, gradient).amax(dim=1) <= rounding
        optimal[rows], bounds[rows] = met, bound
        count = held.sum(dim=1)
        count += ((gradient > 0) & ~held).sum(dim=1).clamp(max=NEW_RIVALS)
        going = ~met & (bound <= live.ceiling) & (count <= MOST_RIVALS) & (turn < STEPS)
        left = going.nonzero()[:, 0]
        if len(left) < len(rows):
            if live is not duals:
                ended = (~going).nonzero()[:, 0]
                duals.multipliers[rows[ended]] = live.multipliers[ended]
                duals.unprojected[rows[ended]] = live.unprojected[ended]
            live, region = live.rows(left), region.rows(left)
            rows, delta, gradient, count = (x[left] for x in (rows, delta, gradient, count))
        if not len(rows):
            break
        _ascend(live, weight, region, delta, gradient, count)
    return optimal, bounds


def _ascend(
    duals: Duals, weight: Tensor, region: Regions, delta: Tensor, gradient: Tensor, count: Tensor
) -> None:
    """One Newton step on `count` constraints: those with a multiplier, then the most violated."""
    ranks = gradient.masked_fill(duals.multipliers > 0, math.inf)
    which = ranks.topk(int(count.amax()), dim=1).indices
    used = torch.arange(which.shape[1], device=which.device) < count[:, None]
    slopes, multipliers = gradient.gather(1, which), duals.multipliers.gather(1, which)
    hessian = duals.hessian(weight, region, duals.unprojected == delta, which, count)
    step = newton_step(hessian, slopes, multipliers > 0, used)
    along = duals.combined(weight, torch.zeros_like(gradient).scatter_(1, which, step))
    room = (-multipliers / step).where(step < 0, math.inf)
    slope, limit = (step * slopes).sum(dim=1), room.amin(dim=1).clamp(max=LONGEST_STEP)
    t = step_length(region, duals.unprojected, delta, along, slope, limit)[:, None]
    moved = (multipliers + t * step).where(t < (1 - ROUNDING) * room, 0)
    duals.multipliers.scatter_(1, which, moved)
    region.balance(duals.unprojected.addcmul_(along, t))


def _bound(duals: Duals, gradient: Tensor, length: Tensor, rounding: Tensor) -> Tensor:
    """The lower bound on |δ| that the dual's value gives, less its rounding error."""
    sure = (gradient - rounding[:, None]).sub_(duals.rhs.abs(), alpha=ROUNDING)
    return (length.square() + 2 * sure.mul_(duals.multipliers).sum(dim=1)).clamp(min=0).sqrt()
