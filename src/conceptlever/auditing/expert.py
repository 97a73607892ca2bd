"""The audit's first question: how much does an expert gain?"""

from dataclasses import asdict

from torch import Tensor

from conceptlever.auditing.glossary import Term
from conceptlever.auditing.section import Finding, Section, Trial
from conceptlever.measure.corrections import correction_curve
from conceptlever.measure.estimates import gain_in_share, share_of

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
}


def audit_corrections(trial: Trial) -> Section:
    section = Section({"accuracy": share_of(trial.correct)})
    section.findings += _accuracy_findings(trial)
    labelled = trial.model.concept_set.known(trial.truth).any(1)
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
    curve = correction_curve(trial.model, trial.state, trial.truth)
    right = curve.logits.argmax(2) == trial.labels
    section.figures["corrected_accuracy"] = share_of(right[-1])
    section.figures["correction_gain"] = gain_in_share(trial.correct, right[-1])
    section.details["correction_curve"] = [
        {"share": share, **asdict(share_of(hits))}
        for share, hits in zip(curve.shares, right, strict=True)
    ]
    section.findings.append(_lever_finding(trial.correct, right[-1]))
    return section


def _accuracy_findings(trial: Trial) -> list[Finding]:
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


def _lever_finding(before: Tensor, after: Tensor) -> Finding:
    gain = gain_in_share(before, after)
    errors, mended = int((~before).sum()), int((after & ~before).sum())
    broken = int((before & ~after).sum())
    evidence = (
        f"with all concepts corrected, accuracy goes from {before.float().mean():.1%} to "
        f"{after.float().mean():.1%} ({mended} of {errors} errors mended, {broken} new ones)."
    )
    advice = "Do not let experts rely on it. Check the concept labels, and tune the model."
    if (gain.low or 0) > 0:
        return Finding("lever-works", "note", f"The lever works: {evidence}")
    if (gain.high or 0) < 0:
        text = f"The lever is dead, and does harm: {evidence}"
        return Finding("lever-reversed", "serious", text, advice)
    if errors >= 10 and mended - broken <= errors / 10:
        return Finding("lever-dead", "serious", f"The lever is dead: {evidence}", advice)
    text = f"The test rows are too few to show whether corrections help: {evidence}"
    return Finding("lever-unproven", "note", text, "Audit on more, or harder, test rows.")
