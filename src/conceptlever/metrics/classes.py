"""Scores of predicted probabilities: Brier score, AUROC, AUPR, calibration and intervenability.

Many functions take `masks` (G x N), and give a score for each of these G subsets of the rows. That
makes a jackknife interval cheap: see `jackknife_masks`. For all rows alone, pass `every_row`.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import reduce

import torch
import torch.nn.functional as F
from torch import Tensor

from conceptlever.core.concepts import ConceptSet
from conceptlever.runtime.blocks import BLOCK_ROWS, rows_per_block

BINS = 10
# Scoring a block of a table takes about this many times its memory.
COPIES = 32


def brier(probabilities: Tensor, labels: Tensor) -> Tensor:
    """Each row's squared error, summed over classes; with two classes, that of the second alone."""
    own = labels[:, None]
    errors = probabilities.scatter(1, own, probabilities.gather(1, own) - 1).square()
    return errors[:, 1] if probabilities.shape[1] == 2 else errors.sum(1)


def intervenability(before: Tensor, after: Tensor, labels: Tensor) -> Tensor:
    """Each row's cross-entropy before an intervention, minus that after (Laguna et al., 2024)."""
    loss_before, loss_after = (
        F.cross_entropy(x, labels, reduction="none") for x in (before, after)
    )
    return loss_before - loss_after


def auroc_aupr(scores: Tensor, truth: Tensor, masks: Tensor) -> Tensor:
    """AUROC and average precision (2 x G x M) of M columns of scores, for each of G masks.

    A column whose labels are all alike gives NaN.

    Args:
        truth: N x M. NaN leaves an entry out, and a soft label is rounded to 0 or 1.
    """
    width = rows_per_block(len(scores), COPIES)
    blocks = zip(scores.split(width, 1), truth.split(width, 1), strict=True)
    return torch.cat([_block_auroc_aupr(*block, masks) for block in blocks], dim=2)


def _block_auroc_aupr(scores: Tensor, truth: Tensor, masks: Tensor) -> Tensor:
    ordered, order = scores.T.contiguous().sort(1)
    truth = truth.T.gather(1, order)
    is_yes, is_no = truth >= 0.5, truth < 0.5
    # Tied scores share a threshold.
    first = torch.searchsorted(ordered, ordered)
    past = torch.searchsorted(ordered, ordered, right=True)

    def within(kept: Tensor) -> Tensor:
        yes, no = (is_yes & kept).double(), (is_no & kept).double()
        yes_below, no_below = (F.pad(part.cumsum(1), (1, 0)) for part in (yes, no))
        positives, negatives = yes_below[:, -1:], no_below[:, -1:]
        # AUROC = P(a positive scores above a negative) + P(a tie) / 2.
        beaten = no_below.gather(1, first)
        auroc = (yes * (beaten + no_below.gather(1, past))).sum(1) / 2
        auroc = auroc / (positives * negatives)[:, 0]
        hits = positives - yes_below.gather(1, first)
        precision = hits / (hits + negatives - beaten).clamp(min=1)
        aupr = (yes * precision).sum(1) / positives[:, 0]
        return torch.stack([auroc, aupr.where(auroc >= 0, torch.nan)])

    return torch.stack([within(mask[order]) for mask in masks], dim=1)


def class_auroc_aupr(logits: Tensor, labels: Tensor, masks: Tensor) -> Tensor:
    """AUROC and AUPR (2 x G) of each class against the rest, weighted by frequency.

    With two classes, they are those of the second alone.
    """
    if logits.shape[1] == 2:  # probabilities near 1 would round to ties, so rank by the log-odds
        return auroc_aupr(logits.diff(dim=1), labels[:, None], masks)[..., 0]
    top = logits.amax(1, keepdim=True)
    blocks = logits.split(BLOCK_ROWS)
    top_log = torch.cat([b.log_softmax(1, torch.float64).amax(1, keepdim=True) for b in blocks])

    def of_classes(at: Tensor) -> Tensor:
        """Ranks by log-probability, without holding that for all classes at once."""
        return auroc_aupr(logits[:, at].double() - top + top_log, labels[:, None] == at, masks)

    classes = torch.arange(logits.shape[1], device=labels.device)
    width = rows_per_block(len(logits), COPIES)
    by_class = torch.cat([of_classes(at) for at in classes.split(width)], dim=2)
    counts = torch.stack([labels[mask].bincount(minlength=len(classes)) for mask in masks])
    weights = counts * (by_class[0] >= 0)
    return (by_class * weights).nansum(2) / weights.sum(1)


def every_row(like: Tensor) -> Tensor:
    """The `masks` (1 x N) that select all N rows of `like`."""
    return like.new_ones(1, len(like), dtype=torch.bool)


def masked_sums(values: Callable[..., Tensor], masks: Tensor, *tables: Tensor) -> Tensor:
    """`masks @ values(*tables)`, G x M, computed a block of rows at a time."""
    size = rows_per_block(tables[0].shape[1], COPIES)
    blocks = zip(masks.split(size, 1), *(table.split(size) for table in tables), strict=True)
    return reduce(torch.add, (mask.double() @ values(*rows).double() for mask, *rows in blocks))


def gap_closed(before: Tensor, after: Tensor, ceiling: Tensor) -> float:
    """(after - before) / (ceiling - before) in accuracy. Each says which rows are right."""
    gap = int(ceiling.sum() - before.sum())
    return int(after.sum() - before.sum()) / gap if gap > 0 else math.nan


def per_concept(concepts: ConceptSet, by_column: Tensor) -> Tensor:
    """Average scores of columns (G x K) within each concept (G x Q), leaving NaN out."""
    owner = concepts.layout(by_column.device).column_concept
    zeros = by_column.new_zeros(len(by_column), len(concepts))
    counted = (~by_column.isnan()).to(by_column.dtype)
    return zeros.index_add(1, owner, by_column.nan_to_num()) / zeros.index_add(1, owner, counted)


@dataclass(frozen=True)
class Calibration:
    """A reliability diagram: each non-empty bin's mean probability, true frequency and size."""

    stated: Tensor
    observed: Tensor
    count: Tensor

    @classmethod
    def of(cls, stated: Tensor, happened: Tensor, masks: Tensor) -> list["Calibration"]:
        """One for each mask of rows, over all entries (N x M) where `happened` is not NaN."""
        totals = masked_sums(_binned, masks, stated, happened).cpu().view(-1, 3, BINS)
        filled = (sums[:, sums[2] > 0] for sums in totals)
        return [cls(said / count, seen / count, count.long()) for said, seen, count in filled]

    @classmethod
    def of_classes(cls, logits: Tensor, labels: Tensor, masks: Tensor) -> list["Calibration"]:
        """For the second class's probability if there are two, else for the top class's."""
        if logits.shape[1] == 2:
            return cls.of(logits.softmax(1)[:, 1:], labels[:, None], masks)
        stated = torch.cat([block.softmax(1).amax(1) for block in logits.split(BLOCK_ROWS)])
        return cls.of(stated[:, None], (logits.argmax(1) == labels)[:, None], masks)

    @property
    def error(self) -> float:
        """The expected calibration error (ECE)."""
        return float(((self.stated - self.observed).abs() * self.count).sum() / self.count.sum())


def _binned(stated: Tensor, happened: Tensor) -> Tensor:
    """For each row and bin, the sum of `stated`, of `happened`, and the count (N x 3·BINS)."""
    bins, known = (stated * BINS).long().clamp(max=BINS - 1), ~happened.isnan()
    zeros = stated.new_zeros(len(stated), BINS, dtype=torch.float64)
    parts = (part.double().where(known, 0) for part in (stated, happened, known))
    return torch.cat([zeros.scatter_add(1, bins, part) for part in parts], dim=1)
