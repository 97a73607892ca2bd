"""Does the model serve every class? Accuracy alone hides a class that it never predicts."""

from dataclasses import dataclass

from torch import Tensor

from conceptlever.auditing.measurements import Measurements
from conceptlever.auditing.results import ByRow, Details, Figure, Finding, Result, figure
from conceptlever.core.errors import listed
from conceptlever.data.concept_data import any_known
from conceptlever.metrics.intervals import Estimate, share_of
from conceptlever.metrics.recall import balanced_accuracy, by_class, worst_recall

# A class is hardly ever predicted if its recall is at most this, and clearly under one half.
HARDLY_EVER = 0.2


@dataclass(frozen=True, kw_only=True)
class ClassRecall(Result):
    balanced_accuracy: Figure = figure(
        "Balanced accuracy",
        "share",
        "exact",
        "The mean recall: the share of a class's test rows that get their class. Rare classes "
        "count as much as common ones.",
    )
    worst_class_recall: Figure = figure(
        "Recall of the worst class",
        "share",
        "exact",
        "The share of its test rows that get their class, for the class where that is least.",
    )
    class_recall: list[Details]


def audit_class_recall(measurements: Measurements) -> ClassRecall:
    evaluation, names = measurements.evaluation, measurements.model.classes
    labels, right = evaluation.labels, evaluation.correct
    labelled = evaluation.map_blocks(lambda block: any_known(block.truth))
    before = _recalls(right, labels)
    # Only rows with concept labels can be corrected, so `after` has a `before` of its own.
    labelled_before = _recalls(right[labelled], labels[labelled])
    after = _recalls((measurements.corrected_classes == labels)[labelled], labels[labelled])
    predicted = evaluation.logits.argmax(1).bincount(minlength=len(names)).tolist()
    table = [
        {
            "name": names[c],
            "predicted": predicted[c],
            "before": before[c],
            "labelled_before": labelled_before.get(c),
            "after": after.get(c),
        }
        for c in before
    ]
    absent = [name for c, name in enumerate(names) if c not in before]
    return ClassRecall(
        balanced_accuracy=balanced_accuracy(right, labels),
        worst_class_recall=worst_recall(right, labels),
        class_recall=table,
        findings=_missed_classes({names[c]: r for c, r in before.items()}) + _untested(absent),
        by_row={"accuracy": ByRow(evaluation.rows, right)},
    )


def _recalls(right: Tensor, labels: Tensor) -> dict[int, Estimate]:
    return {c: share_of(hits) for c, hits in by_class(right, labels).items()}


def _missed_classes(recalls: dict[str, Estimate]) -> list[Finding]:
    """Serious where the rows leave no doubt, and a warning where a class has too few for that."""
    low = {name: r for name, r in recalls.items() if (r.value or 0) <= HARDLY_EVER}
    if not low:
        return []
    worst_first = sorted(low, key=lambda name: low[name].high or 0)
    name, recall = worst_first[0], low[worst_first[0]]
    text = (
        f"The class “{name}” is hardly ever recognised: {round((recall.value or 0) * recall.n)} "
        f"of its {recall.n} test rows get their class."
    )
    if others := worst_first[1:]:
        text += f" Recall is {HARDLY_EVER:.0%} or less also for {listed(others, 4)}."
    advice = "Train with more rows of such a class, or weight the classes."
    if (recall.high or 0) < 0.5:
        return [Finding("class-hardly-predicted", "serious", text, advice)]
    text += " So few rows leave room for chance."
    return [Finding("class-hardly-predicted", "warning", text, advice)]


def _untested(names: list[str]) -> list[Finding]:
    if not names:
        return []
    text = f"No figure covers the classes that have no test rows: {listed(names, 4)}."
    return [Finding("classes-untested", "warning", text, "Add test rows of every class.")]
