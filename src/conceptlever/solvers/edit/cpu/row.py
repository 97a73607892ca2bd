"""One row's problem in the m concepts that it sets: the loss, and the Newton system."""

import math
from typing import NamedTuple

import numpy as np
from numpy import ndarray

from conceptlever.solvers.compiled import add_multiple, assign, dot, four_dots, routine

# Conjugate gradients get this many iterations, or m / 2, beyond which a factorisation costs less.
FEWEST_ITERATIONS = 12


class Row(NamedTuple):
    """The yes/no concepts come first, and then each group's columns, side by side."""

    gram: ndarray  # G, in the top left corner
    values: ndarray  # m
    starts: ndarray  # group g is starts[g]:starts[g + 1], and the last entry is m
    strength: float


class System(NamedTuple):
    """J = I + B G, as in `NewtonSystem`, with B = diag(`diagonal`) − Σ s sᵀ − `radial` `radial`ᵀ.

    The sum is over the groups. s is `softmax_part` on a group's columns, and 0 elsewhere.
    """

    diagonal: ndarray
    softmax_part: ndarray
    radial: ndarray


@routine
def cross_entropy(row: Row, logits: ndarray, probabilities: ndarray) -> float:
    """The loss at `logits`. It also fills in their `probabilities`."""
    values, starts = row.values, row.starts
    # A sum of logarithms is taken as the logarithm of one product. That is at most 2^m, so it does
    # not overflow for the m that the kernel is given.
    total, product = 0.0, 1.0
    for j in range(starts[0]):
        small = math.exp(-abs(logits[j]))
        probabilities[j] = (1.0 if logits[j] > 0 else small) / (1 + small)
        total += logits[j] * (1 - values[j] if logits[j] > 0 else -values[j])
        product *= 1 + small
    for g in range(len(starts) - 1):
        peak, mass = -np.inf, 0.0
        for j in range(starts[g], starts[g + 1]):
            peak = max(peak, logits[j])
        for j in range(starts[g], starts[g + 1]):
            probabilities[j] = math.exp(logits[j] - peak)
            mass += probabilities[j]
            total += values[j] * (peak - logits[j])
        for j in range(starts[g], starts[g + 1]):
            probabilities[j] /= mass
        product *= mass
    return row.strength * (total + math.log(product))


@routine
def gram_times(gram: ndarray, vector: ndarray, out: ndarray) -> None:
    last = len(vector) - 1
    for i in range(0, last + 1, 4):
        rows = i, min(i + 1, last), min(i + 2, last), min(i + 3, last)
        out[rows[0]], out[rows[1]], out[rows[2]], out[rows[3]] = four_dots(gram, rows, vector)


@routine
def b_times(system: System, starts: ndarray, vector: ndarray, out: ndarray) -> None:
    diagonal, softmax_part, radial = system
    along = dot(radial, vector)
    for j in range(len(out)):
        out[j] = diagonal[j] * vector[j] - along * radial[j]
    for g in range(len(starts) - 1):
        along = 0.0
        for j in range(starts[g], starts[g + 1]):
            along += softmax_part[j] * vector[j]
        for j in range(starts[g], starts[g + 1]):
            out[j] -= along * softmax_part[j]


@routine
def conjugate_gradients(
    row: Row,
    system: System,
    residual: ndarray,
    gram_residual: ndarray,
    accuracy: float,
    x: ndarray,
    gram_x: ndarray,
    scratch: ndarray,
) -> bool:
    """Solve J x = `residual` in the inner product of G, and say whether `accuracy` was reached.

    Each vector comes with G times itself, so that an iteration needs only one product with G.
    """
    m = len(x)
    direction, gram_direction, product = scratch[0, :m], scratch[1, :m], scratch[2, :m]
    for j in range(m):
        x[j], gram_x[j] = 0.0, 0.0
    assign(direction, residual)
    assign(gram_direction, gram_residual)
    size, limit = dot(residual, gram_residual), 4 * dot(residual, residual)
    goal = accuracy**2 * size
    for _ in range(max(m // 2, FEWEST_ITERATIONS)):
        b_times(system, row.starts, gram_direction, product)
        add_multiple(product, 1.0, direction)
        curvature = dot(product, gram_direction)
        if not curvature > 0:
            break
        add_multiple(x, size / curvature, direction)
        add_multiple(gram_x, size / curvature, gram_direction)
        add_multiple(residual, -size / curvature, product)
        gram_times(row.gram, residual, gram_residual)
        size, before = dot(residual, gram_residual), size
        if size <= goal:
            # If G is singular, `size` misses the part in its null space, which may have grown.
            return dot(residual, residual) <= limit
        for j in range(m):
            direction[j] = residual[j] + size / before * direction[j]
            gram_direction[j] = gram_residual[j] + size / before * gram_direction[j]
    return False


@routine
def eliminate(row: Row, system: System, x: ndarray, matrix: ndarray) -> None:
    """Replace `x` by J⁻¹ `x`, by Gaussian elimination with pivoting. `matrix` is work space.

    G is symmetric, so B times a row of G is a column of B G. `matrix` thus holds Jᵀ.
    """
    m = len(x)
    for i in range(m):
        b_times(system, row.starts, row.gram[i, :m], matrix[i, :m])
        matrix[i, i] += 1
    for i in range(m):
        pivot = i
        for j in range(i + 1, m):
            pivot = j if abs(matrix[i, j]) > abs(matrix[i, pivot]) else pivot
        x[i], x[pivot] = x[pivot], x[i]
        for j in range(i, m):
            matrix[j, i], matrix[j, pivot] = matrix[j, pivot], matrix[j, i]
        below = matrix[i, i + 1 : m]
        add_multiple(x[i + 1 :], -x[i] / matrix[i, i], below)
        for j in range(i + 1, m):
            add_multiple(matrix[j, i + 1 : m], -matrix[j, i] / matrix[i, i], below)
    for i in range(m - 1, -1, -1):
        x[i] /= matrix[i, i]
        add_multiple(x[:i], -x[i], matrix[i, :m])
