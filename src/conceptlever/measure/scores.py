"""Scores of predicted probabilities, for classes and for concepts."""

import math
from dataclasses import dataclass

import torch
import torch.nn.functional as F
from torch import Tensor

from conceptlever.concepts import ConceptSet

BINS = 10


def brier(probabilities: Tensor, labels: Tensor) -> Tensor:
    """Each row's squared error, summed over classes; with two classes, that of the second alone."""
    errors = (probabilities - F.one_hot(labels, probabilities.shape[1])).square()
    return errors[:, 1] if probabilities.shape[1] == 2 else errors.sum(1)


def intervenability(before: Tensor, after: Tensor, labels: Tensor) -> Tensor:
    """Each row's fall in cross-entropy from one set of logits to another (Laguna et al., 2024)."""
    loss_before, loss_after = (
        F.cross_entropy(x, labels, reduction="none") for x in (before, after)
    )
    return loss_before - loss_after


class Ranking:
    """M columns of scores for yes/no questions, sorted once, and then scored on any rows.

    Args:
        truth: N x M; NaN leaves an entry out, and a soft label counts as the nearer answer.
    """

    def __init__(self, scores: Tensor, truth: Tensor) -> None:
        ordered, self.order = scores.T.contiguous().sort(1)
        truth = truth.T.gather(1, self.order)
        self.yes, self.no = truth >= 0.5, truth < 0.5
        # Tied scores share a threshold.
        self.first = torch.searchsorted(ordered, ordered)
        self.past = torch.searchsorted(ordered, ordered, right=True)

    def areas(self, rows: Tensor | None = None) -> tuple[Tensor, Tensor]:
        """Each column's AUROC and average precision, on a mask of rows. NaN for a constant one."""
        kept = True if rows is None else rows[self.order]
        yes, no = (self.yes & kept).double(), (self.no & kept).double()
        yes_below, no_below = (F.pad(part.cumsum(1), (1, 0)) for part in (yes, no))
        positives, negatives = yes_below[:, -1:], no_below[:, -1:]
        beaten = no_below.gather(1, self.first)
        auroc = (yes * (beaten + no_below.gather(1, self.past))).sum(1) / 2
        auroc = auroc / (positives * negatives)[:, 0]
        hits = positives - yes_below.gather(1, self.first)
        precision = hits / (hits + negatives - beaten).clamp(min=1)
        return auroc, ((yes * precision).sum(1) / positives[:, 0]).where(auroc >= 0, torch.nan)


class ClassRanking(Ranking):
    """One class against the rest, weighted by frequency; of two classes, the second alone."""

    def __init__(self, logits: Tensor, labels: Tensor) -> None:
        self.truth = F.one_hot(labels, logits.shape[1])[:, int(logits.shape[1] == 2) :]
        # Two logits are ranked by their difference, which does not round to a tie as 1 does.
        scores = logits.double().log_softmax(1) if logits.shape[1] > 2 else logits.diff(dim=1)
        super().__init__(scores, self.truth)

    def means(self, rows: Tensor | None = None) -> list[float]:
        """AUROC and average precision."""
        areas = self.areas(rows)
        weights = (self.truth if rows is None else self.truth[rows]).sum(0) * (areas[0] >= 0)
        return [float((area * weights).nansum() / weights.sum()) for area in areas]


def gap_closed(before: Tensor, after: Tensor, ceiling: Tensor) -> float:
    """For three masks of rows that are right: the share of the way to the ceiling that was gone."""
    gap = int(ceiling.sum() - before.sum())
    return int(after.sum() - before.sum()) / gap if gap > 0 else math.nan


def per_concept(concepts: ConceptSet, by_column: Tensor) -> Tensor:
    """Average scores of columns (K) within each concept (Q), leaving NaN out."""
    owner = concepts.layout(by_column.device).column_concept
    zeros, counted = by_column.new_zeros(len(concepts)), (~by_column.isnan()).to(by_column.dtype)
    return zeros.index_add(0, owner, by_column.nan_to_num()) / zeros.index_add(0, owner, counted)


@dataclass(frozen=True)
class Calibration:
    """For each bin that is not empty: the mean probability, how often it came true, and n."""

    stated: Tensor
    observed: Tensor
    count: Tensor

    @classmethod
    def of(cls, stated: Tensor, happened: Tensor) -> "Calibration":
        bins = (stated * BINS).long().clamp(max=BINS - 1).cpu()
        count = bins.bincount()
        means = (bins.bincount(v.double().cpu()) / count for v in (stated, happened))
        return cls(*(values[count > 0] for values in (*means, count)))

    @classmethod
    def of_classes(cls, logits: Tensor, labels: Tensor) -> "Calibration":
        """Of the second class's probability where there are two, else of the likeliest class's."""
        probabilities = logits.softmax(1)
        if logits.shape[1] == 2:
            return cls.of(probabilities[:, 1], labels)
        return cls.of(probabilities.amax(1), logits.argmax(1) == labels)

    @property
    def error(self) -> float:
        """The expected calibration error."""
        return float(((self.stated - self.observed).abs() * self.count).sum() / self.count.sum())
