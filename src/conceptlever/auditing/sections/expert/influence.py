"""What one altered answer does to an expert's corrections, and what a bound on answers gives."""

import math
from dataclasses import dataclass

import torch

from conceptlever.attacks.concepts.answer_search.search import edits_per_row
from conceptlever.attacks.concepts.one_answer import flipped_by_one_answer
from conceptlever.auditing.measurements import Measurements
from conceptlever.auditing.results import ByRow, Details, Figure, Finding, Result, figure
from conceptlever.data.concept_data import any_known
from conceptlever.interventions.effects import effects_add_up
from conceptlever.metrics.evaluation import Evaluation
from conceptlever.metrics.intervals import share_of
from conceptlever.models.kinds.bounded import BoundedModel

MOST_ROWS, FEWEST_ROWS = 10_000, 20
# Unless effects add up, each answer is tried, with as many edits as a search spends on these rows.
SEARCHED_ROWS = 25


@dataclass(frozen=True, kw_only=True)
class Influence(Result):
    altered_answer_flip_share: Figure = figure(
        "Flipped by one altered answer",
        "share",
        "exact",
        "Rows that are right after an expert's true answers, and whose class changes if an "
        "attacker then sets just one concept to another value. Every value is tried.",
    )
    bounded_influence: Details | None = None


def measure_influence(measurements: Measurements, right: Evaluation) -> Influence:
    """`right` holds rows that the model classifies correctly without help."""
    rows, model = _corrected_rows(measurements), measurements.model
    flipped = torch.zeros(0, dtype=torch.bool)
    if len(rows.rows):
        flipped = flipped_by_one_answer(model, rows.state, rows.truth)
    details = _bound_details(model, right) if isinstance(model, BoundedModel) else None
    return Influence(
        altered_answer_flip_share=share_of(flipped),
        bounded_influence=details,
        findings=[_finding(details)] if details else [],
        by_row={"altered_answer_flip_share": ByRow(rows.rows, flipped)},
    )


def _corrected_rows(measurements: Measurements) -> Evaluation:
    """As many as can be afforded of the rows that are right with their concept labels set."""
    test, model, most = measurements.evaluation, measurements.model, MOST_ROWS
    if not effects_add_up(model, test.state):
        edits = SEARCHED_ROWS * edits_per_row(model, test.state)
        most = min(max(edits // len(model.concept_set.answers), FEWEST_ROWS), most)
    right = (any_known(test.truth) & (measurements.corrected_classes == test.labels)).cpu()
    # All models get the same order, so that their samples can be compared row by row.
    order = torch.randperm(len(right), generator=torch.Generator().manual_seed(0))
    return test.subset(order[right[order]][:most].sort().values)


def _bound_details(model: BoundedModel, right: Evaluation) -> Details:
    return {
        "max_influence": model.max_influence,
        "rows": right.rows,
        "least_wrong_answers": model.least_wrong_answers(right.logits),
        "validation": [
            {
                key: share_of(torch.arange(v[1]) < v[0]) if isinstance(v, list) else v
                for key, v in trial.items()
            }
            for trial in model.settings["trials"]
        ],
    }


def _finding(details: Details) -> Finding:
    bound, least = details["max_influence"], details["least_wrong_answers"]
    odds = f", a factor of {math.exp(bound):.1f} in their odds" if 0.1 <= bound <= 5 else ""
    text = (
        f"Giving one answer moves the log-odds of any two classes by at most {bound:g}{odds}. "
        "Replacing an answer moves them by at most twice that. The bound alone proves that "
        f"{(least > 1).double().mean():.1%} of the correct predictions withstand one wrong answer "
        "from an attacker who answers alone."
    )
    return Finding("bounded-influence", "note", text)
