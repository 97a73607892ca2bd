"""The exact solver for L1, L∞ and L0, row by row.

Whether a row can be flipped does not depend on the norm. So the L2 solver goes first: it proves
which rows cannot, and its change stands in wherever a program fails.
"""

import math
from dataclasses import replace

import numpy as np
import torch
from numpy import ndarray
from torch import Tensor

from conceptlever.solvers.flip.l2.cpu import solve_l2
from conceptlever.solvers.flip.linear_programs.highs import ACCURACY, Answer, fewest, shortest
from conceptlever.solvers.flip.linear_programs.one_boundary import (
    Room,
    across_l0,
    across_l1,
    across_linf,
)
from conceptlever.solvers.flip.problem import FlipProblem
from conceptlever.solvers.flip.result import Proposal

ACROSS = {1: across_l1, math.inf: across_linf, 0: across_l0}
# An open side ends at this multiple of the L2 distance, which no shortest change gets near.
FAR = 1e3
# With so few concepts, the integer program is always solved to the end.
FEW_CONCEPTS = 32
# The least cushions that HiGHS's tolerances do not swallow, in integer and in linear programs.
INTEGER_CUSHION, LINEAR_CUSHION = 4e-6, 1e-11


def solve_linear(problem: FlipProblem, anchor: Tensor, logits: Tensor, cushion: float) -> Proposal:
    """The shortest changes that reach the class `anchor`, or leave it if there is no target."""
    first = solve_l2(problem, anchor, logits, cushion)
    weight, bias, concepts, lower, upper, delta, floor = (
        tensor.double().cpu().numpy().copy()
        for tensor in (
            *(problem.weight, problem.bias, problem.concepts, problem.lower, problem.upper),
            *(first.delta, first.lower_bound),
        )
    )
    owner, prices = _concepts(problem)
    # No change is shorter in these norms than its L2 length allows.
    bound = {1: floor, math.inf: floor / math.sqrt(len(owner)), 0: prices.min() * (floor > 0)}
    lower_bound = np.where(np.isinf(floor), np.inf, bound[problem.norm])
    optimal = np.count_nonzero(delta, axis=1) == 0
    if cushion and _needs_program(problem, prices):
        cushion = max(cushion, LINEAR_CUSHION if problem.norm else INTEGER_CUSHION)
    sign = -1 if problem.target is None else 1
    lengths, centred = np.linalg.norm(weight, axis=1), weight.copy()
    for group in problem.groups:  # a group's change sums to 0, so it feels no common part
        centred[:, group] -= centred[:, group[:1]]
        centred[:, group] -= centred[:, group].mean(1, keepdims=True)

    for i in np.flatnonzero(~optimal):
        own, row, offset = int(anchor[i]), concepts[i], bias[i % len(bias)]
        length = float(np.linalg.norm(delta[i]))
        low, high = lower - row, upper - row
        boxed = np.isfinite(low).all() and np.isfinite(high).all()
        low, high = (
            np.nan_to_num(low, neginf=-FAR * length),
            np.nan_to_num(high, posinf=FAR * length),
        )
        room = Room(low, high, problem.groups, owner, prices)
        normals = sign * (centred[own] - centred)
        rivals = normals.any(1)  # the L2 solver has settled the gaps that no change moves
        gaps = sign * ((weight - weight[own]) @ row + offset - offset[own])
        error = cushion * (lengths * (np.linalg.norm(row) + 2 * length + 1e-6) + np.abs(offset))
        normals, needs = (
            normals[rivals],
            (gaps + (problem.margin or 0) + error + error[own])[rivals],
        )
        answer = _answer(problem, normals, needs, room)
        if answer.delta is None:
            continue
        delta[i] = answer.delta
        if boxed or problem.norm:
            optimal[i] = answer.optimal
            bare = _answer(problem, normals, gaps[rivals], room).bound
            lower_bound[i] = max(lower_bound[i], bare if bare < np.inf else 0)
        else:  # a count within the stand-in box proves nothing, and its far side is not needed
            delta[i] *= _share_needed(normals @ delta[i], needs, problem.target is not None)
    parts = {"delta": delta, "lower_bound": lower_bound, "optimal": optimal}
    return replace(first, **{k: torch.from_numpy(v).to(anchor.device) for k, v in parts.items()})


def _concepts(problem: FlipProblem) -> tuple[ndarray, ndarray]:
    """Each column's concept, and each concept's price."""
    leader = np.arange(problem.concepts.shape[1])
    for group in problem.groups:
        leader[list(group)] = group[0]
    leaders, owner = np.unique(leader, return_inverse=True)
    costs = np.ones(len(leader)) if problem.costs is None else problem.costs.cpu().numpy()
    return owner, costs[leaders]


def _needs_program(problem: FlipProblem, prices: ndarray) -> bool:
    sort_fails = bool(problem.groups) if problem.norm else bool(np.ptp(prices))
    return problem.target is not None or sort_fails


def _answer(problem: FlipProblem, normals: ndarray, needs: ndarray, room: Room) -> Answer:
    """With a target, cross every boundary. Without, cross the nearest."""

    def program(which: slice, exhaustive: bool) -> Answer:
        if problem.norm:
            return shortest(normals[which], needs[which], room, problem.norm)
        return fewest(normals[which], needs[which], room, exhaustive)

    if problem.target is not None:
        return program(slice(None), problem.exhaustive or len(room.prices) <= FEW_CONCEPTS)
    changes, floors = ACROSS[problem.norm](normals, needs, room)
    best = Answer(None, np.inf)
    for c in np.argsort(floors):
        if floors[c] >= best.bound:
            break
        if not _needs_program(problem, room.prices):
            return Answer(changes[c], floors[c] * (1 - ACCURACY if problem.norm else 1))
        best = min(best, program(slice(c, c + 1), True), key=lambda answer: answer.bound)
    return best


def _share_needed(gains: ndarray, needs: ndarray, all_boundaries: bool) -> float:
    """A share of a change that crosses the boundaries with room to spare."""
    shares = (needs[gains > 0] / gains[gains > 0]).clip(min=0)
    return min(1.0, 2 * (shares.max(initial=0) if all_boundaries else shares.min(initial=1)))
