"""One row's way across several boundaries, Aδ ≥ r, as linear and integer programs for HiGHS.

The unknowns are the rise and the fall of each column, and then whatever the norm needs.
"""

from dataclasses import dataclass, replace

import numpy as np
from numpy import ndarray
from scipy import sparse
from scipy.optimize import Bounds, LinearConstraint, milp

from conceptlever.solvers.flip.linear_programs.one_boundary import Room

NEW_BOUNDARIES = 8  # few bind, so they join a program as its solutions break them
ACCURACY = 1e-9  # what is taken off a program's value to make it a lower bound


@dataclass(frozen=True)
class Answer:
    """A change, or None; a lower bound on any; and whether the two are known to meet."""

    delta: ndarray | None
    bound: float
    optimal: bool = True


def shortest(normals: ndarray, needs: ndarray, room: Room, norm: float) -> Answer:
    """The shortest change in L1 or L∞."""
    k = normals.shape[1]
    # HiGHS's tolerances are absolute, so the unit of length is the way to the farthest boundary.
    unit = (needs / np.abs(normals).max(1)).max(initial=0)
    if unit == 0:
        return Answer(np.zeros(k), 0.0)
    scaled = replace(room, low=room.low / unit, high=room.high / unit)
    if norm == 1:
        program = _Program(normals, needs / unit, scaled, np.ones(2 * k))
    else:
        links = sparse.hstack([sparse.eye(k), sparse.eye(k), -np.ones((k, 1))])
        program = _Program(normals, needs / unit, scaled, np.r_[np.zeros(2 * k), 1], links)
    if (x := program.solve()) is None:
        return Answer(None, np.inf)
    delta = np.clip(unit * (x[:k] - x[k : 2 * k]), room.low, room.high)
    return Answer(delta, unit * (program.objective @ x) * (1 - ACCURACY))


def fewest(normals: ndarray, needs: ndarray, room: Room, exhaustive: bool) -> Answer:
    """The cheapest set of concepts to change.

    A switch from 0 to 1 opens each concept's room. With fractional switches the program gives the
    lower bound and a ranking, whose shortest sufficient front is the first answer.
    """
    k, q = len(room.owner), len(room.prices)
    if (needs <= 0).all():
        return Answer(np.zeros(k), 0.0)
    # Nothing is divided by a side, which may be 0: with huge entries, HiGHS misses the optimum.
    switches = sparse.eye(q, format="csr")[np.tile(room.owner, 2)]
    links = sparse.hstack([sparse.eye(2 * k), sparse.diags(np.r_[-room.high, room.low]) @ switches])
    program = _Program(normals, needs, room, np.r_[np.zeros(2 * k), room.prices], links)
    if (x := program.solve()) is None:
        return Answer(None, np.inf)
    bound = _at_least(program.objective @ x, room.prices)
    place = np.argsort(np.argsort(-x[2 * k :], kind="stable"))
    fronts = (place < count for count in range(1, q + 1))
    tries = (_widest(normals, needs, room, f) for f in fronts if room.prices[f].sum() >= bound)
    delta = next((change for change in tries if change is not None), None)
    if delta is None or room.price(delta) <= bound * (1 + 1e-5) or not exhaustive:
        return Answer(delta, bound, delta is None or room.price(delta) <= bound * (1 + 1e-5))
    if (x := program.solve(whole=q)) is None:
        return Answer(delta, bound, optimal=False)
    chosen = x[2 * k :] > 0.5
    best = _widest(normals, needs, room, chosen)
    bound = _at_least(room.prices[chosen].sum(), room.prices)
    return Answer(delta if best is None else best, bound, best is not None)


def _at_least(value: float, prices: ndarray) -> float:
    """A program's value, less its tolerance; rounded up to whole concepts if all cost alike."""
    value = value * (1 - 1e-6)
    return float(value if np.ptp(prices) else np.ceil(value / prices[0]) * prices[0])


def _widest(normals: ndarray, needs: ndarray, room: Room, chosen: ndarray) -> ndarray | None:
    """The change of the chosen concepts that clears all boundaries by most, if any clears them."""
    k, free = len(room.owner), chosen[room.owner]
    narrow = replace(room, low=room.low * free, high=room.high * free)
    with_slack = np.c_[normals, -normals, -np.abs(normals).max(1)]
    program = _Program(normals, needs, narrow, np.r_[np.zeros(2 * k), -1])
    if (x := program.solve(rows=with_slack)) is None:
        return None
    return np.clip(x[:k] - x[k : 2 * k], narrow.low, narrow.high)


class _Program:
    """Minimise objective·x over x ≥ 0, with the boundaries, the room, and links·x ≤ 0."""

    def __init__(
        self,
        normals: ndarray,
        needs: ndarray,
        room: Room,
        objective: ndarray,
        links: sparse.spmatrix | None = None,
    ) -> None:
        k, size = normals.shape[1], len(objective)
        self.objective, self.scale = objective, np.abs(normals).max(1)
        self.rows = np.c_[normals, -normals, np.zeros((len(normals), size - 2 * k))]
        self.needs = needs / self.scale
        self.most = np.r_[room.high, -room.low, np.full(size - 2 * k, np.inf)]
        self.fixed = [] if links is None else [LinearConstraint(links, ub=0)]
        if room.groups:
            sums = np.zeros((len(room.groups), size))
            for row, group in zip(sums, map(np.array, room.groups), strict=True):
                row[group], row[k + group] = 1, -1
            self.fixed.append(LinearConstraint(sums, 0, 0))
        self.used = np.zeros(len(needs), dtype=bool)
        self.used[np.argsort(-self.needs)[:NEW_BOUNDARIES]] = True

    def solve(self, whole: int = 0, rows: ndarray | None = None) -> ndarray | None:
        """The optimum, in which the last `whole` unknowns are 0 or 1. None if there is none."""
        rows = (self.rows if rows is None else rows) / self.scale[:, None]
        integral = np.arange(len(self.objective)) >= len(self.objective) - whole
        while True:
            result = milp(
                self.objective,
                integrality=integral,
                bounds=Bounds(0, np.where(integral, 1, self.most)),
                constraints=[LinearConstraint(rows[self.used], self.needs[self.used]), *self.fixed],
                options={"mip_rel_gap": 0, "presolve": False},
            )
            if not result.success:
                return None
            short = np.where(self.used, 0, self.needs - rows @ result.x)
            worst = np.argsort(-short)[:NEW_BOUNDARIES]
            if short[worst[0]] <= 0:
                return result.x
            self.used[worst[short[worst] > 0]] = True
