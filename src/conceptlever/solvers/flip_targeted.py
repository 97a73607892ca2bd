"""The L2 kernel for a given target: a quadratic program whose constraints are added as needed."""

import numpy as np
from numpy import ndarray

from conceptlever.solvers.flip_dual import INFEASIBLE, OPTIMAL, Dual, maximise, restart
from conceptlever.solvers.flip_region import Region, assign, dot, kernel, routine
from conceptlever.solvers.flip_rows import (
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

NEW_RIVALS = 4  # how many of the classes that are ahead join the constraints at a time


@kernel
def reach_targets(batch: Batch, rows: ndarray, region: Region, dual: Dual) -> None:
    """Make each row's anchor lead all other classes. Classes become constraints as they lead it."""
    classes, k = batch.weight.shape
    rivals, spans = np.empty(classes, np.int64), np.empty(classes)
    ceiling, extra, seen = np.empty(classes), np.empty(classes), np.empty(k)
    ahead, heading = np.empty(classes), np.empty(k, np.float32)
    for row in rows:
        target = batch.anchor[row]
        size = enter(batch, row, region)
        assign(ceiling, batch.logits[row])
        ceiling[target] = -np.inf
        restart(dual)
        seen.fill(0.0)
        n, outcome, bound = 0, OPTIMAL, 0.0
        for stage in range(3):
            if stage == MARGIN and batch.margin == 0:
                continue
            for i in range(n):
                dual.needs[i] -= extra[rivals[i]] / spans[i]
            extra_leads(batch, row, stage, dual.delta, extra)
            for i in range(n):
                dual.needs[i] += extra[rivals[i]] / spans[i]
            while outcome != INFEASIBLE:
                outcome, bound = maximise(dual, n, region, size)
                if outcome == INFEASIBLE:
                    break
                if not _scan(batch, row, dual.delta, extra, seen, heading, ceiling, ahead):
                    break
                for _ in range(NEW_RIVALS):
                    c = largest(ahead)
                    if ahead[c] < 0:
                        break
                    ahead[c] = ceiling[c] = -np.inf
                    span = constrain(batch, row, target, c, extra[c], region, dual, n)
                    if span > 0:
                        rivals[n], spans[n] = c, span
                        n += 1
                    elif not _leads_anyway(batch, dual.needs[n], target, c):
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
            keep(batch, row, region, dual.delta)


@routine
def _scan(
    batch: Batch,
    row: int,
    delta: ndarray,
    extra: ndarray,
    seen: ndarray,
    heading: ndarray,
    ceiling: ndarray,
    ahead: ndarray,
) -> bool:
    """Whether any class may, after `delta`, be within `extra` of the target. `ahead` says how far.

    `ceiling` holds upper bounds on the logits after the change `seen`; both move on to `delta`.
    By Cauchy-Schwarz a logit rises by at most |w| times the way gone, which spares most products.
    The others are in float32 with their error added: a needless constraint does no harm.
    """
    lengths, directions, logits = batch.lengths, batch.directions, batch.logits[row]
    length, way = np.sqrt(dot(delta, delta)), 0.0
    scale = 1 / length if length > 0 else 0.0
    for j in range(len(delta)):
        way += (delta[j] - seen[j]) ** 2
        seen[j] = delta[j]
        heading[j] = scale * delta[j]
    way, error = np.sqrt(way), 1e-7 * (len(delta) + 2)
    top = logits[batch.anchor[row]] + dot(batch.weight[batch.anchor[row]], delta)
    found = False
    for c in range(len(ceiling)):
        ceiling[c] += lengths[c] * way
        if way > 0 and ceiling[c] + extra[c] >= top:
            ceiling[c] = logits[c] + lengths[c] * length * (dot(directions[c], heading) + error)
        ahead[c] = ceiling[c] + extra[c] - top
        found |= ahead[c] >= 0
    return found


@routine
def _leads_anyway(batch: Batch, gap: float, target: int, rival: int) -> bool:
    """Whether a gap that no change can move is good enough."""
    short = gap + batch.margin
    return short < 0 or (short == 0 and (target < rival or not batch.strict))
