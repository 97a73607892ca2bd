"""Can interventions undo an attack on the input, even if the attacker expects them?"""

from dataclasses import dataclass

import torch
from torch import Tensor

from conceptlever.attacks.repair import (
    change_despite_corrections,
    corrections_to_repair,
    spend_budget,
)
from conceptlever.auditing.results import Details, Figure, Finding, Result, figure
from conceptlever.auditing.sections.input_attacks.attacked import Attacked
from conceptlever.auditing.sections.input_attacks.effort import costly_rows
from conceptlever.data.concept_data import any_known
from conceptlever.interventions.corrections import random_order, true_edits_at_share
from conceptlever.metrics.intervals import median_of, share_of
from conceptlever.models.encoding import Encoder

# The shares of the concepts that the adaptive attacker expects to be corrected.
SHARES = (0.5, 1.0)


@dataclass(frozen=True, kw_only=True)
class Repair(Result):
    repairable_share: Figure = figure(
        "Attacks that corrections undo",
        "share",
        "exact",
        "Rows flipped with the whole budget whose class comes back with the true concepts.",
    )
    repair_corrections_median: Figure = figure(
        "Corrections to repair, median",
        "concepts",
        "upper bound",
        "How many that takes, for an expert who starts with the concept that is read most wrongly.",
    )
    corrected_robust_accuracy: Figure = figure(
        "Corrected accuracy under attack",
        "share",
        "upper bound",
        "With every labelled concept set, against an attacker who knows that and has the budget.",
    )
    repair: Details | None = None
    adaptive_attack: list[Details]


def measure_repair(attacked: Attacked) -> Repair | None:
    """None if no attacked row has a concept label to intervene with."""
    labelled = any_known(attacked.evaluation.truth).cpu() & (attacked.distance >= 0)
    if not labelled.any():
        return None
    within = (attacked.distance > 0) & (attacked.distance <= attacked.epsilon)
    flipped = attacked.where(labelled & within, 2 * costly_rows(len(attacked)))
    repairable = median = details = None
    text = ""
    if len(flipped):
        counts = _interventions_needed(flipped)
        mended = counts.isfinite()
        repairable, median = share_of(mended), median_of(counts[mended])
        details = {"rows": flipped.evaluation.rows, "values": counts}
        text = f"True concepts undo {int(mended.sum())} of {len(counts)} attacks on the input"
        text += (
            ". " if median.value is None else f", with a median of {median.value:g} corrections. "
        )

    few = attacked.where(labelled, costly_rows(len(attacked)))
    distances = _adaptive_distances(few)
    robust = [share_of(distance > attacked.epsilon) for distance in distances]
    text += (
        f"Against an attacker who knows the corrections to come, accuracy on {len(few)} rows "
        f"is at most {robust[0].value:.1%} with half of the concepts corrected, and "
        f"{robust[-1].value:.1%} with all."
    )
    return Repair(
        repairable_share=repairable,
        repair_corrections_median=median,
        corrected_robust_accuracy=robust[-1],
        repair=details,
        adaptive_attack=[
            {"share": share, "rows": few.evaluation.rows, "values": distance, **vars(accuracy)}
            for share, distance, accuracy in zip(SHARES, distances, robust, strict=True)
        ],
        findings=[Finding("repair", "note", text)],
    )


def _interventions_needed(flipped: Attacked) -> Tensor:
    """How many undo each row's attack, once that has used its whole budget; inf if none do."""
    rows = flipped.evaluation
    x = spend_budget(rows.model, flipped.change, rows.labels, flipped.epsilon, flipped.space)
    state = Encoder(rows.model, x).state()
    return corrections_to_repair(rows.model, state, rows.labels, rows.truth)


def _adaptive_distances(attacked: Attacked) -> Tensor:
    """The input distances (`SHARES` x N) for an attacker who knows which concepts will be set."""
    rows, concepts = attacked.evaluation, attacked.evaluation.model.concept_set
    order = random_order(concepts, rows.truth)
    edits = torch.cat([true_edits_at_share(concepts, rows.truth, order, share) for share in SHARES])
    x, labels = torch.cat([attacked.x] * len(SHARES)), rows.labels.repeat(len(SHARES))
    change = change_despite_corrections(
        rows.model, x, labels, edits, attacked.space, attacked.effort // 3
    )
    return change.distance.view(len(SHARES), -1)
