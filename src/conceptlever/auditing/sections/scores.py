"""The part of the audit that scores probabilities, of the class and of each concept."""

from dataclasses import asdict

from torch import Tensor

from conceptlever.auditing.glossary import Term
from conceptlever.auditing.results import Finding, Section
from conceptlever.core.errors import listed
from conceptlever.metrics.classes import Calibration, brier, class_auroc_aupr, every_row
from conceptlever.metrics.concepts import READABLE_AUROC, Quality, concept_qualities
from conceptlever.metrics.evaluation import Evaluation
from conceptlever.metrics.intervals import jackknife_masks, jackknifed, mean_of

MEAN = "The mean over concepts that vary on the test rows."
TERMS = {
    "auroc": Term(
        "AUROC",
        "0 to 1",
        "exact",
        "Each class against the rest, weighted by frequency; of two classes, the second alone.",
    ),
    "aupr": Term("AUPR", "0 to 1", "exact", "Average precision, likewise."),
    "brier": Term("Brier score", "squared error", "exact", "Of the class probabilities."),
    "calibration_error": Term(
        "Calibration error",
        "share",
        "exact",
        "The mean gap between stated confidence and what came true, in ten equal bins.",
    ),
    "concept_accuracy": Term("Concept accuracy", "share", "exact", "The mean over concepts."),
    "concept_auroc": Term("Concept AUROC", "0 to 1", "exact", MEAN),
    "concept_aupr": Term("Concept AUPR", "0 to 1", "exact", MEAN),
    "concept_brier": Term(
        "Concept Brier score", "squared error", "exact", "The mean over concepts."
    ),
    "concept_calibration_error": Term(
        "Concept calibration error", "share", "exact", "Over all labelled concept values together."
    ),
}


def add_class_scores(section: Section, trial: Evaluation) -> None:
    logits, labels, masks = trial.logits, trial.labels, jackknife_masks(trial.labels)
    auroc, aupr = class_auroc_aupr(logits, labels, masks)
    curves = Calibration.of_classes(logits, labels, masks)
    errors = trial.map_blocks(lambda block: brier(block.logits.softmax(1), block.labels))
    section.figures |= {
        "auroc": jackknifed(auroc, len(labels)),
        "aupr": jackknifed(aupr, len(labels)),
        "brier": mean_of(errors, (0, 1 if logits.shape[1] == 2 else 2)),
        "calibration_error": jackknifed((curve.error for curve in curves), len(labels)),
    }
    section.details["calibration"] = {"unedited": asdict(curves[0])}


def add_corrected_calibration(section: Section, trial: Evaluation, logits: Tensor) -> None:
    (curve,) = Calibration.of_classes(logits, trial.labels, every_row(logits))
    section.details["calibration"]["corrected"] = asdict(curve)


def add_concept_quality(section: Section, trial: Evaluation, worth: Tensor) -> None:
    """One entry for each concept, with its `worth` to the expert."""
    concepts = trial.model.concept_set
    entries = [{"name": c.name, "worth": worth[q]} for q, c in enumerate(concepts)]
    section.details["concept_quality"] = entries
    if not trial.model.reads_concepts:
        return
    readings, truth = trial.map_blocks(lambda block: block.model.read(block.state)), trial.truth
    masks = jackknife_masks(truth)
    qualities = concept_qualities(concepts, readings, truth, masks)
    for score in ("accuracy", "auroc", "aupr", "brier"):
        means = (getattr(quality, score).nanmean() for quality in qualities)
        section.figures[f"concept_{score}"] = jackknifed(means, len(truth))
    curves, quality = Calibration.of(readings, truth, masks), qualities[0]
    section.figures["concept_calibration_error"] = jackknifed((c.error for c in curves), len(truth))
    section.details["calibration"]["concepts"] = asdict(curves[0])
    for q, entry in enumerate(entries):
        entry |= {score: values[q] for score, values in vars(quality).items()}
    section.findings += _quality_findings([concept.name for concept in concepts], quality)


def _quality_findings(names: list[str], quality: Quality) -> list[Finding]:
    findings = []
    if unread := [names[q] for q in quality.auroc.argsort().tolist() if quality.unreadable[q]]:
        text = (
            f"The model can hardly read {len(unread)} of the {len(names)} concepts (AUROC below "
            f"{READABLE_AUROC}): {listed(unread, 4)}."
        )
        advice = "Do not trust what it shows for them. Check their labels, or probe another layer."
        findings.append(Finding("unreadable-concepts", "warning", text, advice))
    if constant := [name for q, name in enumerate(names) if quality.auroc[q].isnan()]:
        text = (
            f"{len(constant)} concepts are constant or unlabelled on the test rows, and are left "
            f"out of the concept AUROC and AUPR: {listed(constant, 4)}."
        )
        findings.append(Finding("constant-concepts", "note", text))
    return findings
