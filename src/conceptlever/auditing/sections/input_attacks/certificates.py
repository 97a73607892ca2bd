"""Lower bounds on the input distance, and how that distance relates to the concept distance."""

import torch
from scipy import stats
from torch import Tensor

from conceptlever.attacks.concepts.distance import concept_distance
from conceptlever.auditing.glossary import Term
from conceptlever.auditing.results import Finding, Section
from conceptlever.auditing.sections.input_attacks.attacked import Attacked
from conceptlever.auditing.sections.input_attacks.plan import usual_epsilon
from conceptlever.certificates.concept_bound import (
    concept_lipschitz,
    decides_by_concepts,
    steepest_seen,
)
from conceptlever.certificates.smoothing import certify_smoothed
from conceptlever.metrics.intervals import median_of, share_of
from conceptlever.models.encoding import Encoder

SAMPLES, ALPHA = 300, 0.001
SLOPE_ROWS = 16

# The certificate and the estimate have a key each, so that no gate can take one for the other.
TERMS = {
    "certified_distance_median": Term(
        "Certified input distance, median",
        "L2 in input units",
        "lower bound",
        "The concept distance over a proven Lipschitz bound. No shorter change flips the class.",
    ),
    "estimated_distance_median": Term(
        "Estimated input distance, median",
        "L2 in input units",
        "estimate",
        "The same over the steepest slope seen, where no bound is proven. It is no certificate.",
    ),
    "smoothed_accuracy": Term(
        "Smoothed model's accuracy",
        "share",
        "lower bound",
        "Test rows on which the class likeliest under Gaussian noise is shown to be the right one.",
    ),
    "smoothed_radius_median": Term(
        "Smoothed model's radius, median",
        "L2 in input units",
        "lower bound",
        "No shorter change flips the smoothed model on those rows. It does not cover the model "
        "without noise.",
    ),
}


def add_smoothing(section: Section, attacked: Attacked) -> None:
    attacked = attacked.few()
    trial = attacked.trial
    sigma = (attacked.epsilon if attacked.norm == 2 else usual_epsilon(trial.data, 2)) / 2
    seed = torch.initial_seed()
    smoothed = certify_smoothed(
        trial.model, attacked.x, sigma, samples=SAMPLES, alpha=ALPHA, seed=seed
    )
    right = smoothed.prediction == trial.labels.cpu()
    section.figures["smoothed_accuracy"] = share_of(right)
    section.figures["smoothed_radius_median"] = median_of(smoothed.radius[right])
    section.details["smoothing"] = {
        "sigma": sigma,
        "samples": SAMPLES,
        "alpha": ALPHA,
        "largest_radius": sigma * stats.norm.ppf(ALPHA ** (1 / SAMPLES)),
        "rows": trial.rows,
        "values": smoothed.radius * right,
        "abstained": int((smoothed.prediction < 0).sum()),
    }


def add_concept_bound(section: Section, attacked: Attacked) -> None:
    """Sets the two distances side by side, for the input checks too."""
    attacked = attacked.correct()
    model, state = attacked.trial.model, attacked.trial.state
    if not len(attacked) or (flip := concept_distance(model, state)) is None:
        return
    moved = model.read(Encoder(model, attacked.change.changed).state()) - model.read(state)
    relation = section.details["distance_relation"] = {
        "rows": attacked.trial.rows,
        "concept_lower_bound": flip.lower_bound.cpu(),
        "concept_distance": flip.distance.cpu(),
        "concept_change": moved.norm(dim=1).cpu().where(attacked.distance.isfinite(), torch.inf),
        "input_distance": attacked.distance,
        "rank_correlation": _rank_correlation(flip.distance.cpu(), attacked.distance),
        "concepts_alone": decides_by_concepts(model, state),
        "lipschitz": None,
        "certified": None,
    }
    if not relation["concepts_alone"]:
        return
    if lipschitz := concept_lipschitz(model, attacked.x, state):
        certified = flip.lower_bound.cpu().double() / lipschitz
        relation.update(lipschitz=lipschitz, certified=certified)
        median = section.figures["certified_distance_median"] = median_of(certified)
        text = (
            f"The concepts provably change at most {lipschitz:.3g} times as fast as the input, "
            f"which certifies a median input distance of {median.value:.3g} (L2)."
        )
    else:
        # Concepts are flat where the model is sure, so the slope is taken at the boundary.
        estimates = flip.distance / steepest_seen(model, attacked.change.changed[:SLOPE_ROWS])
        median = section.figures["estimated_distance_median"] = median_of(estimates)
        text = (
            "No Lipschitz bound could be proven, so the concept distance certifies nothing about "
            f"the input. The steepest slope seen gives an estimate of {median.value:.3g} (L2)."
        )
    if (correlation := relation["rank_correlation"]) is not None:
        text += f" Row by row, the two distances have a rank correlation of {correlation:.2f}."
    section.findings.append(Finding("concept-to-input", "note", text))


def _rank_correlation(a: Tensor, b: Tensor) -> float | None:
    both = a.isfinite() & b.isfinite()
    if min(len(a[both].unique()), len(b[both].unique())) < 3:
        return None
    return float(stats.spearmanr(a[both], b[both]).statistic)
