"""The two closed-form attacks of Sridhar's SPECTRA paper (Algorithm 1), as printed there.

Let row j of A be w_t − w_j, and r_j the lead that the target t must gain over class j. With p the
predicted class:

    "single":  δ = r_p A_p / |A_p|²
    "pinv":    δ = A⁺ r, with the Moore-Penrose pseudo-inverse

Both ignore bounds and groups, and neither gives the smallest change that reaches a target. So each
change is tried on the head, and the result says whether it worked.
"""

import math

import torch
from torch import Tensor

from conceptlever.core.errors import LeverError, unknown_name
from conceptlever.core.status import Status
from conceptlever.solvers.flip.problem import FlipProblem
from conceptlever.solvers.flip.result import Flip

METHODS = ("exact", "single", "pinv")


def closed_form_flip(problem: FlipProblem, method: str) -> Flip:
    """The margin is the paper's ε. With no target, the target with the shortest change is taken."""
    if method not in METHODS:
        raise unknown_name("method", method, METHODS)
    if problem.norm != 2:
        raise LeverError(f"The method {method!r} exists for norm 2 only. Use method='exact'.")
    concepts, flip = problem.concepts, Flip.none(problem.concepts)
    with torch.autocast(concepts.device.type, enabled=False):
        start = problem.logits(concepts).argmax(dim=1)
        plain, factor = problem.reduced()
        delta, found = _shortest(plain, start, method, problem.cushion())
        flip.delta.copy_(delta * factor)
        flip.lower_bound.copy_(_lower_bound(plain, start) * (1 - problem.cushion()))
        return with_outcome(flip, problem, start, problem.logits(concepts + flip.delta), found)


def with_outcome(
    flip: Flip, problem: FlipProblem, start: Tensor, after: Tensor, found: Tensor
) -> Flip:
    """Fill in what `flip.delta` achieves, from the logits `after` it. `found` rows have one."""
    end, target = after.argmax(dim=1), problem.target
    already = torch.zeros_like(found) if target is None else start == target
    flip.reached.copy_(end != start if target is None else end == target)
    flip.in_range.copy_(problem.in_range(problem.concepts + flip.delta))
    flip.target.copy_(end.where(flip.reached, -1) if target is None else target)
    flip.distance.copy_(problem.length(flip.delta).where(found | already, math.inf))
    flip.status[:] = Status.NOT_FOUND
    flip.status[(flip.reached & flip.in_range).cpu().numpy()] = Status.SOLVED
    flip.status[already.cpu().numpy()] = Status.ALREADY
    return flip


def _shortest(
    problem: FlipProblem, start: Tensor, method: str, cushion: float
) -> tuple[Tensor, Tensor]:
    """Each row's shortest change over its possible targets, and whether the formula gave any."""
    weight, logits = problem.weight, problem.logits(problem.concepts)
    bias = problem.bias.abs().expand_as(logits)
    best, shortest = torch.zeros_like(problem.concepts), torch.full_like(logits[:, 0], math.inf)
    targets = range(len(weight)) if problem.target is None else problem.target.unique().tolist()
    for t in targets:
        wanted = start != t if problem.target is None else (start != t) & (problem.target == t)
        rows, normals = wanted.nonzero()[:, 0], weight[t] - weight
        gaps = logits[rows] - logits[rows, t, None]
        inverse = torch.linalg.pinv(normals) if method == "pinv" else None
        delta = _formula(normals, inverse, gaps + (problem.margin or 0), start[rows])
        if problem.margin is None:
            size = problem.concepts[rows].norm(dim=1) + delta.norm(dim=1).nan_to_num() + 1e-6
            error = cushion * (size[:, None] * weight.norm(dim=1) + bias[rows])
            delta = _formula(normals, inverse, gaps + error + error[:, [t]], start[rows])
        # Equal weights leave 0 / 0 in one formula, and no change at all in the other.
        length = delta.norm(dim=1)
        better = (length < shortest[rows]) & (length > 0)
        best[rows[better]], shortest[rows[better]] = delta[better], length[better]
    return best, shortest.isfinite()


def _formula(normals: Tensor, inverse: Tensor | None, rhs: Tensor, start: Tensor) -> Tensor:
    if inverse is not None:  # the target's own row of A is zero, so its entry has no effect
        return rhs @ inverse.T
    normal = normals[start]
    return rhs.gather(1, start[:, None]) * normal / normal.square().sum(dim=1, keepdim=True)


def _lower_bound(problem: FlipProblem, start: Tensor) -> Tensor:
    """The distance to a decision boundary that any flip must cross, ignoring the bounds."""
    logits = problem.logits(problem.concepts)
    anchor = (start if problem.target is None else problem.target)[:, None]
    apart = weight_distances(problem.weight)[anchor[:, 0]]
    ahead = (logits - logits.gather(1, anchor)) / apart
    if problem.target is None:
        away = (-ahead).nan_to_num(0, math.inf).scatter(1, anchor, math.inf)
        return away.amin(dim=1).clamp(min=0)
    return ahead.nan_to_num(0, math.inf).amax(dim=1)


def weight_distances(weight: Tensor) -> Tensor:
    """|w_i − w_j| for all pairs (C x C). The faster matrix product is inexact for close pairs."""
    return torch.cdist(weight, weight, compute_mode="donot_use_mm_for_euclid_dist")
