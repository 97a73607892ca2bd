"""Estimates with 95% confidence intervals: of shares, means, medians and other statistics."""

import math
from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np
import torch
from scipy import special, stats
from torch import Tensor

# The normal distribution's 97.5% quantile.
Z = 1.959964
JACKKNIFE_GROUPS = 12
# Without bounds, a value that was not drawn may lie this many times as far out as the furthest.
UNSEEN_TAIL = 4
# A mean without bounds gets no interval from fewer rows.
FEWEST_UNBOUNDED = 10


@dataclass(frozen=True)
class Estimate:
    """A `value` over `n` rows, and its 95% interval. What cannot be computed is None."""

    value: float | None
    low: float | None = None
    high: float | None = None
    n: int = 0


def share_of(hits: Tensor) -> Estimate:
    """The share of true entries, with Wilson's interval, as modified by Brown et al. (2001)."""
    if not (n := len(hits)):
        return Estimate(None)
    count = int(hits.sum())
    return Estimate(count / n, _lowest_share(count, n), 1 - _lowest_share(n - count, n), n)


def _lowest_share(count: int, n: int) -> float:
    if not count:
        return 0.0
    wilson = (count + Z**2 / 2 - Z * math.sqrt(count * (1 - count / n) + Z**2 / 4)) / (n + Z**2)
    # Wilson's limit is too high for a count of 1 to 3, where the Poisson limit takes its place.
    return min(wilson, float(special.gammaincinv(count, 0.05)) / n) if count <= 3 else wilson


def gain_in_share(before: Tensor, after: Tensor) -> Estimate:
    """The paired difference of two shares on the same rows, with Bonett and Price's interval."""
    if not (n := len(before)):
        return Estimate(None)
    won, lost = int((after & ~before).sum()), int((before & ~after).sum())
    centre = (won - lost) / (n + 2)
    half_width = Z * math.sqrt((won + lost + 2) - (won - lost) ** 2 / (n + 2)) / (n + 2)
    return Estimate((won - lost) / n, max(-1, centre - half_width), min(1, centre + half_width), n)


def mean_of(values: Tensor, bounds: tuple[float, float] = (-math.inf, math.inf)) -> Estimate:
    """The mean, with an interval that allows for an extreme value that was not drawn.

    Equal values give no interval. Nor do values with one bound only, such as 1 / distance:
    their mean can rest on rows too rare for any sample to show.
    """
    if (n := len(values)) < 2 or values.min() == values.max():
        return Estimate(float(values[0]) if n else None, n=n)
    values = values.double()
    mean, finite = float(values.mean()), sum(map(math.isfinite, bounds))
    if finite == 1 or not math.isfinite(mean) or (not finite and n < FEWEST_UNBOUNDED):
        return Estimate(mean, n=n)
    if not finite:
        reach = UNSEEN_TAIL * float((values - mean).abs().max())
        bounds = mean - reach, mean + reach
    return Estimate(mean, *_limits(mean, float(values.var(correction=0)), n, bounds), n)


def _limits(
    mean: float, variance: float, n: float, bounds: tuple[float, float]
) -> tuple[float, float]:
    """The 95% limits of the mean of n bounded values, which have this mean and variance.

    Each limit adds one more value, at its bound, and weights all n + 1 at random (Dirichlet). It is
    a quantile of the weighted mean, taken from the beta distribution with the same two moments. For
    values of 0 and 1 this is Clopper and Pearson's interval. For many values it is the normal one.
    """
    low, width = bounds[0], bounds[1] - bounds[0]
    share = min(max((mean - low) / width, 0), 1)

    def upper(share: float) -> float:
        centre = (n * share + 1) / (n + 1)
        spread = n / (n + 1) * (variance / width**2 + (1 - share) ** 2 / (n + 1)) / (n + 2)
        size = centre * (1 - centre) / spread - 1 if spread else 0
        if size <= 0:
            return 1.0
        return float(special.betaincinv(centre * size, (1 - centre) * size, 0.975))

    return min(mean, low + width * (1 - upper(1 - share))), max(mean, low + width * upper(share))


def jackknife_masks(like: Tensor) -> Tensor:
    """Masks (G x N) for a grouped jackknife: first all rows, then all but one random group each."""
    n = len(like)
    groups = min(n, JACKKNIFE_GROUPS)
    group = torch.randperm(n, generator=torch.Generator().manual_seed(0)) % groups
    return (group != torch.arange(-1, groups if groups > 2 else 0)[:, None]).to(like.device)


def jackknifed(
    values: Iterable[float | Tensor],
    n: int,
    bounds: tuple[float, float] = (0, 1),
    decisive: float | None = None,
) -> Estimate:
    """A smooth statistic of n rows, from its `values` on each of their `jackknife_masks`.

    Args:
        decisive: How many of the rows it really rests on, such as those of a rare class. Between
            finite `bounds`, it gets the interval of a mean of so many values.
    """
    value, *rest = map(float, values)
    if not math.isfinite(value):
        return Estimate(None, n=n)
    error = float(np.std(rest)) * math.sqrt(len(rest) - 1) if rest else 0.0
    # No spread at all, as when every row is right, would claim a certainty that n rows cannot give.
    if not error > 1e-12:
        return Estimate(value, n=n)
    half_width = float(special.stdtrit(len(rest) - 1, 0.975)) * error
    if all(map(math.isfinite, bounds)):
        rows = decisive or n
        return Estimate(value, *_limits(value, rows * (half_width / Z) ** 2, rows, bounds), n)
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
