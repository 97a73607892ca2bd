"""How often the audit's 95% intervals cover the true value, in seeded simulations.

python benchmarks/interval_coverage.py [--trials 400]

A case draws rows and gives the audit's estimates. The true values are those of one large draw.
"""

import argparse
import math
from collections.abc import Callable
from functools import partial

import torch
from torch import Tensor

from conceptlever.core.concepts import ConceptSet
from conceptlever.metrics.classes import Calibration, brier, gap_closed
from conceptlever.metrics.concepts import concept_qualities
from conceptlever.metrics.intervals import (
    Estimate,
    gain_in_share,
    jackknife_masks,
    jackknifed,
    mean_of,
    median_of,
    share_of,
)
from conceptlever.metrics.score_intervals import auroc_aupr_of, calibration_error_of, concept_means

Estimates = dict[str, Estimate]


def shares(n: int) -> Estimates:
    u = torch.rand(n)
    before, after, ceiling = u < 0.8, (u > 0.01) & (u < 0.95), u < 0.97
    gaps = (gap_closed(before[at], after[at], ceiling[at]) for at in jackknife_masks(u))
    # As in the audit, a share of the gap needs a gap that is clearly above 0.
    has_gap = (gain_in_share(before, ceiling).low or 0) > 0
    return {
        "share of 80%": share_of(before),
        "share of 99.5%": share_of(u < 0.995),
        "paired gain of 14 points": gain_in_share(before, after),
        "paired gain of 1 point": gain_in_share(u < 0.9, u < 0.91),
        "gap closed": jackknifed(gaps, n, (-math.inf, 1)) if has_gap else Estimate(None),
    }


def means(n: int) -> Estimates:
    z = torch.randn(n)
    return {
        "median, log-normal": median_of((2 * z).exp()),
        "median, counts": median_of(z.exp().ceil()),
        "mean, normal": mean_of(z),
        "mean, log-normal with σ = 1": mean_of(z.exp()),
        "mean, log-normal with σ = 2": mean_of((2 * z).exp()),
        "mean, bounded and skewed": mean_of((3 * z + 6).sigmoid(), (0, 1)),
    }


def log_odds(n: int, rates: Tensor, separation: float) -> tuple[Tensor, Tensor]:
    """Calibrated log-odds, and labels with these rates. All columns share half of their noise."""
    truth = (torch.rand(n, len(rates)) < rates).float()
    noise = (torch.randn(n, 1) + torch.randn(n, len(rates))) / math.sqrt(2)
    return separation * (separation * (truth - 0.5) + noise) + rates.logit(), truth


def class_scores(n: int, logits: Tensor, labels: Tensor) -> Estimates:
    auroc, aupr = auroc_aupr_of(logits, labels)
    curves = Calibration.of_classes(logits, labels, jackknife_masks(labels))
    return {
        "AUROC": auroc,
        "AUPR": aupr,
        "Brier score": mean_of(brier(logits.softmax(1), labels), (0, min(2, logits.shape[1] - 1))),
        "calibration error": calibration_error_of(curves, n),
    }


def two_classes(n: int, rate: float, sharpness: float = 1) -> Estimates:
    odds, truth = log_odds(n, torch.tensor([rate]), 2)
    return class_scores(n, torch.cat([0 * odds, sharpness * odds], 1), truth[:, 0].long())


def five_classes(n: int) -> Estimates:
    labels = torch.randint(5, (n,))
    return class_scores(n, 2.5 * (torch.randn(n, 5) + 2.5 * torch.eye(5)[labels]), labels)


def concepts(n: int) -> Estimates:
    odds, truth = log_odds(n, torch.tensor([0.02, 0.02, 0.05, 0.1, 0.3, 0.5]), 1.5)
    names, masks = ConceptSet.from_columns(list("abcdef")), jackknife_masks(truth)
    scores = concept_means(concept_qualities(names, odds.sigmoid(), truth, masks), n)
    error = calibration_error_of(Calibration.of(odds.sigmoid(), truth, masks), n)
    return scores | {"calibration error": error}


# Each case, and the numbers of rows to draw.
CASES: dict[str, tuple[Callable[[int], Estimates], tuple[int, ...]]] = {
    "shares": (shares, (30, 100, 600)),
    "means": (means, (30, 600)),
    "classes 98/2": (partial(two_classes, rate=0.02), (200, 600)),
    "classes 50/50, overconfident": (partial(two_classes, rate=0.5, sharpness=3), (60, 600)),
    "five classes": (five_classes, (200,)),
    "six concepts": (concepts, (200,)),
}
# A large draw shows a little calibration error even where there is none, and its mean of a
# log-normal is noisy.
KNOWN = {
    **{
        (case, "calibration error"): 0.0
        for case in ("classes 98/2", "five classes", "six concepts")
    },
    ("means", "mean, normal"): 0.0,
    ("means", "mean, log-normal with σ = 1"): math.exp(0.5),
    ("means", "mean, log-normal with σ = 2"): math.exp(2),
}


def coverage(
    case: str, n: int, trials: int, population: int = 200_000
) -> dict[str, tuple[float, float, float]]:
    """For each figure: the share of intervals that cover, their mean width, the share given."""
    draw = CASES[case][0]
    torch.manual_seed(0)
    truths = {name: KNOWN.get((case, name), e.value) for name, e in draw(population).items()}
    draws, results = [draw(n) for _ in range(trials)], {}
    for name, truth in truths.items():
        given = [(e.low, e.high) for e in (d[name] for d in draws) if e.low is not None]
        low, high = torch.tensor(given, dtype=torch.float64).reshape(-1, 2).T
        covered = ((low <= truth) & (truth <= high)).double().mean()
        results[name] = float(covered), float((high - low).mean()), len(given) / trials
    return results


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--trials", type=int, default=400)
    trials = parser.parse_args().trials
    print("| case | rows | figure | covered | mean width | given |\n|---|---|---|---|---|---|")
    for case, (_, sizes) in CASES.items():
        for n in sizes:
            for name, (covered, width, given) in coverage(case, n, trials).items():
                print(f"| {case} | {n} | {name} | {covered:.1%} | {width:.3f} | {given:.0%} |")
