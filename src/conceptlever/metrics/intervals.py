"""Estimates with 95% confidence intervals: of shares, means, medians and other statistics."""

import math
from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np
import torch
from scipy import stats
from torch import Tensor

# The normal distribution's 97.5% quantile.
Z = 1.959964
JACKKNIFE_GROUPS = 12


@dataclass(frozen=True)
class Estimate:
    """A `value` over `n` rows, and its 95% interval. What cannot be computed is None."""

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
    half_width = Z * math.sqrt(share * (1 - share) / n + Z**2 / (4 * n**2)) / (1 + Z**2 / n)
    return Estimate(
        share, min(share, max(0, centre - half_width)), max(share, min(1, centre + half_width)), n
    )


def gain_in_share(before: Tensor, after: Tensor) -> Estimate:
    """The paired difference of two shares on the same rows, with Agresti and Min's interval."""
    if not (n := len(before)):
        return Estimate(None)
    won, lost = int((after & ~before).sum()), int((before & ~after).sum())
    centre = (won - lost) / (n + 2)
    half_width = Z * math.sqrt((won + lost + 1) - (won - lost) ** 2 / (n + 2)) / (n + 2)
    return Estimate((won - lost) / n, max(-1, centre - half_width), min(1, centre + half_width), n)


def mean_of(values: Tensor, bounds: tuple[float, float] = (-math.inf, math.inf)) -> Estimate:
    """The mean, with Student's t interval clipped to `bounds`. Equal values give no interval."""
    if (n := len(values)) < 2 or values.min() == values.max():
        return Estimate(float(values[0]) if n else None, n=n)
    mean = float(values.double().mean())
    half_width = float(stats.t.ppf(0.975, n - 1) * values.double().std() / math.sqrt(n))
    return Estimate(mean, max(bounds[0], mean - half_width), min(bounds[1], mean + half_width), n)


def jackknife_masks(like: Tensor) -> Tensor:
    """Masks (G x N) for a grouped jackknife: first all rows, then all but one random group each."""
    n = len(like)
    groups = min(n, JACKKNIFE_GROUPS)
    group = torch.randperm(n, generator=torch.Generator().manual_seed(0)) % groups
    return (group != torch.arange(-1, groups if groups > 2 else 0)[:, None]).to(like.device)


def jackknifed(
    values: Iterable[float | Tensor], n: int, bounds: tuple[float, float] = (0, 1)
) -> Estimate:
    """A smooth statistic of n rows, from its `values` on each of their `jackknife_masks`."""
    value, *rest = map(float, values)
    if not math.isfinite(value):
        return Estimate(None, n=n)
    error = float(np.std(rest)) * math.sqrt(len(rest) - 1) if rest else 0.0
    # No spread at all, as when every row is right, would claim a certainty that n rows cannot give.
    if not error > 1e-12:
        return Estimate(value, n=n)
    half_width = float(stats.t.ppf(0.975, len(rest) - 1)) * error
    return Estimate(
        value, max(bounds[0], value - half_width), min(bounds[1], value + half_width), n
    )


def median_of(values: Tensor) -> Estimate:
    """The median, with a distribution-free interval. Five rows or fewer give no interval."""
    if not (n := len(values)):
        return Estimate(None)
    ordered = values.double().sort().values.tolist()
    median = (ordered[(n - 1) // 2] + ordered[n // 2]) / 2
    outside = int(stats.binom.ppf(0.025, n, 0.5))
    if not outside:
        return Estimate(median, n=n)
    return Estimate(median, ordered[outside - 1], ordered[n - outside], n)
