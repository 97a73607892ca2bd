"""The changes that one row allows: a box round 0, in which each group's change sums to 0."""

from typing import NamedTuple

import numba
import numpy as np
import torch
from numba.extending import register_jitable
from numpy import ndarray

# Sums may be reordered, which lets them use vector instructions. Infinities keep their meaning.
_OPTIONS = {"error_model": "numpy", "fastmath": {"reassoc", "contract", "nsz", "arcp"}}
# Numba's cache watches only a kernel's own file: after editing a routine in another file, delete
# this folder's __pycache__.
kernel = numba.njit(cache=True, nogil=True, **_OPTIONS)
# For what only kernels call. It needs no wrapper for Python, which saves much of the compile time.
allocating = register_jitable(no_cfunc_wrapper=True, **_OPTIONS)
# A routine that makes no array needs no reference counts, which are atomic and cost as much as a
# short loop for every array in every argument.
routine = register_jitable(no_cfunc_wrapper=True, _nrt=False, **_OPTIONS)


def aligned(*shape: int) -> ndarray:
    """Room for float64s that starts on a cache line, so that no vector load straddles two."""
    return torch.empty(shape, dtype=torch.float64, device="cpu").numpy()


class Region(NamedTuple):
    low: ndarray  # K, at most 0
    high: ndarray  # K, at least 0
    columns: ndarray  # the columns of all groups, end to end
    starts: ndarray  # group g is columns[starts[g]:starts[g + 1]]


@routine
def dot(a: ndarray, b: ndarray) -> float:
    total = a.dtype.type(0)
    for j in range(len(a)):
        total += a[j] * b[j]
    return total


@routine
def assign(out: ndarray, values: ndarray) -> None:
    """`out[:] = values`, which numba takes seconds to compile."""
    for j in range(len(out)):
        out[j] = values[j]


@routine
def clip(value: float, low: float, high: float) -> float:
    value = value if value > low else low
    return value if value < high else high


@routine
def project(region: Region, pull: ndarray, delta: ndarray) -> None:
    """Set `delta` to the allowed change that is nearest to `pull`.

    Each group of `pull` is shifted in place by the multiplier of its sum. After that a group's
    coordinates are clipped like any others, and bounds that hold for the box hold for groups too.
    """
    low, high, columns, starts = region
    for g in range(len(starts) - 1):
        group = columns[starts[g] : starts[g + 1]]
        shift = _balancing_shift(pull, low, high, group)
        for j in group:
            pull[j] -= shift
    for j in range(len(pull)):
        delta[j] = clip(pull[j], low[j], high[j])


@routine
def _balancing_shift(pull: ndarray, low: ndarray, high: ndarray, group: ndarray) -> float:
    """The root of Σ clip(pull − shift), which falls piecewise linearly: Newton inside a bracket."""
    left, right = np.inf, -np.inf
    for j in group:
        left, right = min(left, pull[j]), max(right, pull[j])
    shift = clip(0.0, left, right)
    for _ in range(200):
        total, size, free = 0.0, 0.0, 0
        for j in group:
            value = clip(pull[j] - shift, low[j], high[j])
            total += value
            size += abs(value)
            free += low[j] <= pull[j] - shift <= high[j]
        if abs(total) <= 4e-16 * (size + free * abs(shift)):
            break
        left, right = (shift, right) if total > 0 else (left, shift)
        newton = shift + total / max(free, 1)
        shift = newton if free and left < newton < right else 0.5 * (left + right)
        if not left < shift < right:
            break
    return shift


@routine
def tangent(region: Region, pull: ndarray, direction: ndarray, out: ndarray) -> None:
    """The derivative of `project` at an already shifted `pull`, along `direction`.

    It keeps the unclipped coordinates, and takes their mean out of each group.
    """
    low, high, columns, starts = region
    for j in range(len(pull)):
        value = direction[j]
        out[j] = value if (low[j] <= pull[j]) & (pull[j] <= high[j]) else 0.0
    for g in range(len(starts) - 1):
        group = columns[starts[g] : starts[g + 1]]
        total, free = 0.0, 0
        for j in group:
            total += out[j]
            free += low[j] <= pull[j] <= high[j]
        for j in group:
            if low[j] <= pull[j] <= high[j]:
                out[j] -= total / free


@routine
def centre(region: Region, normal: ndarray) -> None:
    """Take each group's mean out of `normal`, which leaves normal·δ as it is for allowed δ."""
    for g in range(len(region.starts) - 1):
        group = region.columns[region.starts[g] : region.starts[g + 1]]
        # Measured from its first entry, a constant group comes out as exactly 0.
        first, total = normal[group[0]], 0.0
        for j in group:
            normal[j] -= first
            total += normal[j]
        for j in group:
            normal[j] -= total / len(group)


@routine
def reach(region: Region, pull: ndarray) -> tuple[float, float]:
    """The most that pull·δ gains on sides with a bound, and the norm of `pull` on the others."""
    low, high = region.low, region.high
    gain, loose = 0.0, 0.0
    for j in range(len(pull)):
        below, above, value = low[j], high[j], pull[j]
        bound = above if value > 0 else below
        gain += value * bound if abs(bound) < np.inf else 0.0
        loose += 0.0 if abs(bound) < np.inf else value * value
    return gain, np.sqrt(loose)
