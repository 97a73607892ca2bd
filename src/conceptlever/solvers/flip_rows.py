"""The L2 flip of each row: which constraints go to the dual solver, and in what order.

A row is solved in up to three stages. Margin 0 gives the lower bound. The caller's margin decides
whether the row is reachable. Last comes a cushion against rounding, whose size depends on where the
row ends up. Failing at that stage proves nothing.
"""

from typing import NamedTuple

import numpy as np
from numpy import ndarray

from conceptlever.solvers.flip_dual import INFEASIBLE, OPTIMAL, ROUNDING, STALLED, Dual, maximise
from conceptlever.solvers.flip_region import Region, assign, centre, clip, dot, kernel

BARE, MARGIN, CUSHION = 0, 1, 2
NEW_RIVALS = 4  # how many of the classes that are ahead join the constraints at a time


class Batch(NamedTuple):
    """A `FlipProblem` as float64 arrays, with room for the answers."""

    weight: ndarray  # C x K
    lengths: ndarray  # C: the norms of the weight's rows
    bias: ndarray  # N x C or 1 x C
    concepts: ndarray  # N x K
    logits: ndarray  # N x C
    anchor: ndarray  # N: the class to reach, or to leave
    lower: ndarray  # K
    upper: ndarray  # K
    margin: float
    strict: bool  # a tie goes to the first class, as in argmax, rather than counting as a flip
    cushion: float  # the relative rounding error to allow for in each logit
    delta: ndarray  # N x K, zero at the start
    lower_bound: ndarray  # N
    outcome: ndarray  # N


@kernel
def reach_targets(batch: Batch, rows: ndarray, region: Region, dual: Dual) -> None:
    """Make each row's anchor lead all other classes. Classes become constraints as they lead it."""
    weight, lengths = batch.weight, batch.lengths
    classes, k = weight.shape
    rivals, spans = np.empty(classes, np.int64), np.empty(classes)
    ceiling, extra, seen = np.empty(classes), np.empty(classes), np.empty(k)
    ahead = np.empty(classes)
    for row in rows:
        target, logits = batch.anchor[row], batch.logits[row]
        size = _enter(batch, row, region)
        assign(ceiling, logits)
        ceiling[target] = -np.inf
        for j in range(k):
            seen[j] = dual.delta[j] = 0.0
        n, outcome, bound = 0, OPTIMAL, 0.0
        for stage in range(3):
            if stage == MARGIN and batch.margin == 0:
                continue
            for i in range(n):
                dual.needs[i] -= extra[rivals[i]] / spans[i]
            _extra_leads(batch, row, stage, dual.delta, extra)
            for i in range(n):
                dual.needs[i] += extra[rivals[i]] / spans[i]
            while outcome != INFEASIBLE:
                outcome, bound = maximise(dual, n, region, size)
                if outcome == INFEASIBLE:
                    break
                # By Cauchy-Schwarz a logit has risen by at most |w| times the way gone since it
                # was last looked at. Only those that this could have put ahead are worked out.
                way = _move(seen, dual.delta)
                top = logits[target] + dot(weight[target], seen)
                for c in range(classes):
                    ceiling[c] += lengths[c] * way
                    if way > 0 and ceiling[c] + extra[c] >= top:
                        ceiling[c] = logits[c] + dot(weight[c], seen)
                    ahead[c] = ceiling[c] + extra[c] - top
                if ahead[_largest(ahead)] < 0:
                    break
                for _ in range(NEW_RIVALS):
                    c = _largest(ahead)
                    if ahead[c] < 0:
                        break
                    ahead[c] = ceiling[c] = -np.inf
                    span = _constrain(batch, row, target, c, extra[c], region, dual, n)
                    if span > 0:
                        rivals[n], spans[n] = c, span
                        n += 1
                    elif not _leads_anyway(batch, dual.needs[n], batch.margin, target, c):
                        # Out of reach at the caller's margin, and at margin 0 too if behind.
                        bound = np.inf if dual.needs[n] > 0 else bound
                        outcome = batch.outcome[row] = INFEASIBLE
            if stage == BARE:
                batch.lower_bound[row] = bound
            if outcome == INFEASIBLE:
                if stage != CUSHION:
                    batch.outcome[row] = INFEASIBLE
                break
        if outcome != INFEASIBLE:
            batch.outcome[row] = outcome
            assign(batch.delta[row], dual.delta)


@kernel
def leave_anchors(
    batch: Batch, rows: ndarray, region: Region, dual: Dual, apart: ndarray, slot: ndarray
) -> None:
    """Make any class lead each row's anchor: the best of the one-constraint problems.

    `apart[slot[row], c]` is at least |w_c − w_anchor|, so a gap divided by it is at most the
    distance without the box. A rival whose floor is above the best distance so far is skipped.
    """
    classes = len(batch.weight)
    floor, extra, near = np.empty(classes), np.empty(classes), np.empty(classes)
    for row in rows:
        anchor, logits, spans = batch.anchor[row], batch.logits[row], apart[slot[row]]
        size = _enter(batch, row, region)
        for c in range(classes):
            floor[c] = 0.0
        for stage in range(3):
            if stage == MARGIN and batch.margin == 0:
                continue
            _extra_leads(batch, row, stage, batch.delta[row], extra)
            margin = 0.0 if stage == BARE else batch.margin
            for c in range(classes):
                floor[c] = max(floor[c], (logits[anchor] - logits[c] + margin) / spans[c])
                near[c] = -floor[c]
            floor[anchor], near[anchor] = np.inf, -np.inf
            best, outcome, first = np.inf, INFEASIBLE, _largest(near)
            for turn in range(classes):  # the likeliest rival changes places with class 0
                c = first if turn == 0 else (0 if turn == first else turn)
                if floor[c] >= best:
                    continue
                gap = logits[anchor] - logits[c] + margin
                if best < np.inf and gap > 0:
                    floor[c] = max(floor[c], _floor(batch.weight, c, anchor, gap, best, region))
                    if floor[c] >= best:
                        continue
                result, length = OPTIMAL, 0.0
                if _constrain(batch, row, c, anchor, extra[c], region, dual, 0) > 0:
                    result, floor[c] = maximise(dual, 1, region, size)
                    length = np.sqrt(dot(dual.delta, dual.delta))
                elif _leads_anyway(batch, dual.needs[0], margin, c, anchor):
                    floor[c] = 0.0
                    dual.delta.fill(0.0)
                else:
                    result, floor[c] = INFEASIBLE, np.inf
                if result != INFEASIBLE and length < best:
                    best, outcome = length, result
                    assign(batch.delta[row], dual.delta)
            if stage == BARE:
                lowest = np.inf
                for c in range(classes):
                    lowest = min(lowest, floor[c])
                batch.lower_bound[row] = lowest
            batch.outcome[row] = STALLED if stage == CUSHION and best == np.inf else outcome
            if best == np.inf:
                batch.delta[row].fill(0.0)
                break


@kernel
def _floor(
    weight: ndarray, winner: int, loser: int, gap: float, best: float, region: Region
) -> float:
    """A lower bound on one rival's distance from one dual value, in a single pass over the box.

    Were the distance `best`, and all clipping at 0, the optimal multiplier would be best² / gap.
    """
    low, high = region.low, region.high
    multiplier = best * best / gap
    value = best * best
    for j in range(len(low)):
        pull = multiplier * (weight[winner, j] - weight[loser, j])
        change = clip(pull, low[j], high[j])
        value += change * (0.5 * change - pull)
    return np.sqrt(2 * max(value, 0.0)) * (1 - 100 * ROUNDING)


@kernel
def _enter(batch: Batch, row: int, region: Region) -> float:
    """Set `region` to what the row allows, and return the norm of its concepts."""
    concepts = batch.concepts[row]
    for j in range(len(concepts)):
        region.low[j] = batch.lower[j] - concepts[j]
        region.high[j] = batch.upper[j] - concepts[j]
    return np.sqrt(dot(concepts, concepts))


@kernel
def _extra_leads(batch: Batch, row: int, stage: int, delta: ndarray, out: ndarray) -> None:
    """The lead that a stage asks for between the anchor and each class.

    No partial sum of a logit exceeds |w||c + δ| + |b|, so its rounding error scales with that.
    """
    margin = 0.0 if stage == BARE else batch.margin
    cushion = batch.cushion if stage == CUSHION else 0.0
    bias, anchor = batch.bias[row % len(batch.bias)], batch.anchor[row]
    square = 1e-12  # so that a tie at the origin is broken too
    for j in range(len(delta)):
        square += (batch.concepts[row, j] + delta[j]) ** 2 + (0.25 * delta[j]) ** 2
    size = np.sqrt(square)
    own = batch.lengths[anchor] * size + abs(bias[anchor])
    for c in range(len(out)):
        out[c] = margin + cushion * (own + batch.lengths[c] * size + abs(bias[c]))


@kernel
def _constrain(
    batch: Batch, row: int, winner: int, loser: int, lead: float, region: Region, dual: Dual, i: int
) -> float:
    """Make constraint i say that `winner` leads `loser` by `lead`. Returns the normal's length.

    Where that is 0 no change moves the gap, and `dual.needs[i]` is the gap itself.
    """
    normal, bias = dual.normals[i], batch.bias[row % len(batch.bias)]
    for j in range(len(normal)):
        normal[j] = batch.weight[winner, j] - batch.weight[loser, j]
    dual.needs[i] = bias[loser] - bias[winner] - dot(normal, batch.concepts[row])
    dual.multipliers[i] = 0.0
    centre(region, normal)
    span = np.sqrt(dot(normal, normal))
    if span > 0:
        dual.needs[i] = (dual.needs[i] + lead) / span
        scale = 1 / span
        for j in range(len(normal)):
            normal[j] *= scale
    return span


@kernel
def _leads_anyway(batch: Batch, gap: float, margin: float, winner: int, loser: int) -> bool:
    """Whether a gap that no change can move is good enough."""
    return gap + margin < 0 or (gap + margin == 0 and (winner < loser or not batch.strict))


@kernel
def _move(point: ndarray, to: ndarray) -> float:
    square = 0.0
    for j in range(len(point)):
        square += (to[j] - point[j]) ** 2
        point[j] = to[j]
    return np.sqrt(square)


@kernel
def _largest(values: ndarray) -> int:
    index, most = 0, values[0]
    for i in range(len(values)):
        if values[i] > most:
            index, most = i, values[i]
    return index
