"""Figures with their sample size and a 95% interval."""

import math
from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np
import torch
from scipy import stats
from torch import Tensor

Z = 1.959964
JACKKNIFE_GROUPS = 12


@dataclass(frozen=True)
class Estimate:
    """A figure over `n` rows. None where it, or an end of its interval, cannot be given."""

    value: float | None
    low: float | None = None
    high: float | None = None
    n: int = 0


def share_of(hits: Tensor) -> Estimate:
    """The share of true entries, with Wilson's interval."""
    if not (n := len(hits)):
        return Estimate(None)
    share = int(hits.sum()) / n
    centre = (share + Z**2 / (2 * n)) / (1 + Z**2 / n)
    reach = Z * math.sqrt(share * (1 - share) / n + Z**2 / (4 * n**2)) / (1 + Z**2 / n)
    return Estimate(
        share, min(share, max(0, centre - reach)), max(share, min(1, centre + reach)), n
    )


def gain_in_share(before: Tensor, after: Tensor) -> Estimate:
    """The change in the share of true entries over the same rows (Agresti and Min's interval)."""
    if not (n := len(before)):
        return Estimate(None)
    won, lost = int((after & ~before).sum()), int((before & ~after).sum())
    centre = (won - lost) / (n + 2)
    reach = Z * math.sqrt((won + lost + 1) - (won - lost) ** 2 / (n + 2)) / (n + 2)
    return Estimate((won - lost) / n, max(-1, centre - reach), min(1, centre + reach), n)


def mean_of(values: Tensor, bounds: tuple[float, float] = (-math.inf, math.inf)) -> Estimate:
    """The mean, with Student's interval. Values that are all alike give none."""
    if (n := len(values)) < 2 or values.min() == values.max():
        return Estimate(float(values[0]) if n else None, n=n)
    mean = float(values.double().mean())
    reach = float(stats.t.ppf(0.975, n - 1) * values.double().std() / math.sqrt(n))
    return Estimate(mean, max(bounds[0], mean - reach), min(bounds[1], mean + reach), n)


def jackknife_masks(like: Tensor) -> Tensor:
    """Masks of `like`'s rows (G x N): all of them, and then all but each of a few random groups."""
    n = len(like)
    groups = min(n, JACKKNIFE_GROUPS)
    group = torch.randperm(n, generator=torch.Generator().manual_seed(0)) % groups
    return (group != torch.arange(-1, groups if groups > 2 else 0)[:, None]).to(like.device)


def jackknifed(
    values: Iterable[float | Tensor], n: int, bounds: tuple[float, float] = (0, 1)
) -> Estimate:
    """Any smooth statistic of n rows, from its `values` on their `jackknife_masks`."""
    value, *rest = map(float, values)
    if not math.isfinite(value):
        return Estimate(None, n=n)
    error = float(np.std(rest)) * math.sqrt(len(rest) - 1) if rest else 0.0
    # No spread at all, as when every row is right, would claim a certainty that n rows cannot give.
    if not error > 1e-12:
        return Estimate(value, n=n)
    reach = float(stats.t.ppf(0.975, len(rest) - 1)) * error
    return Estimate(value, max(bounds[0], value - reach), min(bounds[1], value + reach), n)


def median_of(values: Tensor) -> Estimate:
    """The median, between two order statistics. Five rows or fewer give no interval."""
    if not (n := len(values)):
        return Estimate(None)
    ordered = values.double().sort().values.tolist()
    median = (ordered[(n - 1) // 2] + ordered[n // 2]) / 2
    outside = int(stats.binom.ppf(0.025, n, 0.5))
    if not outside:
        return Estimate(median, n=n)
    return Estimate(median, ordered[outside - 1], ordered[n - outside], n)
