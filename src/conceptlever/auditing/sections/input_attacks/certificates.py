"""Lower bounds on the input distance, and how that distance relates to the concept distance."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import torch
from scipy import stats
from torch import Tensor

from conceptlever.auditing.measurements import Measurements
from conceptlever.auditing.results import (
    Details,
    Figure,
    Finding,
    QualifiedEstimate,
    Result,
    figure,
)
from conceptlever.auditing.sections.input_attacks.attacked import Attacked
from conceptlever.auditing.sections.input_attacks.sizes import in_words
from conceptlever.certificates.concept_bound import (
    concept_lipschitz,
    decides_by_concepts,
    local_concept_lipschitz,
)
from conceptlever.certificates.smoothing import certify_smoothed, constant_class
from conceptlever.core.errors import argument
from conceptlever.metrics.intervals import median_of, share_of
from conceptlever.models.encoding import Encoder

# For randomised smoothing: the noisy copies of each row, and the chance that a radius is wrong.
SAMPLES, ALPHA = 300, 0.001
# The rows at which the concepts' slope is measured, where no Lipschitz bound can be proven.
SLOPE_ROWS = 16
# With fewer rows of other classes, a smoothed model that looks constant gets only a note.
FEWEST_OTHER_ROWS = 3


@dataclass(frozen=True, kw_only=True)
class Smoothing(Result):
    smoothed_accuracy: Figure = figure(
        "Smoothed model's accuracy",
        "share",
        "lower bound",
        "Test rows on which the class likeliest under Gaussian noise is shown to be the right one.",
    )
    smoothed_radius_median: Figure = figure(
        "Smoothed model's radius, median",
        "L2 in input units",
        "lower bound",
        "No shorter change flips the smoothed model. A correct prediction that it loses counts as "
        "0. It does not cover the model without noise.",
    )
    smoothing: Details


@dataclass(frozen=True)
class DistanceRelation:
    """Concept and input distance side by side, for each correct row whose input was attacked.

    Attributes:
        concept_change: How far the input attack moved the concepts, in L2.
        concepts_alone: Whether the class depends on the input only through the concepts.
        certified: concept_lower_bound / lipschitz, if a Lipschitz bound is proven.
    """

    rows: Tensor
    concept_lower_bound: Tensor
    concept_distance: Tensor
    concept_change: Tensor
    input_distance: Tensor
    rank_correlation: float | None
    concepts_alone: bool
    lipschitz: float | None
    certified: Tensor | None


@dataclass(frozen=True, kw_only=True)
class ConceptBound(Result):
    """Certificate and estimate are two figures, so that no gate can take one for the other."""

    certified_distance_median: Figure = figure(
        "Certified input distance, median",
        "L2 in input units",
        "lower bound",
        "The concept distance over a proven Lipschitz bound. No shorter change flips the class.",
    )
    estimated_distance_median: Figure = figure(
        "Estimated input distance, median",
        "L2 in input units",
        "estimate",
        "The same over the steepest slope seen, where no bound is proven. It is no certificate.",
    )
    distance_relation: DistanceRelation | None = None


def certify_by_smoothing(attacked: Attacked) -> Smoothing:
    attacked = attacked.few()
    rows = attacked.evaluation
    in_l2 = replace(attacked.space, norm=2)
    sigma = (
        attacked.epsilon if attacked.norm == 2 else in_l2.default_epsilon(rows.data.inputs)
    ) / 2
    problem = in_l2.rescaled(rows.model, attacked.x)
    smoothed = certify_smoothed(
        *problem, sigma, samples=SAMPLES, alpha=ALPHA, seed=torch.initial_seed()
    )
    labels = rows.labels.cpu()
    right, constant = smoothed.prediction == labels, constant_class(smoothed.prediction, labels)
    # The rows are those of the attack's median. Leaving out the lost ones would reward losing them.
    median = _median_in_l2((smoothed.radius * right)[rows.correct.cpu()], attacked)
    findings = []
    if constant is not None:
        findings = [_constant_finding(smoothed.prediction, labels, constant, rows.model.classes)]
    return Smoothing(
        smoothed_accuracy=share_of(right),
        smoothed_radius_median=median if constant is None else None,
        findings=findings,
        smoothing={
            "sigma": sigma,
            "samples": SAMPLES,
            "alpha": ALPHA,
            "largest_radius": sigma * stats.norm.ppf(ALPHA ** (1 / SAMPLES)),
            "rows": rows.rows,
            "values": smoothed.radius * right,
            "abstained": int((smoothed.prediction < 0).sum()),
            "nearly_constant": constant is not None,
        },
    )


def _constant_finding(
    prediction: Tensor, labels: Tensor, constant: int, classes: Sequence[str]
) -> Finding:
    others = prediction[labels != constant]
    text = (
        f"Under random noise, the model gives the class {classes[constant]!r} to "
        f"{int((prediction == constant).sum())} of the {len(labels)} rows tried, "
    )
    if len(others):
        text += f"and to {int((others == constant).sum())} of the {len(others)} of other classes."
    else:
        text += "and none of them has another class."
    text += " A constant answer cannot be flipped, so the smoothed model's radius is not given."
    if len(others) < FEWEST_OTHER_ROWS:
        return Finding("smoothing-constant", "note", text)
    advice = (
        f"Train the model with such noise, or lower {argument('epsilon')}, which sets its size."
    )
    return Finding("smoothing-constant", "warning", text, advice)


def bound_by_concepts(measurements: Measurements, attacked: Attacked) -> ConceptBound:
    """input distance ≥ concept distance / L, where L is the concepts' Lipschitz constant."""
    attacked = attacked.correct()
    model, state = measurements.model, attacked.evaluation.state
    if not len(attacked) or (flip := measurements.concept_distance(attacked.evaluation)) is None:
        return ConceptBound()
    moved = model.read(Encoder(model, attacked.change.changed).state()) - model.read(state)
    concepts_alone = decides_by_concepts(model, state)
    scale, lipschitz = attacked.space.reach, None
    if concepts_alone:
        lipschitz = concept_lipschitz(model, attacked.x, state, scale) or None
    relation = DistanceRelation(
        rows=attacked.evaluation.rows,
        concept_lower_bound=flip.lower_bound.cpu(),
        concept_distance=flip.distance.cpu(),
        concept_change=moved.norm(dim=1).cpu().where(attacked.distance.isfinite(), torch.inf),
        input_distance=attacked.distance,
        rank_correlation=_rank_correlation(flip.distance.cpu(), attacked.distance),
        concepts_alone=concepts_alone,
        lipschitz=lipschitz,
        certified=flip.lower_bound.cpu().double() / lipschitz if lipschitz else None,
    )
    if not concepts_alone:
        return ConceptBound(distance_relation=relation)
    certified = estimated = None
    if relation.certified is not None:
        certified = _median_in_l2(relation.certified, attacked)
        text = (
            "How fast the concepts can change with the input has a proven limit. It certifies a "
            f"median input distance of {_in_words(certified, attacked)}."
        )
    else:
        # Concepts are flat where the model is sure, so the slope is taken at the attacked inputs.
        slope = local_concept_lipschitz(model, attacked.change.changed[:SLOPE_ROWS], scale)
        estimated = _median_in_l2(flip.distance / slope, attacked)
        text = (
            "No Lipschitz bound could be proven, so the concept distance certifies nothing about "
            f"the input. The steepest slope seen gives an estimate of "
            f"{_in_words(estimated, attacked)}."
        )
    if (correlation := relation.rank_correlation) is not None:
        text += f" Row by row, the two distances have a rank correlation of {correlation:.2f}."
    return ConceptBound(
        certified_distance_median=certified,
        estimated_distance_median=estimated,
        distance_relation=relation,
        findings=[Finding("concept-to-input", "note", text)],
    )


def _median_in_l2(distances: Tensor, attacked: Attacked) -> QualifiedEstimate:
    return QualifiedEstimate(**vars(median_of(distances)), unit=f"L2 in {attacked.space.unit}")


def _in_words(median: QualifiedEstimate, attacked: Attacked) -> str:
    space = replace(attacked.space, norm=2)
    return in_words(median.value or 0, space, attacked.evaluation.data.inputs)


def _rank_correlation(a: Tensor, b: Tensor) -> float | None:
    both = a.isfinite() & b.isfinite()
    if min(len(a[both].unique()), len(b[both].unique())) < 3:
        return None
    return float(stats.spearmanr(a[both], b[both]).statistic)
