"""The shortest δ in a region with Aδ ≥ r, by a projected semismooth Newton method on the dual.

For Lagrange multipliers μ ≥ 0, the best change δ(μ) is the projection of Aᵀμ (`unprojected`) onto
the region. The dual function is

    g(μ) = ½|δ|² + μ·(r − Aδ)

It is concave and piecewise quadratic, with gradient r − Aδ and Hessian −A D Aᵀ, where D is the
projection's derivative. By weak duality, sqrt(2 g(μ)) is a lower bound on the distance for any μ.
The rows of A have length 1, so r and μ are distances, and no tolerance here depends on the scale of
the weights.
"""

from typing import NamedTuple

import numpy as np
from numpy import ndarray

from conceptlever.solvers.compiled import aligned, allocating, assign, dot, routine
from conceptlever.solvers.flip.l2.region import Region, project, support, tangent

OPTIMAL, INFEASIBLE, STALLED = 0, 1, 2

ROUNDING = 1e-14  # the relative error granted to a float64 sum
RIDGE = 1e-12  # added to the Hessian's diagonal; a singular direction then gets a long step
# Wolfe's conditions. A step past the maximum is too long if the dual's value lags behind its
# tangent by over `MOST_LAG` of the tangent's gain. A step is too short if the slope has fallen by
# less than the share `LEAST_FALL`.
MOST_LAG, LEAST_FALL = 0.7, 0.3
LONGEST_STEP = 1e3  # in Newton steps


class Dual(NamedTuple):
    """Work arrays for up to M constraints, reused from row to row. The first n are in use."""

    normals: ndarray  # M x K: A
    rhs: ndarray  # M: r
    multipliers: ndarray  # M: μ
    gradient: ndarray  # M: r − Aδ
    unprojected: ndarray  # K: Aᵀμ
    delta: ndarray  # K: δ(μ)
    scratch: ndarray  # 3 x K


class NewtonSystem(NamedTuple):
    """Work arrays for Newton's equations on up to n constraints."""

    hessian: ndarray  # n x n. It is read from its upper triangle, and its factor is kept below that
    pivots: ndarray  # n
    moving: ndarray  # n, bool: the unknowns to solve for
    step: ndarray  # n


def allocate_dual(m: int, k: int) -> Dual:
    return Dual(*(aligned(*shape) for shape in [(m, k), [m], [m], [m], [k], [k], (3, k)]))


@allocating
def allocate_system(n: int) -> NewtonSystem:
    return NewtonSystem(np.empty((n, n)), np.empty(n), np.empty(n, np.bool_), np.empty(n))


@routine
def restart(dual: Dual) -> None:
    """Go back to μ = 0, for a new set of constraints."""
    dual.unprojected.fill(0.0)
    dual.delta.fill(0.0)


@routine
def maximise_dual(
    dual: Dual, system: NewtonSystem, n: int, region: Region, size: float
) -> tuple[int, float]:
    """Solve from the current multipliers, and leave the change in `dual.delta`.

    Between calls r may change, and constraints may be added with μ = 0. `size` is the norm of the
    row's concepts, which sets the rounding error of r.
    Returns the outcome, and a lower bound on |δ| that holds whatever the outcome.
    """
    normals, rhs, multipliers, gradient, _, delta, _ = dual
    bound = 0.0
    for _step in range(200 + 50 * n):
        length = np.sqrt(dot(delta, delta))
        total, rounding, worst, value = 0.0, 0.0, 0.0, 0.5 * length**2
        for i in range(n):
            gradient[i] = rhs[i] - dot(normals[i], delta)
            worst = max(worst, abs(gradient[i]) if multipliers[i] > 0 else gradient[i])
            total += multipliers[i]
            value += multipliers[i] * gradient[i]
            rounding += ROUNDING * multipliers[i] * (abs(rhs[i]) + size + length)
        bound = max(bound, np.sqrt(2 * max(value - rounding, 0.0)))
        if worst <= ROUNDING * (size + length):
            return OPTIMAL, bound
        # With no feasible point μ grows without limit, so the test can wait until μ is large.
        if total > 10 * length and _proves_infeasible(dual, n, region, total, rounding):
            return INFEASIBLE, np.inf
        _newton_step(dual, n, region, system)
        if not _line_search(dual, n, region, system.step):
            break
    return STALLED, bound


@routine
def _proves_infeasible(dual: Dual, n: int, region: Region, total: float, rounding: float) -> bool:
    """Whether μ is a certificate of infeasibility, by Farkas' lemma.

    A feasible δ has (Aᵀμ)·δ ≥ μ·r, so there is none if no δ in the region reaches that. Where the
    region is unbounded, Aᵀμ must be 0, which it can be only to within rounding.
    """
    unprojected, delta = dual.scratch[0], dual.scratch[1]
    _combine(dual.normals, dual.multipliers, n, unprojected)
    project(region, unprojected, delta)
    gain, unbounded = support(region, unprojected)
    excess = dot(dual.multipliers[:n], dual.rhs[:n]) - gain - rounding
    length = np.sqrt(dot(delta, delta))
    return unbounded <= 10 * ROUNDING * total and excess > 1e3 * unbounded * length


@routine
def _combine(normals: ndarray, factors: ndarray, n: int, out: ndarray) -> None:
    """Set `out` to Aᵀ `factors`."""
    for j in range(len(out)):
        out[j] = 0.0
    for i in range(n):
        factor = factors[i]
        if factor != 0:
            for j in range(len(out)):
                out[j] += factor * normals[i, j]


@routine
def _newton_step(dual: Dual, n: int, region: Region, system: NewtonSystem) -> None:
    """Newton's step for the multipliers that are positive, or that it makes positive."""
    normals, _, multipliers, gradient, unprojected, _, scratch = dual
    hessian, _, moving, step = system
    for i in range(n):
        moving[i] = multipliers[i] > 0 or gradient[i] > 0
        if moving[i]:
            tangent(region, unprojected, normals[i], scratch[0])
            for j in range(i + 1):
                if moving[j]:
                    hessian[j, i] = dot(scratch[0], normals[j])
    settled = False
    while not settled:
        _cholesky_solve(system, n, gradient)
        settled = True
        for i in range(n):
            if multipliers[i] == 0 and step[i] < 0:
                moving[i] = settled = False


@routine
def _cholesky_solve(system: NewtonSystem, n: int, right: ndarray) -> None:
    """Solve for the moving unknowns by Cholesky, and set the others to 0."""
    matrix, pivots, used, out = system
    for i in range(n):
        out[i] = 0.0
        if used[i]:
            square, rest = matrix[i, i] + RIDGE, right[i]
            for j in range(i):
                entry = 0.0
                if used[j]:
                    entry = matrix[j, i]
                    for k in range(j):
                        entry -= matrix[i, k] * matrix[j, k]
                    entry /= pivots[j]
                matrix[i, j] = entry
                square -= entry * entry
                rest -= entry * out[j]
            pivots[i] = np.sqrt(max(square, RIDGE))
            out[i] = rest / pivots[i]
    for i in range(n - 1, -1, -1):
        if used[i]:
            out[i] /= pivots[i]
            for j in range(i):
                out[j] -= matrix[i, j] * out[i]


@routine
def _line_search(dual: Dual, n: int, region: Region, step: ndarray) -> bool:
    """Move the multipliers along `step` to a point that meets Wolfe's conditions, or to a bound.

    With u = Aᵀstep and Δ = δ(t) − δ(0), the dual's slope has fallen by u·Δ at t, and its value
    lags behind its tangent by (Aᵀμ(t) − δ(0) − Δ/2)·Δ. Neither form subtracts two dual values,
    so both stay accurate close to the optimum.
    """
    normals, _, multipliers, gradient, unprojected, delta, scratch = dual
    along, new_unprojected, new_delta = scratch[0], scratch[1], scratch[2]
    _combine(normals, step, n, along)
    slope, limit = 0.0, LONGEST_STEP
    for i in range(n):
        slope += step[i] * gradient[i]
        if step[i] < 0:
            limit = min(limit, -multipliers[i] / step[i])
    if not slope > 0:
        return False

    short, long, t = 0.0, np.inf, min(1.0, limit)
    for _attempt in range(60):
        for j in range(len(unprojected)):
            new_unprojected[j] = unprojected[j] + t * along[j]
        project(region, new_unprojected, new_delta)
        fall, lag = 0.0, 0.0
        for j in range(len(unprojected)):
            change = new_delta[j] - delta[j]
            fall += along[j] * change
            lag += (new_unprojected[j] - delta[j] - 0.5 * change) * change
        if fall > slope and lag > MOST_LAG * t * slope:
            long = t
        elif fall < LEAST_FALL * slope and t < limit:
            short = t
        else:
            break
        if long == np.inf:
            t = min(4 * t, limit)
        elif short == 0:
            t /= 8
        else:  # geometric, since a step along a ray can be too long by many powers of ten
            t = np.sqrt(short * long)
    else:
        return False
    # Aᵀμ is updated, not computed again from μ. Where large multipliers nearly cancel, its error
    # then shrinks with the steps, and the constraints can still be met to the last digits.
    assign(unprojected, new_unprojected)
    assign(delta, new_delta)
    for i in range(n):
        blocked = step[i] < 0 and t >= (1 - ROUNDING) * -multipliers[i] / step[i]
        multipliers[i] = 0.0 if blocked else multipliers[i] + t * step[i]
    return True
