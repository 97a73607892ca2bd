"""Intervals for AUROC, AUPR, calibration error and the means over concepts.

`benchmarks/interval_coverage.py` measures how often each covers the true value.
"""

import math
from dataclasses import replace

import torch
from torch import Tensor

from conceptlever.metrics.classes import BINS, Calibration, class_auroc_aupr
from conceptlever.metrics.concepts import ConceptQuality
from conceptlever.metrics.intervals import Estimate, jackknife_masks, jackknifed


def auroc_aupr_of(logits: Tensor, labels: Tensor) -> tuple[Estimate, Estimate]:
    """`class_auroc_aupr`. Both are only as sure as the rows outside the largest class allow."""
    n = len(labels)
    rare = n - int(labels.bincount().max())
    auroc, aupr = class_auroc_aupr(logits, labels, jackknife_masks(labels))
    return jackknifed(auroc, n, decisive=rare), jackknifed(aupr, n, decisive=rare)


def calibration_error_of(curves: list[Calibration], n: int) -> Estimate:
    """The calibration error of n rows, from a curve for each of their `jackknife_masks`.

    Noise in a bin counts as error, so even a calibrated model shows some. That bias is at most the
    sum of the bins' standard errors, and the interval reaches that much further down.
    """
    estimate = jackknifed((curve.error for curve in curves), n)
    if estimate.low is None:
        return estimate
    gaps = torch.stack([_signed_gaps(curve) for curve in curves[1:]])
    errors = gaps.std(0, correction=0) * math.sqrt(len(gaps) - 1)
    return replace(estimate, low=max(0, estimate.low - float(errors.sum())))


def _signed_gaps(curve: Calibration) -> Tensor:
    """What each of the bins adds to the calibration error, with its sign."""
    bins = (curve.stated * BINS).long().clamp(max=BINS - 1)
    gaps = (curve.stated - curve.observed) * curve.count / curve.count.sum()
    return gaps.new_zeros(BINS).index_add(0, bins, gaps)


def concept_means(qualities: list[ConceptQuality], n: int) -> dict[str, Estimate]:
    """Each score's mean over concepts, from the qualities on each `jackknife_masks` of n rows."""
    whole = qualities[0]
    # One row moves a concept's AUROC by up to 1 / (its rare rows), hence the harmonic mean.
    rare = 1 / float((1 / whole.rare_rows[whole.auroc.isfinite()]).mean())
    labelled = 1 / float((1 / whole.rows[whole.rows > 0]).mean())
    decisive = {"accuracy": labelled, "auroc": rare, "aupr": rare, "brier": labelled}
    return {
        score: jackknifed((getattr(each, score).nanmean() for each in qualities), n, decisive=rows)
        for score, rows in decisive.items()
    }
