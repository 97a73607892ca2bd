"""The way across one boundary, normal·δ ≥ need, in L1, L∞ and L0. Each is a sort.

The functions take M boundaries at once. Each gives the changes (M x K), and lower bounds on their
lengths (M), which are inf where a boundary cannot be crossed.
"""

from dataclasses import dataclass

import numpy as np
from numpy import ndarray

TINY = 1e-300


@dataclass(frozen=True)
class Room:
    """The changes that one row allows, and their prices in norm 0."""

    low: ndarray  # K, finite and at most 0
    high: ndarray  # K, finite and at least 0
    groups: tuple[tuple[int, ...], ...]
    owner: ndarray  # K: each column's concept, of Q. A group is one concept
    prices: ndarray  # Q

    def price(self, delta: ndarray) -> float:
        return float(self.prices[np.unique(self.owner[delta != 0])].sum())


def across_l1(normals: ndarray, needs: ndarray, room: Room) -> tuple[ndarray, ndarray]:
    """Use up the heaviest column first. Groups are ignored."""
    rates, spans = np.abs(normals), np.where(normals > 0, room.high, -room.low)
    order = np.argsort(-rates, axis=1)
    gains = np.take_along_axis(rates * spans, order, axis=1)
    left = needs[:, None] - _before(gains, order)
    steps = np.clip(left, 0, rates * spans) / np.maximum(rates, TINY)
    delta = np.sign(normals) * np.where(left >= rates * spans, spans, steps)
    return delta, np.where(gains.sum(1) >= needs, np.abs(delta).sum(1), np.inf)


def across_linf(normals: ndarray, needs: ndarray, room: Room) -> tuple[ndarray, ndarray]:
    """Move every column equally far, or to its bound. Groups are ignored.

    The gain of a step t is the least of K lines, one for each number of columns at their bounds.
    """
    rates, spans = np.abs(normals), np.where(normals > 0, room.high, -room.low)
    order = np.argsort(spans, axis=1)
    gains = np.take_along_axis(rates * spans, order, axis=1)
    slopes = np.take_along_axis(rates, order, axis=1)[:, ::-1].cumsum(1)[:, ::-1]
    left = needs[:, None] - (gains.cumsum(1) - gains)
    step = np.divide(left, slopes, out=np.zeros_like(left), where=slopes > 0).max(1).clip(min=0)
    delta = np.sign(normals) * np.minimum(spans, step[:, None])
    return delta, np.where(gains.sum(1) >= needs, step, np.inf)


def across_l0(normals: ndarray, needs: ndarray, room: Room) -> tuple[ndarray, ndarray]:
    """Move whole concepts as far as they go, best value first. Exact if all prices are equal."""
    moves = _fullest_moves(normals, room)
    gains = np.zeros((len(normals), len(room.prices)))
    np.add.at(gains.T, room.owner, (normals * moves).T)
    order = np.argsort(-gains / room.prices, axis=1)
    left = needs[:, None] - _before(np.take_along_axis(gains, order, axis=1), order)
    taken = (left > 0) & (gains > 0)
    # With unequal prices this is a knapsack, which a fraction of the last concept bounds.
    shares = np.clip(left, 0, gains) / np.maximum(gains, TINY) if np.ptp(room.prices) else taken
    bound = np.where(gains.sum(1) >= needs, shares @ room.prices, np.inf)
    return moves * taken[:, room.owner], bound


def _fullest_moves(normals: ndarray, room: Room) -> ndarray:
    """The allowed changes that gain most. In a group, the heaviest columns are filled first."""
    moves = np.where(normals > 0, room.high, room.low) * (normals != 0)
    for group in map(list, room.groups):
        low, spans = room.low[group], (room.high - room.low)[group]
        order = np.argsort(-normals[:, group], axis=1)
        moves[:, group] = low + np.clip(-low.sum() - _before(spans[order], order), 0, spans)
    return moves


def _before(ordered: ndarray, order: ndarray) -> ndarray:
    """For each entry, back in its own place, the sum of those that come before it in `order`."""
    sums = np.zeros_like(ordered)
    np.put_along_axis(sums, order[:, 1:], ordered[:, :-1].cumsum(1), axis=1)
    return sums
