import numpy as np
import pytest
import torch
from scipy import stats

from conceptlever.metrics.intervals import gain_in_share, mean_of, median_of, share_of


@pytest.mark.parametrize("hits", [0, 7, 20])
def test_a_share_has_scipys_wilson_interval(hits):
    ours = share_of(torch.arange(20) < hits)
    theirs = stats.binomtest(hits, 20).proportion_ci(method="wilson")
    assert (ours.value, ours.low, ours.high) == pytest.approx((hits / 20, *theirs), abs=1e-6)


def test_a_mean_has_scipys_interval():
    values = np.random.default_rng(0).normal(size=9)
    ours = mean_of(torch.tensor(values))
    assert (ours.low, ours.high) == pytest.approx(
        stats.ttest_1samp(values, 0).confidence_interval()
    )


@pytest.mark.parametrize("n", [6, 31, 100])
def test_a_median_has_scipys_interval(n):
    values = np.random.default_rng(n).exponential(size=n)
    ours = median_of(torch.tensor(values))
    theirs = stats.quantile_test(values).confidence_interval()
    assert (ours.value, ours.low, ours.high) == pytest.approx((np.median(values), *theirs))


def test_too_few_rows_give_no_figure_or_no_interval():
    assert median_of(torch.ones(0)).value is None
    assert median_of(torch.ones(5)).low is None


def test_the_paired_interval_covers_the_true_gain():
    draws = torch.rand(1000, 200, generator=torch.Generator().manual_seed(0))
    gains = [gain_in_share(u < 0.8, (u > 0.02) & (u < 0.9)) for u in draws]
    assert 0.93 < np.mean([gain.low <= 0.08 <= gain.high for gain in gains]) < 0.98
