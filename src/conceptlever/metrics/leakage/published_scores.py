"""The published leakage scores, for comparison with papers. Each column counts as a concept.

    CTL = mean of max(0, I(ĉᵢ; y) - I(cᵢ; y)) / H(y)          Parisini et al. (2025)
    ICL = mean of max(0, NMI(ĉᵢ, ĉⱼ) - NMI(cᵢ, cⱼ))           the same
    OIS = 2 ‖P - O‖_F / K                                     Espinosa Zarlenga et al. (2023)

Pᵢⱼ is the held-out AUROC for the true concept j from the reading i, and Oᵢⱼ that from the true
concept i. The paper fits a small network for each pair; here it is a histogram.
"""

import math
from itertools import combinations

import numpy as np
import torch
from scipy import special, stats
from torch import Tensor

from conceptlever.metrics.classes import auroc_aupr, every_row

# The pairs of more columns than this would take long.
MOST_COLUMNS = 24
FEWEST_ROWS, NEIGHBOURS, BINS = 20, 3, 10


def published_scores(
    readings: Tensor, truth: Tensor, labels: Tensor, owners: Tensor
) -> dict[str, float | None]:
    """CTL, ICL and OIS, each term on the rows that have its labels.

    Args:
        owners: The concept of each column. ICL leaves out the pairs within a concept.
    """
    varies = (truth >= 0.5).any(0) & (truth < 0.5).any(0) & (truth.isfinite().sum(0) >= FEWEST_ROWS)
    columns = varies.nonzero()[:, 0]
    columns = columns[torch.randperm(len(columns))[:MOST_COLUMNS]]
    if not len(columns):
        return {}
    readings, truth, owners = readings[:, columns], truth[:, columns].round(), owners[columns]
    read, true, y = readings.double().numpy().T, truth.numpy().T, labels.numpy()
    known = ~np.isnan(true)
    ctl = [
        max(0, _information(r[at], y[at]) - _information(t[at], y[at])) / entropy
        for r, t, at in zip(read, true, known, strict=True)
        if (entropy := _entropy(y[at]))
    ]
    icl = [
        max(0, _normalised(read[i, at], read[j, at]) - _normalised(true[i, at], true[j, at]))
        for i, j in combinations(range(len(columns)), 2)
        if owners[i] != owners[j] and (at := known[i] & known[j]).sum() >= FEWEST_ROWS
    ]
    impurity = _purity(readings.where(truth.isfinite(), torch.nan), truth) - _purity(truth, truth)
    ois = 2 * float(impurity.square().nanmean().sqrt())
    return {
        "ctl": float(np.mean(ctl)) if ctl else None,
        "icl": float(np.mean(icl)) if icl else None,
        "ois": ois if math.isfinite(ois) else None,
    }


def _is_discrete(values: np.ndarray) -> bool:
    return bool((values == values.round()).all())


def _entropy(values: np.ndarray) -> float:
    """For soft readings, the nearest-neighbour estimate of their information about themselves."""
    if _is_discrete(values):
        return float(stats.entropy(np.unique(values, return_counts=True)[1]))
    return float(special.digamma(len(values)) - special.digamma(NEIGHBOURS + 1))


def _information(a: np.ndarray, b: np.ndarray) -> float:
    """Mutual information in nats: counted if both are discrete, else from nearest neighbours."""
    from sklearn import feature_selection  # slow to import, and an audit does without it

    if _is_discrete(a) and _is_discrete(b):
        return _entropy(a) + _entropy(b) - _entropy(a * (b.max() + 1) + b)
    if _is_discrete(a):
        a, b = b, a
    estimate = feature_selection.mutual_info_regression
    if _is_discrete(b):
        estimate, b = feature_selection.mutual_info_classif, b.astype(int)
        if np.bincount(b).max() < 2:  # no row has a neighbour of its own class
            return 0.0
    return float(estimate(a[:, None], b, n_neighbors=NEIGHBOURS, random_state=0)[0])


def _normalised(a: np.ndarray, b: np.ndarray) -> float:
    scale = math.sqrt(_entropy(a) * _entropy(b))
    return _information(a, b) / scale if scale else 0.0


def _purity(inputs: Tensor, truth: Tensor) -> Tensor:
    """K x K: the AUROC for true concept j of a histogram on input i, fitted on every other row."""
    halves, rows = (slice(0, None, 2), slice(1, None, 2)), []
    for column in inputs.T:
        values, targets = column[column.isfinite()], truth[column.isfinite()]
        edges = values.quantile(torch.linspace(0, 1, BINS + 1).to(values)[1:-1])
        edges = torch.cat([edges, values.new_tensor([0.5])]).sort().values
        bins, areas = torch.bucketize(values.contiguous(), edges), []
        for fit, check in (halves, halves[::-1]):
            zeros, mean = targets.new_zeros(BINS + 1, targets.shape[1]), targets[fit].nanmean(0)
            sums = zeros.index_add(0, bins[fit], targets[fit].nan_to_num())
            counts = zeros.index_add(0, bins[fit], targets[fit].isfinite().to(zeros))
            scores = ((sums + mean.nan_to_num()) / (counts + 1))[bins[check]]
            areas.append(auroc_aupr(scores, targets[check], every_row(scores))[0, 0])
        rows.append(torch.stack(areas).nanmean(0))
    return torch.stack(rows)
