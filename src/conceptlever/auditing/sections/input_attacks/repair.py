"""Whether an expert can undo an attack on the input, also when the attacker expects that."""

from dataclasses import asdict

import torch

from conceptlever.attacks.repair import (
    change_despite_corrections,
    corrections_to_repair,
    spend_budget,
)
from conceptlever.auditing.glossary import Term
from conceptlever.auditing.results import Finding, Section
from conceptlever.auditing.sections.input_attacks.attacked import Attacked
from conceptlever.auditing.sections.input_attacks.plan import EFFORT, side_rows
from conceptlever.data.dataset import any_known
from conceptlever.interventions.corrections import random_order, revealed
from conceptlever.metrics.intervals import median_of, share_of
from conceptlever.models.encoding import Encoder

SHARES = (0.5, 1.0)

TERMS = {
    "repairable_share": Term(
        "Attacks that corrections undo",
        "share",
        "exact",
        "Rows flipped with the whole budget whose class comes back with the true concepts.",
    ),
    "repair_corrections_median": Term(
        "Corrections to repair, median",
        "concepts",
        "upper bound",
        "How many that takes, for an expert who starts with the concept that is read most wrongly.",
    ),
    "corrected_robust_accuracy": Term(
        "Corrected accuracy under attack",
        "share",
        "upper bound",
        "With every labelled concept set, against an attacker who knows that and has the budget.",
    ),
}


def add_repair(section: Section, attacked: Attacked) -> None:
    trial = attacked.trial
    labelled = any_known(trial.truth).cpu()
    if not labelled.any():
        return
    within = (attacked.distance > 0) & (attacked.distance <= attacked.epsilon)
    flipped = attacked.where(labelled & within, 2 * side_rows(len(attacked)))
    said = [_add_mending(section, flipped)] if len(flipped) else []
    said.append(_add_adaptive(section, attacked.few()))
    section.findings.append(Finding("repair", "note", " ".join(said)))


def _add_mending(section: Section, flipped: Attacked) -> str:
    trial, threat = flipped.trial, (flipped.epsilon, flipped.norm, flipped.bounds)
    x = spend_budget(trial.model, flipped.change, trial.labels, *threat)
    counts = corrections_to_repair(
        trial.model, Encoder(trial.model, x).state(), trial.labels, trial.truth
    )
    mended = counts.isfinite()
    section.figures["repairable_share"] = share_of(mended)
    median = section.figures["repair_corrections_median"] = median_of(counts[mended])
    section.details["repair"] = {"rows": trial.rows, "values": counts}
    effort = "" if median.value is None else f", with a median of {median.value:g} corrections"
    return f"True concepts undo {int(mended.sum())} of {len(counts)} attacks on the input{effort}."


def _add_adaptive(section: Section, attacked: Attacked) -> str:
    trial, concepts = attacked.trial, attacked.trial.model.concept_set
    order = random_order(concepts, trial.truth)
    edits = torch.cat([revealed(concepts, trial.truth, order, share) for share in SHARES])
    x, labels = torch.cat([attacked.x] * len(SHARES)), trial.labels.repeat(len(SHARES))
    change = change_despite_corrections(
        trial.model, x, labels, edits, attacked.norm, attacked.bounds, EFFORT // 3
    )
    distances = change.distance.view(len(SHARES), -1)
    robust = [share_of(distance > attacked.epsilon) for distance in distances]
    section.figures["corrected_robust_accuracy"] = robust[-1]
    section.details["adaptive_attack"] = [
        {"share": share, "rows": trial.rows, "values": distance, **asdict(accuracy)}
        for share, distance, accuracy in zip(SHARES, distances, robust, strict=True)
    ]
    return (
        f"Against an attacker who knows the corrections to come, accuracy on {len(attacked)} rows "
        f"is at most {robust[0].value:.1%} with half of the concepts corrected, and "
        f"{robust[-1].value:.1%} with all."
    )
