"""The audit's first question: how much does an expert gain?"""

import math

import torch
from torch import Tensor

from conceptlever.auditing.glossary import Term
from conceptlever.auditing.results import Finding, Section
from conceptlever.auditing.sections import policies, scores
from conceptlever.interventions.policies import SHARES, InterventionPlan, run_interventions
from conceptlever.metrics.ceiling import ceiling_logits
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

TERMS = {
    "accuracy": Term("Accuracy", "share", "exact", "Test rows classified correctly, unedited."),
    "corrected_accuracy": Term(
        "Corrected accuracy",
        "share",
        "exact",
        "The same, with every labelled concept set to its true value.",
    ),
    "correction_gain": Term(
        "Gain from corrections", "points", "exact", "The difference of the two, row by row."
    ),
    "ceiling_accuracy": Term(
        "Ceiling",
        "share",
        "estimate",
        "The accuracy of a new head, given the model's representation and all true concepts.",
    ),
    "gap_closed": Term(
        "Gap to the ceiling closed",
        "share",
        "estimate",
        "The gain, as a share of the way from accuracy to ceiling. It can pass 100%.",
    ),
    "correction_area": Term(
        "Area under the correction curve",
        "share",
        "exact",
        "Mean accuracy from none to all of the concepts corrected, in random order.",
    ),
    "intervenability": Term(
        "Intervenability",
        "nats",
        "exact",
        "The mean fall in cross-entropy when a random half of the labelled concepts, rounded down, "
        "is corrected.",
    ),
    **policies.TERMS,
    **scores.TERMS,
}


def audit_corrections(trial: Evaluation) -> Section:
    section = Section({"accuracy": share_of(trial.correct)})
    section.findings += _accuracy_findings(trial)
    scores.add_class_scores(section, trial)
    known = trial.map_blocks(lambda block: block.model.concept_set.known(block.truth).sum(1))
    labelled = known > 0
    if not labelled.all():
        section.findings.append(
            Finding(
                "unlabelled-rows",
                "note" if labelled.any() else "warning",
                f"{int((~labelled).sum())} of {len(labelled)} test rows have no concept label, so "
                "they cannot be corrected here, and the gain from corrections is understated.",
                "Label the concepts of the test rows.",
            )
        )
    if not labelled.any():
        return section
    after = spilled_state(map(_corrected_at_random, trial.blocks()), len(trial.rows))
    right = after["right"].T
    shares = torch.tensor(SHARES, device=right.device)
    section.figures |= {
        "corrected_accuracy": share_of(right[-1]),
        "correction_gain": gain_in_share(trial.correct, right[-1]),
        "correction_area": mean_of(torch.trapezoid(right.T.float(), shares), bounds=(0, 1)),
    }
    if known.max() > 1:  # or half of them is none
        section.figures["intervenability"] = mean_of(after["fall"])
    section.details["correction_curve"] = policies.points(right)
    share_known = known / len(trial.model.concept_set)
    section.findings.append(_lever_finding(trial.correct, right[-1], share_known))
    _add_ceiling(section, trial, right[-1])
    scores.add_corrected_calibration(section, trial, after["logits"])
    worth = policies.add_policies(section, trial, right)
    scored = trial if labelled.all() else trial.subset(labelled)
    scores.add_concept_quality(section, scored, worth)
    return section


def _corrected_at_random(trial: Evaluation) -> State:
    """Whether rows are right at each share, their loss's fall at a half, and their last logits."""
    curve = run_interventions(
        trial.model, trial.state, trial.truth, trial.labels, InterventionPlan()
    )
    return {
        "right": (curve.argmax(2) == trial.labels).T,
        "fall": intervenability(trial.logits, curve[SHARES.index(0.5)], trial.labels),
        "logits": curve[-1],
    }


def _add_ceiling(section: Section, trial: Evaluation, after: Tensor) -> None:
    if (logits := ceiling_logits(trial.model, trial.data, trial.rows)) is None:
        return
    before, top = trial.correct, logits.argmax(1) == trial.labels
    ceiling = section.figures["ceiling_accuracy"] = share_of(top)
    # A share of a gap that may not exist would be noise.
    if (gain_in_share(before, top).low or 0) <= 0:
        return
    shares = (gap_closed(before[rows], after[rows], top[rows]) for rows in jackknife_masks(top))
    closed = section.figures["gap_closed"] = jackknifed(shares, len(top), (-math.inf, math.inf))
    if (gain_in_share(after, top).low or 0) > 0 and 0 <= (closed.value or 0) < 0.75:
        text = (
            f"Corrections close {closed.value:.0%} of the gap to the ceiling: a head that is given "
            f"the true concepts reaches {ceiling.value:.1%}."
        )
        advice = "Tune the model, so that corrections count for more."
        section.findings.append(Finding("below-ceiling", "warning", text, advice))


def _accuracy_findings(trial: Evaluation) -> list[Finding]:
    accuracy = share_of(trial.correct)
    commonest = int(trial.labels.bincount().max()) / len(trial.labels)
    if commonest == 1 or (accuracy.low or 0) > commonest:
        return []
    text = (
        f"Accuracy is {accuracy.value:.1%}, not clearly better than always giving the commonest "
        f"class ({commonest:.1%})."
    )
    advice = "For an attached network, check the order of its classes and its normalisation."
    return [Finding("no-better-than-guessing", "serious", text, advice)]


def _lever_finding(before: Tensor, after: Tensor, known: Tensor) -> Finding:
    """Judged on rows with a share of `known` concepts, as no lever could mend the others."""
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
        return Finding("lever-works", "note", f"The lever works: {evidence}")
    if (gain.high or 0) < 0:
        text = f"The lever is dead, and does harm: {evidence}"
        return Finding("lever-reversed", "serious", text, advice)
    if errors >= 10 and (share := known[~before].mean()) < 0.5:
        text = f"Too few concepts of the wrong rows ({share:.0%}) have labels to tell: {evidence}"
        return Finding("lever-unproven", "note", text, "Label more concepts of the test rows.")
    if errors >= 10 and mended - broken <= errors / 10:
        return Finding("lever-dead", "serious", f"The lever is dead: {evidence}", advice)
    text = f"The test rows are too few to show whether corrections help: {evidence}"
    return Finding("lever-unproven", "note", text, "Audit on more, or harder, test rows.")
