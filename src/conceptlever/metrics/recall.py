"""Each class's recall, their mean (balanced accuracy) and their minimum, with 95% intervals.

Classes without rows are left out.
"""

import numpy as np
from scipy import stats
from torch import Tensor

from conceptlever.metrics.intervals import Estimate, Z, gain_in_share, share_of


def by_class(hits: Tensor, labels: Tensor) -> dict[int, Tensor]:
    """`hits`, split by the class of each row."""
    classes, counts = labels.cpu().unique(return_counts=True)
    parts = hits.cpu()[labels.cpu().argsort(stable=True)].split(counts.tolist())
    return dict(zip(classes.tolist(), parts, strict=True))


def balanced_accuracy(right: Tensor, labels: Tensor) -> Estimate:
    """The mean recall, with Clopper-Pearson limits at its effective number of rows.

    That is Kish's number for the rows' weights, or less if the recalls' own variance says so.
    """
    hits, rows = _counts(right, labels)
    recalls = hits / rows
    mean, effective = float(recalls.mean()), len(rows) ** 2 / (1 / rows).sum()
    if variance := (recalls * (1 - recalls) / (rows - 1).clip(1)).sum() / len(rows) ** 2:
        effective = min(effective, mean * (1 - mean) / variance)
    low, high = _limits(np.array(mean * effective), np.array(effective), 0.025)
    return Estimate(mean, float(low), float(high), len(right))


def worst_recall(right: Tensor, labels: Tensor) -> Estimate:
    """The least recall, with Clopper-Pearson limits.

    The lower limit need hold only for the class that is truly worst. The upper must hold for
    whichever class looks worst, so its error rate is shared out among the classes.
    """
    hits, rows = _counts(right, labels)
    low, high = _limits(hits, rows, 0.025 / len(rows))
    return Estimate(float((hits / rows).min()), float(low.min()), float(high.min()), len(right))


def gain_in_balanced_accuracy(before: Tensor, after: Tensor, labels: Tensor) -> Estimate:
    """The paired difference. As in `gain_in_share`, imagined changed rows widen the interval."""
    won, rows = _counts(after & ~before, labels)
    lost, _ = _counts(before & ~after, labels)
    changed = won + lost - (won - lost) ** 2 / (rows + 2)
    changed[rows.argmin()] += 2  # in the smallest class, an unseen change would count most
    gain, error = float(((won - lost) / rows).mean()), np.sqrt((changed / rows**2).sum())
    half_width = float(Z * error / len(rows))
    return Estimate(gain, max(-1, gain - half_width), min(1, gain + half_width), len(labels))


def gain_in_worst_recall(before: Tensor, after: Tensor, labels: Tensor) -> Estimate:
    """The paired difference of the two least recalls, which may be those of different classes.

    It is at least the gain of the class that is worst after, and at most the gain of the class
    that is worst before. Each limit allows for every class that may truly be the worst.
    """
    old, new = by_class(before, labels), by_class(after, labels)
    gains = {c: gain_in_share(old[c], new[c]) for c in old}
    least = [min(float(hits.double().mean()) for hits in side.values()) for side in (old, new)]
    return Estimate(
        least[1] - least[0],
        min(gains[c].low or 0 for c in _possibly_worst(new)),
        max(gains[c].high or 0 for c in _possibly_worst(old)),
        len(labels),
    )


def _possibly_worst(hits: dict[int, Tensor]) -> list[int]:
    recalls = {c: share_of(part) for c, part in hits.items()}
    at_most = min(recall.high or 0 for recall in recalls.values())
    return [c for c, recall in recalls.items() if (recall.low or 0) <= at_most]


def _limits(hits: np.ndarray, rows: np.ndarray, above: float) -> tuple[np.ndarray, np.ndarray]:
    """Clopper-Pearson limits. The lower errs in 2.5% of cases, and the upper in a share `above`."""
    low = stats.beta.ppf(0.025, hits, rows - hits + 1)
    high = stats.beta.ppf(1 - above, hits + 1, rows - hits)
    return np.where(hits > 0, low, 0), np.where(hits < rows, high, 1)


def _counts(hits: Tensor, labels: Tensor) -> tuple[np.ndarray, np.ndarray]:
    """For each class, its number of hits and of rows."""
    parts = by_class(hits, labels).values()
    return np.array([int(part.sum()) for part in parts]), np.array([len(part) for part in parts])
