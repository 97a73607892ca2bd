"""The audit's first question: how much does an expert gain by intervening on concepts?"""

import math
from dataclasses import dataclass

import torch
from torch import Tensor

from conceptlever.auditing.measurements import Measurements
from conceptlever.auditing.results import Check, Details, Figure, Finding, Result, figure
from conceptlever.auditing.sections.policies import Policies, accuracy_curve, compare_policies
from conceptlever.auditing.sections.scores import Scores, class_scores, with_concept_scores
from conceptlever.interventions.simulation import SHARES, InterventionPlan, run_interventions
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
    """Without concept labels on the test rows, only `accuracy` and the class scores are given."""

    accuracy: Figure = figure(
        "Accuracy", "share", "exact", "Test rows classified correctly, unedited."
    )
    corrected_accuracy: Figure = figure(
        "Corrected accuracy",
        "share",
        "exact",
        "The same, with every labelled concept set to its true value.",
    )
    correction_gain: Figure = figure(
        "Gain from corrections", "points", "exact", "The difference of the two, row by row."
    )
    ceiling_accuracy: Figure = figure(
        "Ceiling",
        "share",
        "estimate",
        "The accuracy of a new head, given the model's representation and all true concepts.",
    )
    gap_closed: Figure = figure(
        "Gap to the ceiling closed",
        "share",
        "estimate",
        "The gain, as a share of the way from accuracy to ceiling. It can pass 100%.",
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
    before, scores = evaluation.correct, class_scores(evaluation)
    label_counts = evaluation.map_blocks(lambda block: concepts.known(block.truth).sum(1))
    labelled = label_counts > 0
    findings = [*_accuracy_findings(evaluation), *_label_findings(labelled)]
    if not labelled.any():
        return Interventions(accuracy=share_of(before), scores=scores, findings=findings)

    curve = spilled_state(map(_intervene_at_random, evaluation.blocks()), len(before))
    right, after = curve["right"], curve["right"][:, -1]
    area = torch.trapezoid(right.float(), torch.tensor(SHARES, device=right.device))
    lever, checks = _judge_lever(before, after, label_counts / len(concepts))
    ceiling, closed, ceiling_findings = _compare_with_ceiling(measurements, after)
    policies, worth = compare_policies(evaluation, right.T)
    return Interventions(
        accuracy=share_of(before),
        corrected_accuracy=share_of(after),
        correction_gain=gain_in_share(before, after),
        ceiling_accuracy=ceiling,
        gap_closed=closed,
        correction_area=mean_of(area, bounds=(0, 1)),
        # Half of a single concept rounds down to no intervention at all.
        intervenability=mean_of(curve["loss_fall"]) if label_counts.max() > 1 else None,
        correction_curve=accuracy_curve(right.T),
        policies=policies,
        scores=with_concept_scores(scores, evaluation, labelled, curve["logits"], worth),
        findings=[*findings, lever, *ceiling_findings],
        checks=checks,
    )


def _intervene_at_random(block: Evaluation) -> State:
    """Intervene on growing shares of the concepts, in random order.

    For each row this gives whether it is right at each share (N x S), the fall of its loss with
    half of the concepts set, and its logits with all of them set.
    """
    curve = run_interventions(
        block.model, block.state, block.truth, block.labels, InterventionPlan()
    )
    return {
        "right": (curve.argmax(2) == block.labels).T,
        "loss_fall": intervenability(block.logits, curve[SHARES.index(0.5)], block.labels),
        "logits": curve[-1],
    }


def _compare_with_ceiling(
    measurements: Measurements, after: Tensor
) -> tuple[Figure, Figure, list[Finding]]:
    """The ceiling's accuracy, the share of the gap to it that is closed, and any warning."""
    if (logits := measurements.ceiling_logits) is None:
        return None, None, []
    evaluation = measurements.evaluation
    before, top = evaluation.correct, logits.argmax(1) == evaluation.labels
    ceiling = share_of(top)
    # Unless the ceiling is significantly above the accuracy, a share of the gap would be noise.
    if (gain_in_share(before, top).low or 0) <= 0:
        return ceiling, None, []
    shares = (gap_closed(before[rows], after[rows], top[rows]) for rows in jackknife_masks(top))
    closed = jackknifed(shares, len(top), (-math.inf, math.inf))
    if (gain_in_share(after, top).low or 0) <= 0 or not 0 <= (closed.value or 0) < ENOUGH_OF_GAP:
        return ceiling, closed, []
    text = (
        f"Corrections close {closed.value:.0%} of the gap to the ceiling: a head that is given "
        f"the true concepts reaches {ceiling.value:.1%}."
    )
    advice = "Tune the model, so that corrections count for more."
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


def _label_findings(labelled: Tensor) -> list[Finding]:
    if labelled.all():
        return []
    text = (
        f"{int((~labelled).sum())} of {len(labelled)} test rows have no concept label, so "
        "they cannot be corrected here, and the gain from corrections is understated."
    )
    advice = "Label the concepts of the test rows."
    return [Finding("unlabelled-rows", "note" if labelled.any() else "warning", text, advice)]


def _judge_lever(before: Tensor, after: Tensor, known: Tensor) -> tuple[Finding, list[Check]]:
    """Do interventions help, harm or do nothing? There is no check if the rows cannot tell.

    Args:
        before: Whether each row is right without interventions; `after`, with all of them.
        known: The share of each row's concepts that have a label. Rows with none are left out.
    """
    before, after, known = (part[known > 0] for part in (before, after, known))
    gain = gain_in_share(before, after)
    errors, mended = int((~before).sum()), int((after & ~before).sum())
    broken = int((before & ~after).sum())
    evidence = (
        f"with all labelled concepts corrected, accuracy on {len(before)} rows goes from "
        f"{before.float().mean():.1%} to {after.float().mean():.1%} ({mended} of {errors} errors "
        f"mended, {broken} new ones)."
    )
    advice = "Do not let experts rely on it. Check the concept labels, and tune the model."
    if (gain.low or 0) > 0:
        text = f"The lever works: {evidence}"
        checks = [Check("lever-dead", True, text), Check("lever-reversed", True, text)]
        return Finding("lever-works", "note", text), checks
    if (gain.high or 0) < 0:
        text = f"The lever is dead, and does harm: {evidence}"
        checks = [Check("lever-reversed", False, text)]
        return Finding("lever-reversed", "serious", text, advice), checks
    if errors >= 10 and (share := known[~before].mean()) < 0.5:
        text = f"Too few concepts of the wrong rows ({share:.0%}) have labels to tell: {evidence}"
        return Finding("lever-unproven", "note", text, "Label more concepts of the test rows."), []
    if errors >= 10 and mended - broken <= errors / 10:
        text = f"The lever is dead: {evidence}"
        return Finding("lever-dead", "serious", text, advice), [Check("lever-dead", False, text)]
    text = f"The test rows are too few to show whether corrections help: {evidence}"
    return Finding("lever-unproven", "note", text, "Audit on more, or harder, test rows."), []
