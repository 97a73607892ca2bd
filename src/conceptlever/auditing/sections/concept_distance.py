"""The concept distance: the smallest change of the concept probabilities that flips the class."""

import math
from dataclasses import dataclass

import torch
from torch import Tensor

from conceptlever.attacks.concepts.distance import concept_flip
from conceptlever.auditing.glossary import Bound, plain_number
from conceptlever.auditing.measurements import Measurements
from conceptlever.auditing.results import (
    ByRow,
    Details,
    Figure,
    Finding,
    QualifiedEstimate,
    Result,
    figure,
)
from conceptlever.core.status import Status
from conceptlever.metrics import robustness
from conceptlever.metrics.evaluation import Evaluation
from conceptlever.metrics.intervals import Estimate, mean_of, median_of
from conceptlever.models.state import take
from conceptlever.solvers.flip.result import Flip

# The most rows to attack if the head is not linear. Such a head is attacked one row at a time.
NONLINEAR_ROWS = 200
CURVE_POINTS = 21
# Limits on the class-to-class matrix: its classes (the most attackable ones are kept), its
# targeted attacks in all, and the rows attacked for each class.
MATRIX_CLASSES, MATRIX_ATTACKS, MATRIX_ROWS = 50, 12_500, 100


@dataclass(frozen=True, kw_only=True)
class ConceptDistances(Result):
    concept_distance_median: Figure = figure(
        "Concept distance, median",
        "L2 over concept probabilities",
        "exact",
        "The smallest change of the concepts, within 0 to 1, that flips a correct prediction, "
        "over the rows that have one. Only for models whose head takes concepts.",
    )
    attackability: Figure = figure(
        "Attackability, mean",
        "1 / concept distance",
        "exact",
        "The mean of 1 / concept distance over correct predictions; a row that cannot be flipped "
        "counts as 0. The few rows that lie next to a boundary dominate it, so it has no interval.",
    )
    targeted_distance_median: Figure = figure(
        "Distance to a chosen class, median",
        "L2 over concept probabilities",
        "exact",
        "The concept distance when the attacker wants one class, drawn at random, over the rows "
        "where it can be reached.",
    )
    concept_distance: Details
    class_matrix: Details | None = None


def measure_distances(
    measurements: Measurements, rows: Evaluation
) -> tuple[ConceptDistances, Flip] | tuple[None, None]:
    """The figures for these correct rows, and the untargeted flips that they come from.

    Both are None if the model's head does not take concepts.
    """
    model, linear = measurements.model, measurements.affine_head is not None
    rows = rows if linear else rows.sample(NONLINEAR_ROWS)
    if (flip := measurements.concept_distance(rows)) is None:
        return None, None
    aimed = rows if linear else rows.sample(NONLINEAR_ROWS // 2)
    targeted = concept_flip(model, aimed.state, random_other_classes(aimed))
    assert targeted is not None
    exact = linear and not any((f.status == Status.STEP_LIMIT).any() for f in (flip, targeted))

    def exact_or(bound: Bound, estimate: Estimate) -> QualifiedEstimate:
        return QualifiedEstimate(**vars(estimate), bound="exact" if exact else bound)

    flipped = flip.distance.isfinite()
    median = median_of(flip.distance[flipped])
    scores = robustness.attackability(flip.distance)
    by_class = robustness.class_means(scores, rows.labels, len(model.classes))
    budgets = torch.linspace(0, float(flip.distance.nan_to_num(0, 0).max()), CURVE_POINTS)
    distances = ConceptDistances(
        concept_distance_median=exact_or("upper bound", median),
        attackability=exact_or("lower bound", mean_of(scores, bounds=(0, math.inf))),
        targeted_distance_median=exact_or(
            "upper bound", median_of(targeted.distance[targeted.reached])
        ),
        concept_distance={
            "rows": rows.rows,
            "values": flip.distance,
            "unreachable": int((flip.status == Status.UNREACHABLE).sum()),
            "not_found": int((flip.status == Status.NOT_FOUND).sum()),
            "spread": robustness.spread_of(flip.distance),
            "relative": robustness.spread_of(flip.distance / model.read(rows.state).norm(dim=1)),
            "attackability": robustness.spread_of(scores),
            "attackability_by_class": by_class,
            "accuracy": accuracy_under_attack(measurements.evaluation, flip.distance, budgets),
        },
        class_matrix=_class_matrix(rows, by_class) if linear else None,
        findings=[] if median.value is None else [_finding(rows, median, linear)],
        by_row={"concept_distance_median": ByRow(rows.rows[flipped.cpu()], flip.distance[flipped])},
    )
    return distances, flip


def random_other_classes(rows: Evaluation) -> Tensor:
    """A target for each row, drawn evenly from the classes other than its own."""
    classes = len(rows.model.classes)
    return (rows.labels + torch.randint(1, classes, rows.labels.shape).to(rows.labels)) % classes


def accuracy_under_attack(evaluation: Evaluation, costs: Tensor, budgets: Tensor) -> Details:
    """The accuracy on all rows at each budget, from the `costs` of flipping correct ones."""
    accuracy = float(evaluation.correct.double().mean())
    return {
        "budgets": budgets,
        "values": accuracy * robustness.share_unflipped(costs, budgets.to(costs)),
    }


def _class_matrix(rows: Evaluation, attackability: Tensor) -> Details:
    """The median distance from each class to each other, over a sample of its correct rows."""
    ranked = attackability.nan_to_num(-1).argsort(descending=True, stable=True)
    shown = ranked[:MATRIX_CLASSES].sort().values
    size, most = len(shown), min(MATRIX_ATTACKS // len(shown) ** 2, MATRIX_ROWS)
    medians, counts = rows.logits.new_full((size, size), torch.nan), []
    for place, label in enumerate(shown):
        sample = rows.subset(rows.labels == label).sample(most)
        counts.append(n := len(sample.rows))
        repeated = torch.arange(n, device=shown.device).repeat_interleave(size)
        aimed = concept_flip(rows.model, take(sample.state, repeated), shown.repeat(n))
        if n and aimed is not None:
            medians[place] = aimed.distance.view(n, size).median(0).values
    names = [rows.model.classes[c] for c in shown.tolist()]
    return {"classes": names, "rows": counts, "distances": medians}


def _finding(rows: Evaluation, median: Estimate, linear: bool) -> Finding:
    which = "that can be flipped" if linear else "that the search flipped"
    # A categorical concept changes two columns by 1, and a yes/no concept one.
    largest = math.sqrt(sum(1 + concept.is_group for concept in rows.model.concept_set))
    text = (
        f"A change of {plain_number(median.value or 0)} in the concept probabilities flips half "
        f"of the correct predictions {which} ({median.n:,} of {len(rows.rows):,}). Turning one "
        f"yes/no concept fully round is a change of 1, and turning all is at most "
        f"{plain_number(largest)}."
    )
    return Finding("concept-distance", "note", text)
