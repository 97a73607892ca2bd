"""The L2 kernel for any other class: the nearest way out of a class crosses one boundary."""

import numpy as np
from numpy import ndarray

from conceptlever.solvers.flip.l2.dual import (
    INFEASIBLE,
    OPTIMAL,
    ROUNDING,
    STALLED,
    Dual,
    maximise,
    restart,
)
from conceptlever.solvers.flip.l2.region import Region, clip, dot, kernel, routine
from conceptlever.solvers.flip.l2.rows import (
    BARE,
    CUSHION,
    MARGIN,
    Batch,
    constrain,
    enter,
    extra_leads,
    keep,
    largest,
)


@kernel
def flip_to_nearest_rival(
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
        size = enter(batch, row, region)
        for c in range(classes):
            floor[c] = 0.0
        for stage in range(3):
            if stage == MARGIN and batch.margin == 0:
                continue
            extra_leads(batch, row, stage, batch.delta[row], extra)
            margin = 0.0 if stage == BARE else batch.margin
            for c in range(classes):
                floor[c] = max(floor[c], (logits[anchor] - logits[c] + margin) / spans[c])
                near[c] = -floor[c]
            floor[anchor], near[anchor] = np.inf, -np.inf
            best, outcome, first = np.inf, INFEASIBLE, largest(near)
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
                restart(dual)
                if constrain(batch, row, c, anchor, extra[c], region, dual, 0) > 0:
                    result, floor[c] = maximise(dual, 1, region, size)
                    length = np.sqrt(dot(dual.delta, dual.delta))
                elif not batch.strict and dual.needs[0] + margin <= 0:  # a tie that counts
                    floor[c] = 0.0
                else:
                    result, floor[c] = INFEASIBLE, np.inf
                if result != INFEASIBLE and length < best:
                    best, outcome = length, result
                    keep(batch, row, region, dual.delta)
            if stage == BARE:
                lowest = np.inf
                for c in range(classes):
                    lowest = min(lowest, floor[c])
                batch.lower_bound[row] = lowest
            batch.outcome[row] = STALLED if stage == CUSHION and best == np.inf else outcome
            if best == np.inf:
                batch.delta[row].fill(0.0)
                break


@routine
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
