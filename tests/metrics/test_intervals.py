import runpy
from pathlib import Path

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


@pytest.mark.parametrize("n", [10, 30, 200])
def test_a_shares_interval_covers_every_true_share(n):
    limits = np.array(
        [(e.low, e.high) for e in (share_of(torch.arange(n) < k) for k in range(n + 1))]
    )
    truths = np.linspace(0.0002, 0.9998, 5000)[:, None]
    covers = (limits[:, 0] <= truths) & (truths <= limits[:, 1])
    assert (stats.binom.pmf(np.arange(n + 1), n, truths) * covers).sum(1).min() > 0.9


def test_a_mean_of_zeros_and_ones_has_clopper_and_pearsons_interval():
    ours = mean_of((torch.arange(20) < 3).float(), (0, 1))
    assert (ours.low, ours.high) == pytest.approx(stats.binomtest(3, 20).proportion_ci())


def test_a_mean_of_many_values_has_students_interval():
    values = np.random.default_rng(0).normal(size=100_000)
    ours, theirs = mean_of(torch.tensor(values)), stats.ttest_1samp(values, 0)
    assert (ours.low, ours.high) == pytest.approx(tuple(theirs.confidence_interval()), abs=4e-4)


def test_a_mean_that_may_be_infinite_has_no_interval():
    assert mean_of(1 / torch.linspace(0.01, 1, 50), (0, np.inf)).low is None


@pytest.mark.parametrize(
    ("case", "rows", "trials"),
    [
        ("shares", 100, 100),
        ("means", 30, 400),
        ("classes 98/2", 600, 60),
        ("six concepts", 200, 30),
    ],
)
def test_intervals_cover_the_truth_in_a_simulation(case, rows, trials):
    script = Path(__file__).parents[2] / "benchmarks/interval_coverage.py"
    results = runpy.run_path(str(script))["coverage"](case, rows, trials, population=20_000)
    for name, (covered, _, given) in results.items():
        assert covered >= 0.9, name
        assert given >= 0.9, name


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
