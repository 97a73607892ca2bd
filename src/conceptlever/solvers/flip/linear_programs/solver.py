"""The exact solver for L1, L∞ and L0, row by row.

Whether a row can be flipped does not depend on the norm. So the L2 solver goes first: it proves
which rows cannot, and its change is the fallback wherever a program fails.
"""

import math
from contextlib import suppress
from dataclasses import replace

import numpy as np
import torch
from numpy import ndarray
from torch import Tensor

from conceptlever.solvers.flip.l2.cpu import solve_l2
from conceptlever.solvers.flip.linear_programs.highs import (
    ACCURACY,
    HighsError,
    Solution,
    fewest_concepts,
    shortest_change,
)
from conceptlever.solvers.flip.linear_programs.one_boundary import (
    AllowedChanges,
    across_l0,
    across_l1,
    across_linf,
)
from conceptlever.solvers.flip.problem import FlipProblem
from conceptlever.solvers.flip.result import Proposal

ACROSS = {1: across_l1, math.inf: across_linf, 0: across_l0}
# The programs need finite bounds. A missing one is put at this multiple of the L2 distance, which
# no shortest change comes near.
FAR = 1e3
# With at most this many concepts, the integer program is always solved to optimality.
FEW_CONCEPTS = 32
# The smallest cushions that exceed HiGHS's feasibility tolerances, in integer and linear programs.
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
    concept_of, prices = _concepts(problem)
    # The L2 distance bounds the others from below: |δ|₁ ≥ |δ|₂, and |δ|∞ ≥ |δ|₂ / sqrt(K).
    bound = {1: floor, math.inf: floor / math.sqrt(len(concept_of)), 0: prices.min() * (floor > 0)}
    lower_bound = np.where(np.isinf(floor), np.inf, bound[problem.norm])
    # Where the L2 solver has no change, there is none to shorten.
    optimal = np.count_nonzero(delta, axis=1) == 0
    if cushion and _needs_program(problem, prices):
        cushion = max(cushion, LINEAR_CUSHION if problem.norm else INTEGER_CUSHION)
    sign = -1 if problem.target is None else 1
    lengths, centred = np.linalg.norm(weight, axis=1), weight.copy()
    for group in problem.groups:  # a group's change sums to 0, so a constant in it has no effect
        centred[:, group] -= centred[:, group[:1]]
        centred[:, group] -= centred[:, group].mean(1, keepdims=True)

    for i in np.flatnonzero(~optimal):
        own, row, offset = int(anchor[i]), concepts[i], bias[i % len(bias)]
        length = float(np.linalg.norm(delta[i]))
        low, high = lower - row, upper - row
        boxed = np.isfinite(low).all() and np.isfinite(high).all()
        far = FAR * length
        low, high = np.nan_to_num(low, neginf=-far), np.nan_to_num(high, posinf=far)
        allowed = AllowedChanges(low, high, problem.groups, concept_of, prices)
        normals = sign * (centred[own] - centred)
        rivals = normals.any(1)  # the L2 solver has settled the gaps that no change moves
        gaps = sign * ((weight - weight[own]) @ row + offset - offset[own])
        error = cushion * (lengths * (np.linalg.norm(row) + 2 * length + 1e-6) + np.abs(offset))
        rhs = gaps + (problem.margin or 0) + error + error[own]
        normals, gaps, rhs = normals[rivals], gaps[rivals], rhs[rivals]
        with suppress(HighsError):  # the row keeps the change and the bound that it has so far
            solution = _solve_row(problem, normals, rhs, allowed)
            if solution.delta is None:
                continue
            delta[i] = solution.delta
            if boxed or problem.norm:
                bare = _solve_row(problem, normals, gaps, allowed).bound  # with margin 0
                lower_bound[i] = max(lower_bound[i], bare if bare < np.inf else 0)
                optimal[i] = solution.optimal
            else:  # the bounds are artificial, so the count is unproven and the change too long
                delta[i] *= _share_needed(normals @ delta[i], rhs, problem.target is not None)
    parts = {"delta": delta, "lower_bound": lower_bound, "optimal": optimal}
    return replace(first, **{k: torch.from_numpy(v).to(anchor.device) for k, v in parts.items()})


def _concepts(problem: FlipProblem) -> tuple[ndarray, ndarray]:
    """Each column's concept, and each concept's price."""
    leader = np.arange(problem.concepts.shape[1])
    for group in problem.groups:
        leader[list(group)] = group[0]
    leaders, concept_of = np.unique(leader, return_inverse=True)
    costs = np.ones(len(leader)) if problem.costs is None else problem.costs.cpu().numpy()
    return concept_of, costs[leaders]


def _needs_program(problem: FlipProblem, prices: ndarray) -> bool:
    """Whether the greedy solutions of `one_boundary` can be wrong for this problem."""
    sort_fails = bool(problem.groups) if problem.norm else bool(np.ptp(prices))
    return problem.target is not None or sort_fails


def _solve_row(
    problem: FlipProblem, normals: ndarray, rhs: ndarray, allowed: AllowedChanges
) -> Solution:
    """With a target, cross every boundary. Without, cross the nearest."""

    def program(which: slice, exhaustive: bool) -> Solution:
        if problem.norm:
            return shortest_change(normals[which], rhs[which], allowed, problem.norm)
        return fewest_concepts(normals[which], rhs[which], allowed, exhaustive)

    if problem.target is not None:
        return program(slice(None), problem.exhaustive or len(allowed.prices) <= FEW_CONCEPTS)
    changes, floors = ACROSS[problem.norm](normals, rhs, allowed)
    best = Solution(None, np.inf)
    for c in np.argsort(floors):
        if floors[c] >= best.bound:
            break
        if not _needs_program(problem, allowed.prices):
            return Solution(changes[c], floors[c] * (1 - ACCURACY if problem.norm else 1))
        best = min(best, program(slice(c, c + 1), True), key=lambda solution: solution.bound)
    return best


def _share_needed(gains: ndarray, rhs: ndarray, all_boundaries: bool) -> float:
    """A share of a change that crosses the boundaries with room to spare."""
    shares = (rhs[gains > 0] / gains[gains > 0]).clip(min=0)
    return min(1.0, 2 * (shares.max(initial=0) if all_boundaries else shares.min(initial=1)))
