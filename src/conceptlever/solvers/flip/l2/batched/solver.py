"""The exact L2 solver in batched torch, for a GPU. It has the three stages of `l2.stages`.

It settles the rows that it solves to optimality, and those whose lower bound exceeds any allowed
change, which cannot be flipped. The others, such as ties and unreachable rows without bounds, go to
the CPU's kernels in one batch.
"""

import math
from dataclasses import dataclass, fields

import torch
from torch import Tensor

from conceptlever.solvers.flip.l2.batched.dual import Duals, maximise_dual
from conceptlever.solvers.flip.l2.batched.region import Regions
from conceptlever.solvers.flip.l2.cpu import solve_l2, weight_gap_bounds
from conceptlever.solvers.flip.problem import FlipProblem
from conceptlever.solvers.flip.result import Proposal

FEWEST_PAIRS = 1024  # a round of the untargeted search is sized for at least this many rows


@dataclass(frozen=True)
class _Rows:
    """A `FlipProblem` in float64, as both searches need it."""

    problem: FlipProblem
    concepts: Tensor  # N x K
    anchor: Tensor  # N: the class to reach, or to leave
    weight: Tensor  # C x K, without each group's mean, on which no allowed change depends
    lengths: Tensor  # C: the norms of the head's own rows
    ahead: Tensor  # N x C: each class's lead over the anchor
    region: Regions

    def stages(self, cushion: float) -> list[tuple[float, float]]:
        """The margin and the cushion of each stage."""
        margin = self.problem.margin or 0.0
        return [(0.0, 0.0), *([(margin, 0.0)] if margin else []), (margin, cushion)]

    def extra_leads(self, margin: float, cushion: float, delta: Tensor) -> Tensor | float:
        """As `l2.stages.extra_leads`."""
        if not cushion:
            return margin
        square = (self.concepts + delta).norm(dim=1) ** 2 + (0.25 * delta.norm(dim=1)) ** 2
        sums = (square + 1e-12).sqrt()[:, None] * self.lengths + self.problem.bias.abs()
        return (sums + sums.gather(1, self.anchor[:, None])).mul_(cushion).add_(margin)


def solve_batched(problem: FlipProblem, anchor: Tensor, logits: Tensor, cushion: float) -> Proposal:
    """What `solve_l2` gives, worked out on the problem's own device."""
    if not cushion:  # the last resort for a lead that only a corner of the box gives
        return solve_l2(problem, anchor, logits, cushion)
    search = _flip_to_nearest_rival if problem.target is None else _flip_to_target
    proposal = search(_rows(problem, anchor), cushion)
    left = (~proposal.optimal & ~proposal.unreachable).nonzero()[:, 0]
    if len(left):
        rest = solve_l2(problem.rows(left), anchor[left], logits[left], cushion)
        for field in fields(Proposal):
            getattr(proposal, field.name)[left] = getattr(rest, field.name)
    return proposal


def _rows(problem: FlipProblem, anchor: Tensor) -> _Rows:
    weight, concepts = problem.weight.double(), problem.concepts.double()
    region = Regions.of(problem, concepts)
    # The biases are compared apart, so that a large one does not round the products.
    products, bias = concepts @ weight.T, problem.bias.double().expand(len(anchor), -1)
    ahead = products - products.gather(1, anchor[:, None])
    ahead += bias - bias.gather(1, anchor[:, None])
    centred = region.tangents(torch.ones_like(weight, dtype=torch.bool), weight[:, None])[:, 0]
    return _Rows(problem, concepts, anchor, centred, weight.norm(dim=1) + 1e-150, ahead, region)


def _flip_to_target(rows: _Rows, cushion: float) -> Proposal:
    region, target = rows.region, rows.anchor
    duals = Duals(
        winner=target,
        loser=None,
        rhs=rows.ahead,
        scales=rows.lengths[target, None] + rows.lengths,
        size=rows.concepts.norm(dim=1),
        ceiling=region.farthest(),
        multipliers=torch.zeros_like(rows.ahead),
        unprojected=torch.zeros_like(rows.concepts),
    )
    delta, unreachable = duals.unprojected, torch.zeros_like(target, dtype=torch.bool)
    settled = ~unreachable
    for stage, (margin, stage_cushion) in enumerate(rows.stages(cushion)):
        rhs = (rows.ahead + rows.extra_leads(margin, stage_cushion, delta)).div_(duals.scales)
        duals.rhs = rhs.scatter_(1, target[:, None], 0)
        optimal, bound = maximise_dual(duals, rows.weight, region)
        delta, beyond = duals.unprojected.clamp(region.low, region.high), bound > duals.ceiling
        if stage == 0:
            lower_bound = bound.masked_fill(beyond, math.inf)
        if not stage_cushion:
            unreachable |= settled & beyond
        settled &= optimal & ~beyond
        duals.ceiling.masked_fill_(~settled, -1)  # such a row takes no more steps
    return Proposal(delta.masked_fill_(~settled[:, None], 0), lower_bound, settled, unreachable)


def _flip_to_nearest_rival(rows: _Rows, cushion: float) -> Proposal:
    anchors, slot = rows.anchor.unique(return_inverse=True)
    problem = rows.problem
    weight_gaps = weight_gap_bounds(anchors, problem.weight.double(), problem.groups)[slot]
    floor = torch.zeros_like(weight_gaps).scatter_(1, rows.anchor[:, None], math.inf)
    delta, unreachable = torch.zeros_like(rows.concepts), torch.zeros_like(slot, dtype=torch.bool)
    settled = ~unreachable
    for stage, (margin, stage_cushion) in enumerate(rows.stages(cushion)):
        floor = floor.maximum((margin - rows.ahead) / weight_gaps)
        rhs = rows.extra_leads(margin, stage_cushion, delta) - rows.ahead
        best = _nearest_rivals(rows, rhs, floor, settled, delta)
        if stage == 0:
            lower_bound = floor.amin(dim=1)
        if not stage_cushion:
            unreachable |= settled & best.isinf()
        settled &= best.isfinite() & (best > 0)
    return Proposal(delta.masked_fill_(~settled[:, None], 0), lower_bound, settled, unreachable)


def _nearest_rivals(
    rows: _Rows, rhs: Tensor, floor: Tensor, settled: Tensor, delta: Tensor
) -> Tensor:
    """Each row's least distance to a rival, trying rivals until no other's `floor` is below it.

    Raises the floors, writes the changes into `delta`, and clears `settled` where a search fails.
    """
    size, farthest = rows.concepts.norm(dim=1), rows.region.farthest()
    best = torch.full_like(size, math.inf)
    floor.masked_fill_(floor > farthest[:, None], math.inf)
    untried, pairs = floor.clone(), 0  # the first round takes one rival a row
    while len(live := (settled & (untried.amin(dim=1) < best)).nonzero()[:, 0]):
        width = min(max(pairs // len(live), 1), floor.shape[1])
        floors, rivals = untried[live].topk(width, dim=1, largest=False)
        untried[live[:, None], rivals] = math.inf
        place, turn = (floors < best[live, None]).nonzero().unbind(1)
        row, rival = live[place], rivals[place, turn]
        anchor, region = rows.anchor[row], rows.region.rows(row)
        scales = (rows.lengths[rival] + rows.lengths[anchor])[:, None]
        duals = Duals(
            winner=rival,
            loser=anchor[:, None],
            rhs=rhs[row, rival][:, None] / scales,
            scales=scales,
            size=size[row],
            ceiling=best.minimum(farthest)[row],
            multipliers=torch.zeros_like(scales),
            unprojected=torch.zeros_like(region.low),
        )
        optimal, bound = maximise_dual(duals, rows.weight, region)
        settled[row[~optimal & ~(bound > duals.ceiling)]] = False
        floor[row, rival] = bound.where(bound <= farthest[row], math.inf).maximum(floor[row, rival])
        changes = duals.unprojected.clamp(region.low, region.high)
        lengths, pair = torch.full_like(floors, math.inf), torch.zeros_like(rivals)
        lengths[place, turn] = changes.norm(dim=1).where(optimal, math.inf)
        pair[place, turn] = torch.arange(len(row), device=row.device)
        least, winner = lengths.min(dim=1)
        won = (least < best[live]).nonzero()[:, 0]
        best[live[won]], delta[live[won]] = least[won], changes[pair[won, winner[won]]]
        pairs = 4 * max(len(best), FEWEST_PAIRS)
    return best
