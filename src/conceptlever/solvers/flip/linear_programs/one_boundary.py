"""The smallest change that crosses one boundary, normal·δ ≥ rhs, in L1, L∞ and L0.

With one constraint, each is solved greedily after a sort, like a fractional knapsack. The functions
take M separate boundaries at once. Each gives the changes (M x K), and lower bounds on their
lengths (M), which are inf where a boundary cannot be crossed.
"""

from dataclasses import dataclass

import numpy as np
from numpy import ndarray

TINY = 1e-300


@dataclass(frozen=True)
class AllowedChanges:
    """The changes that one row allows, and their prices in norm 0."""

    low: ndarray  # K, finite and at most 0
    high: ndarray  # K, finite and at least 0
    groups: tuple[tuple[int, ...], ...]
    concept_of: ndarray  # K: each column's concept, of Q. A group is one concept
    prices: ndarray  # Q

    def price(self, delta: ndarray) -> float:
        return float(self.prices[np.unique(self.concept_of[delta != 0])].sum())


def across_l1(normals: ndarray, rhs: ndarray, allowed: AllowedChanges) -> tuple[ndarray, ndarray]:
    """Move the column with the largest |normal| to its bound, then the next. Groups are ignored."""
    rates, spans = np.abs(normals), np.where(normals > 0, allowed.high, -allowed.low)
    order = np.argsort(-rates, axis=1)
    gains = np.take_along_axis(rates * spans, order, axis=1)
    left = rhs[:, None] - _sum_before(gains, order)
    steps = np.clip(left, 0, rates * spans) / np.maximum(rates, TINY)
    delta = np.sign(normals) * np.where(left >= rates * spans, spans, steps)
    return delta, np.where(gains.sum(1) >= rhs, np.abs(delta).sum(1), np.inf)


def across_linf(normals: ndarray, rhs: ndarray, allowed: AllowedChanges) -> tuple[ndarray, ndarray]:
    """Move every column equally far, or to its bound. Groups are ignored.

    The gain of a step t is the least of K lines, one for each number of columns at their bounds.
    """
    rates, spans = np.abs(normals), np.where(normals > 0, allowed.high, -allowed.low)
    order = np.argsort(spans, axis=1)
    gains = np.take_along_axis(rates * spans, order, axis=1)
    slopes = np.take_along_axis(rates, order, axis=1)[:, ::-1].cumsum(1)[:, ::-1]
    left = rhs[:, None] - (gains.cumsum(1) - gains)
    step = np.divide(left, slopes, out=np.zeros_like(left), where=slopes > 0).max(1).clip(min=0)
    delta = np.sign(normals) * np.minimum(spans, step[:, None])
    return delta, np.where(gains.sum(1) >= rhs, step, np.inf)


def across_l0(normals: ndarray, rhs: ndarray, allowed: AllowedChanges) -> tuple[ndarray, ndarray]:
    """Move whole concepts as far as they go, most gain per price first. Exact for equal prices."""
    moves = _best_moves(normals, allowed)
    gains = np.zeros((len(normals), len(allowed.prices)))
    np.add.at(gains.T, allowed.concept_of, (normals * moves).T)
    order = np.argsort(-gains / allowed.prices, axis=1)
    left = rhs[:, None] - _sum_before(np.take_along_axis(gains, order, axis=1), order)
    taken = (left > 0) & (gains > 0)
    # With unequal prices this is a knapsack, and its fractional relaxation is the bound.
    shares = np.clip(left, 0, gains) / np.maximum(gains, TINY) if np.ptp(allowed.prices) else taken
    bound = np.where(gains.sum(1) >= rhs, shares @ allowed.prices, np.inf)
    return moves * taken[:, allowed.concept_of], bound


def _best_moves(normals: ndarray, allowed: AllowedChanges) -> ndarray:
    """The allowed changes that maximise normal·δ. A group fills its largest normals first."""
    moves = np.where(normals > 0, allowed.high, allowed.low) * (normals != 0)
    for group in map(list, allowed.groups):
        low, spans = allowed.low[group], (allowed.high - allowed.low)[group]
        order = np.argsort(-normals[:, group], axis=1)
        moves[:, group] = low + np.clip(-low.sum() - _sum_before(spans[order], order), 0, spans)
    return moves


def _sum_before(ordered: ndarray, order: ndarray) -> ndarray:
    """For each entry, back in its own place, the sum of those that come before it in `order`."""
    sums = np.zeros_like(ordered)
    np.put_along_axis(sums, order[:, 1:], ordered[:, :-1].cumsum(1), axis=1)
    return sums
