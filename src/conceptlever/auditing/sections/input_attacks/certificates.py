"""Lower bounds on the input distance, and how that distance relates to the concept distance."""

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
from conceptlever.certificates.concept_bound import (
    concept_lipschitz,
    decides_by_concepts,
    local_concept_lipschitz,
)
from conceptlever.certificates.smoothing import certify_smoothed
from conceptlever.metrics.intervals import median_of, share_of
from conceptlever.models.encoding import Encoder

# For randomised smoothing: the noisy copies of each row, and the chance that a radius is wrong.
SAMPLES, ALPHA = 300, 0.001
# The rows at which the concepts' slope is measured, where no Lipschitz bound can be proven.
SLOPE_ROWS = 16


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
        "No shorter change flips the smoothed model on those rows. It does not cover the model "
        "without noise.",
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
    right = smoothed.prediction == rows.labels.cpu()
    return Smoothing(
        smoothed_accuracy=share_of(right),
        smoothed_radius_median=_median_in_l2(smoothed.radius[right], attacked),
        smoothing={
            "sigma": sigma,
            "samples": SAMPLES,
            "alpha": ALPHA,
            "largest_radius": sigma * stats.norm.ppf(ALPHA ** (1 / SAMPLES)),
            "rows": rows.rows,
            "values": smoothed.radius * right,
            "abstained": int((smoothed.prediction < 0).sum()),
        },
    )


def bound_by_concepts(measurements: Measurements, attacked: Attacked) -> ConceptBound:
    """input distance ≥ concept distance / L, where L is the concepts' Lipschitz constant."""
    attacked = attacked.correct()
    model, state = measurements.model, attacked.evaluation.state
    if not len(attacked) or (flip := measurements.concept_distance(attacked.evaluation)) is None:
        return ConceptBound()
    moved = model.read(Encoder(model, attacked.change.changed).state()) - model.read(state)
    concepts_alone = decides_by_concepts(model, state)
    lipschitz = (concept_lipschitz(model, attacked.x, state) or None) if concepts_alone else None
    # A change of 1 in the attack's units moves the input by at most this much in its own.
    stretch = float(attacked.space.reach.max())
    lipschitz = lipschitz and lipschitz * stretch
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
            f"The concepts provably change at most {lipschitz:.3g} times as fast as the input, "
            f"which certifies a median input distance of {certified.value:.3g} (L2)."
        )
    else:
        # Concepts are flat where the model is sure, so the slope is taken at the attacked inputs.
        slope = local_concept_lipschitz(model, attacked.change.changed[:SLOPE_ROWS])
        estimated = _median_in_l2(flip.distance / (slope * stretch), attacked)
        text = (
            "No Lipschitz bound could be proven, so the concept distance certifies nothing about "
            f"the input. The steepest slope seen gives an estimate of {estimated.value:.3g} (L2)."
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


def _rank_correlation(a: Tensor, b: Tensor) -> float | None:
    both = a.isfinite() & b.isfinite()
    if min(len(a[both].unique()), len(b[both].unique())) < 3:
        return None
    return float(stats.spearmanr(a[both], b[both]).statistic)
