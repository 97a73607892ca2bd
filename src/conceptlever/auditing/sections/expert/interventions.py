"""The audit's first question: how much does an expert gain by intervening on concepts?"""

import math
from dataclasses import dataclass

import torch
from torch import Tensor

from conceptlever.auditing.measurements import Measurements
from conceptlever.auditing.results import ByRow, Details, Figure, Finding, Result, figure
from conceptlever.auditing.sections.expert.lever import judge_lever
from conceptlever.auditing.sections.expert.policies import (
    Policies,
    accuracy_curve,
    compare_policies,
)
from conceptlever.auditing.sections.scores import Scores, class_scores, with_concept_scores
from conceptlever.data.concept_data import any_known
from conceptlever.interventions.curves import labelled_rows
from conceptlever.interventions.simulation import SHARES, InterventionPlan, run_interventions
from conceptlever.metrics.ceiling import best_logits
from conceptlever.metrics.classes import gap_closed, intervenability
from conceptlever.metrics.evaluation import Evaluation
from conceptlever.metrics.intervals import (
    gain_in_share,
    jackknife_masks,
    jackknifed,
    mean_of,
    share_of,
)
from conceptlever.models.spilling import spilled_state
from conceptlever.models.state import State

# A warning is given if interventions close less than this share of the gap to the ceiling.
ENOUGH_OF_GAP = 0.75


@dataclass(frozen=True, kw_only=True)
class Interventions(Result):
    """All but `accuracy` and the class scores are measured on the test rows with concept labels."""

    accuracy: Figure = figure(
        "Accuracy", "share", "exact", "Test rows classified correctly, unedited."
    )
    labelled_accuracy: Figure = figure(
        "Accuracy before corrections",
        "share",
        "exact",
        "The same, on the test rows that have concept labels. Only those can be corrected, so all "
        "figures on corrections are about them, and start from this one.",
    )
    corrected_accuracy: Figure = figure(
        "Corrected accuracy",
        "share",
        "exact",
        "The accuracy on the test rows that have concept labels, with every labelled concept set "
        "to its true value by a simulated expert.",
    )
    correction_gain: Figure = figure(
        "Gain from corrections",
        "points",
        "exact",
        "The accuracy after the simulated corrections minus that before, on the same rows.",
    )
    ceiling_accuracy: Figure = figure(
        "Ceiling",
        "share",
        "estimate",
        "The accuracy of a new head, given the model's representation and all true concepts; or "
        "the model's own, with or without corrections, if that is higher.",
    )
    gap_closed: Figure = figure(
        "Gap to the ceiling closed",
        "share",
        "estimate",
        "The gain, as a share of the way from the accuracy before corrections to the ceiling.",
    )
    correction_area: Figure = figure(
        "Area under the correction curve",
        "share",
        "exact",
        "Mean accuracy from none to all of the concepts corrected, in random order.",
    )
    intervenability: Figure = figure(
        "Intervenability",
        "nats",
        "exact",
        "The mean fall in cross-entropy when a random half of the labelled concepts, rounded "
        "down, is corrected.",
    )
    correction_curve: list[Details] | None = None
    policies: Policies | None = None
    scores: Scores


def audit_interventions(measurements: Measurements) -> Interventions:
    evaluation, concepts = measurements.evaluation, measurements.model.concept_set
    accuracy, scores = share_of(evaluation.correct), class_scores(evaluation)
    labelled = any_known(evaluation.truth)
    findings = [*_accuracy_findings(evaluation), *_label_findings(evaluation.correct, labelled)]
    if not labelled.any():
        return Interventions(accuracy=accuracy, scores=scores, findings=findings)

    rows = labelled_rows(evaluation)
    curve = spilled_state(map(_intervene_at_random, rows.blocks()), len(rows.rows))
    corrected = measurements.corrected_logits[labelled]
    before, after = rows.correct, corrected.argmax(1) == rows.labels
    right = torch.cat([curve["right"], after[:, None]], dim=1)
    area = torch.trapezoid(right.float(), torch.tensor(SHARES, device=right.device))
    label_counts = rows.map_blocks(lambda block: concepts.known(block.truth).sum(1))
    lever, checks = judge_lever(measurements, before, after, label_counts / len(concepts))
    ceiling, closed, ceiling_findings = None, None, list[Finding]()
    if (fitted := measurements.ceiling_logits) is not None:
        ceiling, closed, ceiling_findings = _compare_with_ceiling(rows, corrected, fitted[labelled])
    policies, worth = compare_policies(rows, right.T)
    return Interventions(
        accuracy=accuracy,
        labelled_accuracy=share_of(before),
        corrected_accuracy=share_of(after),
        correction_gain=gain_in_share(before, after),
        ceiling_accuracy=ceiling,
        gap_closed=closed,
        correction_area=mean_of(area, bounds=(0, 1)),
        # Half of a single concept rounds down to no intervention at all.
        intervenability=mean_of(curve["loss_fall"]) if label_counts.max() > 1 else None,
        correction_curve=accuracy_curve(right.T),
        policies=policies,
        scores=with_concept_scores(scores, rows, corrected, worth),
        findings=[*findings, lever, *ceiling_findings],
        checks=checks,
        by_row={
            "labelled_accuracy": ByRow(rows.rows, before),
            "corrected_accuracy": ByRow(rows.rows, after),
        },
    )


def _intervene_at_random(block: Evaluation) -> State:
    """Intervene on growing shares of the concepts, in random order.

    For each row this gives whether it is right at each share but the last, which is all concepts,
    and the fall of its loss with half of them set.
    """
    curve = run_interventions(
        block.model, block.state, block.truth, block.labels, InterventionPlan(shares=SHARES[:-1])
    )
    return {
        "right": (curve.argmax(2) == block.labels).T,
        "loss_fall": intervenability(block.logits, curve[SHARES.index(0.5)], block.labels),
    }


def _compare_with_ceiling(
    rows: Evaluation, corrected: Tensor, fitted: Tensor
) -> tuple[Figure, Figure, list[Finding]]:
    """The ceiling's accuracy, the share of the gap to it that is closed, and any finding.

    Args:
        corrected: The model's logits with all true concepts; `fitted`, those of the new head.
    """
    best = best_logits(rows.labels, fitted, corrected, rows.logits)
    before, (after, top) = rows.correct, (z.argmax(1) == rows.labels for z in (corrected, best))
    ceiling, findings = share_of(top), []
    if best is not fitted:
        text = (
            "A new head that is given the true concepts reaches only "
            f"{share_of(fitted.argmax(1) == rows.labels).value:.1%}, so the ceiling shown is the "
            f"model's own {ceiling.value:.1%}. More may be possible."
        )
        findings.append(Finding("ceiling-too-low", "note", text))
    # Unless the ceiling is significantly above the accuracy, a share of the gap would be noise.
    if (gain_in_share(before, top).low or 0) <= 0:
        return ceiling, None, findings
    shares = (gap_closed(before[at], after[at], top[at]) for at in jackknife_masks(top))
    closed = jackknifed(shares, len(top), (-math.inf, 1))
    if (gain_in_share(after, top).low or 0) <= 0 or not 0 <= (closed.value or 0) < ENOUGH_OF_GAP:
        return ceiling, closed, findings
    text = (
        f"Corrections close {closed.value:.0%} of the gap to the ceiling: a head that is given "
        f"the true concepts reaches {ceiling.value:.1%}."
    )
    advice = "Tune the model, so that corrections count for more."
    if rows.model.erased:
        advice = "That head also uses the erased concepts, so some of the gap is to be expected."
    return ceiling, closed, [Finding("below-ceiling", "warning", text, advice)]


def _accuracy_findings(evaluation: Evaluation) -> list[Finding]:
    accuracy = share_of(evaluation.correct)
    commonest = int(evaluation.labels.bincount().max()) / len(evaluation.labels)
    if commonest == 1 or (accuracy.low or 0) > commonest:
        return []
    text = (
        f"Accuracy is {accuracy.value:.1%}, not clearly better than always giving the commonest "
        f"class ({commonest:.1%})."
    )
    advice = "For an attached network, check the order of its classes and its normalisation."
    return [Finding("no-better-than-guessing", "serious", text, advice)]


def _label_findings(right: Tensor, labelled: Tensor) -> list[Finding]:
    if labelled.all():
        return []
    advice = "Label the concepts of the test rows."
    if not labelled.any():
        text = f"None of the {len(right):,} test rows has a concept label to correct it with."
        return [Finding("unlabelled-rows", "warning", text, advice)]
    text = (
        f"Only {int(labelled.sum()):,} of the {len(right):,} test rows have concept labels, and "
        "all figures on corrections are about those. Before corrections, accuracy is "
        f"{share_of(right[labelled]).value:.1%} on them and {share_of(right).value:.1%} on all."
    )
    return [Finding("unlabelled-rows", "note", text, advice)]
