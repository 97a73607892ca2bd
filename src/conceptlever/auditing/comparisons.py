"""Differences between the models of an audit, paired row by row.

Two models are right and wrong on largely the same rows. A paired interval is therefore far
narrower than their own two intervals suggest.
"""

import math
from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from conceptlever.auditing.results import ByRow, Details, QualifiedEstimate
from conceptlever.data.concept_data import ConceptData
from conceptlever.metrics.intervals import Estimate, gain_in_share
from conceptlever.metrics.recall import gain_in_balanced_accuracy, gain_in_worst_recall

# The bootstrap of a difference of medians: its resamples, and the fewest rows that it needs.
RESAMPLES, FEWEST_ROWS = 400, 20
# The most newly wrong rows that a report names.
LISTED_ROWS = 1000


@dataclass(frozen=True)
class Audited:
    """What is kept of a model's audit, in order to compare it with another.

    Attributes:
        data: As the model reads it.
        predicted: The predicted class of each test row.
    """

    data: ConceptData
    figures: Mapping[str, QualifiedEstimate]
    by_row: Mapping[str, ByRow]
    predicted: ByRow


def differences(model: Audited, other: Audited) -> dict[str, QualifiedEstimate]:
    """`model` minus `other`, for every figure that both have in the same unit.

    Where each row's value is known, the difference is over the rows that both share, and has an
    interval. For the other figures it has none.
    """
    paired = {
        key: _paired(*_on_shared_rows(other.by_row[key], by_row)[1:])
        for key, by_row in model.by_row.items()
        if key in other.by_row
    }
    rows, before, after = _on_shared_rows(other.by_row["accuracy"], model.by_row["accuracy"])
    if len(rows):
        labels = model.data.labels[rows]
        paired["balanced_accuracy"] = gain_in_balanced_accuracy(before, after, labels)
        paired["worst_class_recall"] = gain_in_worst_recall(before, after, labels)
    found = {}
    for key, new in model.figures.items():
        old = other.figures[key]
        if new.value is None or old.value is None or new.unit != old.unit:
            continue
        estimate = paired.get(key, Estimate(new.value - old.value, n=min(new.n, old.n)))
        found[key] = QualifiedEstimate(
            **vars(estimate),
            unit="points" if new.unit == "share" else new.unit,
            bound="exact" if new.bound == old.bound == "exact" else "estimate",
            distrusted=new.distrusted or old.distrusted,
        )
    return found


def changed_rows(model: Audited, baseline: Audited) -> Details:
    """The rows that only the baseline gets right, and the number that only the model does."""
    rows, before, after = _on_shared_rows(baseline.by_row["accuracy"], model.by_row["accuracy"])
    predicted, data = _on_shared_rows(baseline.predicted, model.predicted)[2], model.data
    lost = before & ~after
    named = zip(rows[lost][:LISTED_ROWS].tolist(), predicted[lost].tolist(), strict=False)
    return {
        "newly_wrong_count": int(lost.sum()),
        "newly_right_count": int((after & ~before).sum()),
        "newly_wrong": [
            {
                "row": row,
                "name": data.inputs.name(row),
                "class": data.classes[int(data.labels[row])],
                "predicted": data.classes[wrong],
            }
            for row, wrong in named
        ],
    }


def _on_shared_rows(first: ByRow, second: ByRow) -> tuple[Tensor, Tensor, Tensor]:
    """The rows that both have, and each one's values on them."""
    rows, in_first, in_second = np.intersect1d(
        first.rows.cpu().numpy(), second.rows.cpu().numpy(), return_indices=True
    )
    return torch.from_numpy(rows), first.values.cpu()[in_first], second.values.cpu()[in_second]


def _paired(before: Tensor, after: Tensor) -> Estimate:
    if before.dtype == torch.bool:
        return gain_in_share(before, after)
    return _gain_in_median(before.double().numpy(), after.double().numpy())


def _gain_in_median(before: np.ndarray, after: np.ndarray) -> Estimate:
    """With a percentile bootstrap over the rows. Infinite values stand for "never flipped"."""
    if not (n := len(before)):
        return Estimate(None)
    value = float(np.median(after)) - float(np.median(before))
    if not math.isfinite(value):
        return Estimate(None, n=n)
    at = np.random.default_rng(0).integers(n, size=(RESAMPLES, n))
    with np.errstate(invalid="ignore"):
        gains = np.median(after[at], axis=1) - np.median(before[at], axis=1)
    if n < FEWEST_ROWS or not np.isfinite(gains).all():
        return Estimate(value, n=n)
    low, high = np.quantile(gains, [0.025, 0.975])
    return Estimate(value, min(value, float(low)), max(value, float(high)), n)
