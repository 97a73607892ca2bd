"""Scores of the predicted probabilities, for the class and for each concept."""

from dataclasses import dataclass, replace

from torch import Tensor

from conceptlever.auditing.results import Details, Figure, Finding, Result, figure
from conceptlever.core.errors import listed
from conceptlever.metrics.classes import Calibration, brier, every_row
from conceptlever.metrics.concepts import (
    FEWEST_RARE_ROWS,
    READABLE_AUROC,
    ConceptQuality,
    concept_qualities,
)
from conceptlever.metrics.evaluation import Evaluation
from conceptlever.metrics.intervals import jackknife_masks, mean_of
from conceptlever.metrics.score_intervals import auroc_aupr_of, calibration_error_of, concept_means

MEAN = "The mean over concepts that vary on the test rows."


@dataclass(frozen=True, kw_only=True)
class Scores(Result):
    auroc: Figure = figure(
        "AUROC",
        "0 to 1",
        "exact",
        "Each class against the rest, weighted by frequency; of two classes, the second alone.",
    )
    aupr: Figure = figure("AUPR", "0 to 1", "exact", "Average precision, likewise.")
    brier: Figure = figure("Brier score", "squared error", "exact", "Of the class probabilities.")
    calibration_error: Figure = figure(
        "Calibration error",
        "share",
        "exact",
        "The mean gap between stated confidence and what came true, in ten equal bins.",
    )
    concept_accuracy: Figure = figure(
        "Concept accuracy", "share", "exact", "The mean over concepts."
    )
    concept_auroc: Figure = figure("Concept AUROC", "0 to 1", "exact", MEAN)
    concept_aupr: Figure = figure("Concept AUPR", "0 to 1", "exact", MEAN)
    concept_brier: Figure = figure(
        "Concept Brier score", "squared error", "exact", "The mean over concepts."
    )
    concept_calibration_error: Figure = figure(
        "Concept calibration error", "share", "exact", "Over all labelled concept values together."
    )
    calibration: dict[str, Calibration]
    concept_quality: list[Details] | None = None


def class_scores(evaluation: Evaluation) -> Scores:
    """The scores that need no concept labels."""
    logits, labels = evaluation.logits, evaluation.labels
    auroc, aupr = auroc_aupr_of(logits, labels)
    curves = Calibration.of_classes(logits, labels, jackknife_masks(labels))
    errors = evaluation.map_blocks(lambda block: brier(block.logits.softmax(1), block.labels))
    return Scores(
        auroc=auroc,
        aupr=aupr,
        brier=mean_of(errors, (0, 1 if logits.shape[1] == 2 else 2)),
        calibration_error=calibration_error_of(curves, len(labels)),
        calibration={"unedited": curves[0]},
    )


def with_concept_scores(
    scores: Scores, rows: Evaluation, corrected: Tensor, worth: Tensor
) -> Scores:
    """The class `scores`, together with those that need concept labels.

    Args:
        rows: The test rows that have a concept label.
        corrected: The logits after an intervention on every labelled concept.
        worth: What an intervention on each concept alone gains.
    """
    model, concepts = rows.model, rows.model.concept_set
    (curve,) = Calibration.of_classes(corrected, rows.labels, every_row(corrected))
    calibration = scores.calibration | {"corrected": curve}
    table = [{"name": concept.name, "worth": worth[q]} for q, concept in enumerate(concepts)]
    if not model.reads_concepts:
        return replace(scores, calibration=calibration, concept_quality=table)

    readings, truth = rows.map_blocks(lambda block: model.read(block.state)), rows.truth
    masks, n = jackknife_masks(truth), len(truth)
    qualities = concept_qualities(concepts, readings, truth, masks)
    curves = Calibration.of(readings, truth, masks)
    means, quality = concept_means(qualities, n), qualities[0]
    columns: Details = vars(quality) | {
        "unreadable": quality.unreadable,
        "verdict": quality.verdicts,
    }
    for q, entry in enumerate(table):
        entry |= {key: values[q] for key, values in columns.items()}
    return replace(
        scores,
        concept_accuracy=means["accuracy"],
        concept_auroc=means["auroc"],
        concept_aupr=means["aupr"],
        concept_brier=means["brier"],
        concept_calibration_error=calibration_error_of(curves, n),
        calibration=calibration | {"concepts": curves[0]},
        concept_quality=table,
        findings=_quality_findings([concept.name for concept in concepts], quality),
    )


def _quality_findings(names: list[str], quality: ConceptQuality) -> list[Finding]:
    findings, verdicts = [], quality.verdicts

    def judged(verdict: str) -> list[str]:
        """The worst first."""
        return [
            names[q] for q in quality.auroc.argsort(stable=True).tolist() if verdicts[q] == verdict
        ]

    if unread := judged("unreadable"):
        text = (
            f"The model can hardly read {len(unread)} of the {len(names)} concepts (AUROC below "
            f"{READABLE_AUROC}): {listed(unread, 4)}."
        )
        advice = "Do not trust what it shows for them. Check their labels, or probe another layer."
        findings.append(Finding("unreadable-concepts", "warning", text, advice))
    if rare := judged("too rare"):
        text = (
            f"{len(rare)} of the {len(names)} concepts are too rare to judge, as fewer than "
            f"{FEWEST_RARE_ROWS} test rows differ from the commonest value: {listed(rare, 4)}."
        )
        findings.append(Finding("rare-concepts", "note", text))
    if constant := judged("constant"):
        text = (
            f"{len(constant)} concepts are constant or unlabelled on the test rows, and are left "
            f"out of the concept AUROC and AUPR: {listed(constant, 4)}."
        )
        findings.append(Finding("constant-concepts", "note", text))
    return findings
