import math

import numpy as np
import pytest
import torch
from scipy import stats
from sklearn import metrics
from sklearn.calibration import calibration_curve

from conceptlever.auditing.sections.scores import _quality_findings
from conceptlever.core.concepts import ConceptSet
from conceptlever.metrics.classes import (
    Calibration,
    auroc_aupr,
    brier,
    class_auroc_aupr,
    every_row,
    gap_closed,
    intervenability,
)
from conceptlever.metrics.concepts import concept_qualities, concept_quality
from conceptlever.metrics.intervals import jackknife_masks, jackknifed


@pytest.fixture(autouse=True)
def _seeded_and_in_small_blocks(monkeypatch):
    torch.manual_seed(0)
    monkeypatch.setattr("conceptlever.runtime.blocks.BLOCK_FLOATS", 700 * 32)


def test_areas_equal_scikit_learns_with_ties_blanks_and_a_mask():
    truth = (torch.rand(300, 5) < 0.3).float()
    scores = (truth + 2 * torch.randn(300, 5)).round()
    truth[torch.rand(300, 5) < 0.2] = torch.nan
    truth[:, 4] = 1
    rows = torch.rand(300) < 0.7
    auroc, aupr = auroc_aupr(scores, truth, torch.stack([~rows, rows]))[:, 1]
    for k in range(4):
        kept = rows & ~truth[:, k].isnan()
        assert auroc[k] == pytest.approx(metrics.roc_auc_score(truth[kept, k], scores[kept, k]))
        expected = metrics.average_precision_score(truth[kept, k], scores[kept, k])
        assert aupr[k] == pytest.approx(expected)
    assert auroc[4].isnan()
    assert aupr[4].isnan()


@pytest.mark.parametrize("classes", [2, 4])
def test_class_scores_equal_scikit_learns(classes):
    labels = (torch.rand(400) ** 2 * classes).long()
    logits = torch.randn(400, classes).double() + torch.eye(classes)[labels]
    chances = logits.softmax(1)
    scores = chances[:, 1] if classes == 2 else chances
    auroc, aupr = class_auroc_aupr(logits, labels, every_row(labels))[:, 0]
    options = {"average": "weighted"}
    assert auroc == pytest.approx(
        metrics.roc_auc_score(labels, scores, multi_class="ovr", **options)
    )
    assert aupr == pytest.approx(metrics.average_precision_score(labels, scores, **options))
    assert brier(chances, labels).mean() == pytest.approx(metrics.brier_score_loss(labels, scores))
    fall = math.log(classes) - metrics.log_loss(labels, chances)
    assert intervenability(0 * logits, logits, labels).mean() == pytest.approx(fall)


def test_calibration_equals_scikit_learns_and_sees_overconfidence():
    stated = torch.rand(20_000)
    happened = torch.rand(20_000) < stated
    table = stated.view(-1, 4), happened.view(-1, 4), every_row(stated[::4])
    (curve,) = Calibration.of(*table)
    observed, mean = calibration_curve(happened, stated, n_bins=10)
    np.testing.assert_allclose([curve.observed, curve.stated], [observed, mean], rtol=1e-5)
    assert curve.error < 0.02
    assert Calibration.of(table[0].round(), *table[1:])[0].error == pytest.approx(0.25, abs=0.01)


def test_the_share_of_the_gap():
    before, after, top = (torch.arange(10) < n for n in (4, 7, 8))
    assert gap_closed(before, after, top) == 0.75
    assert math.isnan(gap_closed(before, after, before))


def test_the_jackknife_of_a_mean_is_students_interval():
    values = torch.rand(12)
    estimate = jackknifed(
        (values[rows].mean() for rows in jackknife_masks(values)), 12, (-math.inf, math.inf)
    )
    expected = stats.ttest_1samp(values.numpy(), 0).confidence_interval()
    assert (estimate.low, estimate.high) == pytest.approx((expected.low, expected.high), rel=1e-4)
    assert jackknifed([1.0] * 13, 12).low is None


def test_concept_quality_flags_noise_and_survives_a_constant():
    concepts = ConceptSet.from_columns(["clear", "noise", "constant", "rare", "c=a", "c=b", "c=c"])
    flags = (torch.rand(500, 4) < torch.tensor([0.5, 0.5, 0, 0.04])).float()
    truth = torch.cat([flags, torch.eye(3)[torch.randint(3, (500,))]], dim=1)
    readings = truth.clone()
    readings[:, 1], readings[:, 3] = torch.rand(500), 0.4 * truth[:, 3]
    quality = concept_quality(concepts, readings, truth)
    assert quality.unreadable.tolist() == [False, True, False, False, False]
    assert quality.auroc.isnan().tolist() == [False, False, True, False, False]
    assert quality.accuracy[3] == pytest.approx(1 - truth[:, 3].mean())
    assert quality.balanced_accuracy[[0, 2, 3, 4]].tolist() == [1, 1, 0.5, 1]


def test_the_finding_counts_the_concepts_that_the_table_marks():
    names = ["clear", "reversed", "rare and reversed", "constant"]
    truth = (torch.arange(100)[:, None] < torch.tensor([50, 5, 4, 0])).float()
    readings = torch.cat([truth[:, :1], 1 - truth[:, 1:]], dim=1)
    quality = concept_quality(ConceptSet.from_columns(names), readings, truth)
    assert quality.verdicts == ["read", "unreadable", "too rare", "constant"]
    unreadable, rare, _ = _quality_findings(names, quality)
    assert "read 1 of the 4 concepts" in unreadable.text
    assert rare.text.endswith(": 'rare and reversed'.")


def test_a_mask_gives_the_scores_of_its_rows_alone():
    concepts = ConceptSet.from_columns(["a", "b", "c=x", "c=y", "c=z"])
    truth = concepts.rounded(torch.rand(400, 5))
    truth = concepts.reveal(truth, torch.rand(400, 3) < 0.8)
    readings, masks = concepts.activate(torch.randn(400, 5)), jackknife_masks(truth)
    part, whole = (readings[masks[3]], truth[masks[3]]), every_row(truth[masks[3]])
    quality = concept_qualities(concepts, readings, truth, masks)[3]
    torch.testing.assert_close(vars(quality), vars(concept_quality(concepts, *part)))
    assert quality.brier[0] == pytest.approx((part[0] - part[1])[:, 0].square().nanmean())
    curve = Calibration.of(readings, truth, masks)[3]
    torch.testing.assert_close(vars(curve), vars(Calibration.of(*part, whole)[0]))
    assert curve.count.sum() == part[1].isfinite().sum()
