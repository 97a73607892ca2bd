"""One row's smallest change with Aδ ≥ r, as a linear or mixed-integer program for HiGHS.

δ is split into its positive and negative parts, δ = δ⁺ − δ⁻. The variables are δ⁺, δ⁻, and then
whatever the norm needs: a bound on all entries for L∞, or a 0/1 switch for each concept for L0.
"""

from contextlib import suppress
from dataclasses import dataclass, replace

import numpy as np
from numpy import ndarray
from scipy import sparse
from scipy.optimize import Bounds, LinearConstraint, OptimizeResult, milp

from conceptlever.solvers.flip.linear_programs.one_boundary import AllowedChanges

NEW_BOUNDARIES = 8  # constraint generation: few bind, so add only the most violated each time
ACCURACY = 1e-9  # the share taken off a program's value to make it a safe lower bound


class HighsError(Exception):
    """HiGHS gave up. Unlike an infeasible program, that proves nothing."""


@dataclass(frozen=True)
class Solution:
    """A change, or None; a lower bound on the length of any; and whether it is optimal."""

    delta: ndarray | None
    bound: float
    optimal: bool = True


def is_infeasible(result: OptimizeResult) -> bool:
    """Whether `milp` has proven that. Its status is 2 for a model that HiGHS rejects, too."""
    return result.status == 2 and "infeasible" in result.message.lower()


def shortest_change(
    normals: ndarray, rhs: ndarray, allowed: AllowedChanges, norm: float
) -> Solution:
    """The shortest change in L1 or L∞."""
    k = normals.shape[1]
    # HiGHS's tolerances are absolute, so the unit is the distance to the farthest boundary.
    unit = (rhs / np.abs(normals).max(1)).max(initial=0)
    if unit == 0:
        return Solution(np.zeros(k), 0.0)
    scaled = replace(allowed, low=allowed.low / unit, high=allowed.high / unit)
    if norm == 1:
        program = _Program(normals, rhs / unit, scaled, np.ones(2 * k))
    else:
        links = sparse.hstack([sparse.eye(k), sparse.eye(k), -np.ones((k, 1))])
        program = _Program(normals, rhs / unit, scaled, np.r_[np.zeros(2 * k), 1], links)
    if (x := program.solve()) is None:
        return Solution(None, np.inf)
    delta = np.clip(unit * (x[:k] - x[k : 2 * k]), allowed.low, allowed.high)
    return Solution(delta, unit * (program.objective @ x) * (1 - ACCURACY))


def fewest_concepts(
    normals: ndarray, rhs: ndarray, allowed: AllowedChanges, exhaustive: bool
) -> Solution:
    """The cheapest set of concepts to change, as a mixed-integer program.

    Each concept has a switch s, with δ⁺ ≤ s · high and δ⁻ ≤ −s · low. The linear relaxation, in
    which s may be fractional, gives a lower bound, and ranks the concepts by s. The first solution
    takes concepts in that order until the class flips. If it misses the bound, and `exhaustive` is
    set, the integer program is solved.
    """
    k, q = len(allowed.concept_of), len(allowed.prices)
    if (rhs <= 0).all():
        return Solution(np.zeros(k), 0.0)
    # Nothing is divided by a bound, which may be 0: with huge entries, HiGHS misses the optimum.
    switches = sparse.eye(q, format="csr")[np.tile(allowed.concept_of, 2)]
    limits = sparse.diags(np.r_[-allowed.high, allowed.low]) @ switches
    links = sparse.hstack([sparse.eye(2 * k), limits])
    program = _Program(normals, rhs, allowed, np.r_[np.zeros(2 * k), allowed.prices], links)
    if (x := program.solve()) is None:
        return Solution(None, np.inf)
    bound = _at_least(program.objective @ x, allowed.prices)
    place = np.argsort(np.argsort(-x[2 * k :], kind="stable"))
    prefixes = (place < count for count in range(1, q + 1))
    candidates = (chosen for chosen in prefixes if allowed.prices[chosen].sum() >= bound)
    tries = (_max_margin_change(normals, rhs, allowed, chosen) for chosen in candidates)
    delta = next((change for change in tries if change is not None), None)
    settled = delta is None or allowed.price(delta) <= bound * (1 + 1e-5)
    if settled or not exhaustive:
        return Solution(delta, bound, settled)
    with suppress(HighsError):
        if (x := program.solve(integers=q)) is not None:
            chosen = x[2 * k :] > 0.5
            best = _max_margin_change(normals, rhs, allowed, chosen)
            bound = _at_least(allowed.prices[chosen].sum(), allowed.prices)
            return Solution(delta if best is None else best, bound, best is not None)
    return Solution(delta, bound, optimal=False)


def _at_least(value: float, prices: ndarray) -> float:
    """A program's value, less its tolerance; rounded up to whole concepts if all cost alike."""
    value = value * (1 - 1e-6)
    return float(value if np.ptp(prices) else np.ceil(value / prices[0]) * prices[0])


def _max_margin_change(
    normals: ndarray, rhs: ndarray, allowed: AllowedChanges, chosen: ndarray
) -> ndarray | None:
    """The change of the chosen concepts that crosses all boundaries by most; or None."""
    k, free = len(allowed.concept_of), chosen[allowed.concept_of]
    narrow = replace(allowed, low=allowed.low * free, high=allowed.high * free)
    with_slack = np.c_[normals, -normals, -np.abs(normals).max(1)]
    program = _Program(normals, rhs, narrow, np.r_[np.zeros(2 * k), -1])
    if (x := program.solve(rows=with_slack)) is None:
        return None
    return np.clip(x[:k] - x[k : 2 * k], narrow.low, narrow.high)


class _Program:
    """Minimise objective·x over x ≥ 0, subject to Aδ ≥ r, the allowed changes, and links·x ≤ 0."""

    def __init__(
        self,
        normals: ndarray,
        rhs: ndarray,
        allowed: AllowedChanges,
        objective: ndarray,
        links: sparse.spmatrix | None = None,
    ) -> None:
        k, size = normals.shape[1], len(objective)
        self.objective, self.scale = objective, np.abs(normals).max(1)
        self.rows = np.c_[normals, -normals, np.zeros((len(normals), size - 2 * k))]
        self.rhs = rhs / self.scale
        self.most = np.r_[allowed.high, -allowed.low, np.full(size - 2 * k, np.inf)]
        self.fixed = [] if links is None else [LinearConstraint(links, ub=0)]
        if allowed.groups:
            sums = np.zeros((len(allowed.groups), size))
            for row, group in zip(sums, map(np.array, allowed.groups), strict=True):
                row[group], row[k + group] = 1, -1
            self.fixed.append(LinearConstraint(sums, 0, 0))
        self.used = np.zeros(len(rhs), dtype=bool)
        self.used[np.argsort(-self.rhs)[:NEW_BOUNDARIES]] = True

    def solve(self, integers: int = 0, rows: ndarray | None = None) -> ndarray | None:
        """The optimum, in which the last `integers` variables are 0 or 1. None if there is none."""
        rows = (self.rows if rows is None else rows) / self.scale[:, None]
        integral = np.arange(len(self.objective)) >= len(self.objective) - integers
        while True:
            result = milp(
                self.objective,
                integrality=integral,
                bounds=Bounds(0, np.where(integral, 1, self.most)),
                constraints=[LinearConstraint(rows[self.used], self.rhs[self.used]), *self.fixed],
                options={"mip_rel_gap": 0, "presolve": False},
            )
            if is_infeasible(result):
                return None
            if not result.success:
                raise HighsError(result.message)
            short = np.where(self.used, 0, self.rhs - rows @ result.x)
            worst = np.argsort(-short)[:NEW_BOUNDARIES]
            if short[worst[0]] <= 0:
                return result.x
            self.used[worst[short[worst] > 0]] = True
