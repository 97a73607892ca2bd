"""How few questions does an expert need, if only the unsure cases are asked about?"""

from dataclasses import dataclass, replace

import torch

from conceptlever.auditing.measurements import Measurements
from conceptlever.auditing.results import ByRow, Details, Figure, Result, figure
from conceptlever.auditing.sections.expert.real_expert import RealExpert, judge_expert
from conceptlever.core.concepts import ConceptSet
from conceptlever.interventions.experts import Answers, answers_for
from conceptlever.interventions.triage.preparation import (
    calibrated,
    cases_of,
    sampled,
    uncalibrated_rule,
)
from conceptlever.interventions.triage.rule import MAX_QUESTIONS, SHORTLIST
from conceptlever.interventions.triage.sweep import THRESHOLDS, Cases, Sweep, sweep
from conceptlever.metrics.evaluation import Evaluation
from conceptlever.metrics.intervals import share_of

BUDGET = 0.5
HIGHEST_THRESHOLD = 0.99
# This limits rows x questions x answers tried. Beyond WIDE columns, an edit counts as several.
MOST_EDITS, WIDE = 240_000, 200
FEWEST_ROWS, MOST_ROWS = 50, 1000
# The curve has a point at every so many thresholds.
STRIDE = 6


@dataclass(frozen=True, kw_only=True)
class Triage(Result):
    triage_accuracy: Figure = figure(
        "Accuracy with triage",
        "share",
        "estimate",
        "With one question for every two rows. Only the unsure rows are asked about, and a "
        "simulated expert gives their true concepts.",
    )
    triage_curve: list[Details] | None = None
    expert_triage_curve: list[Details] | None = None
    real_expert: RealExpert | None = None


def audit_triage(measurements: Measurements) -> Triage:
    test, table = measurements.evaluation, measurements.expert
    most = _affordable_rows(test.model.concept_set)
    # Drawn first, so that all models get the same rows.
    rows = _sample(test, answers_for(None, test.data, test.rows), most)
    real = None if table is None else answers_for(table, test.data, test.rows)
    real_rows = None if real is None else _sample(test, real, most)
    expert = None if table is None else judge_expert(test, table)
    result = Triage(real_expert=expert)
    if rows is not None:
        outcome = _swept(rows, most)
        right = outcome.right[outcome.questions.double().mean(1) <= BUDGET][-1]
        result = replace(
            result,
            triage_accuracy=share_of(right),
            triage_curve=_curve(outcome),
            by_row={"triage_accuracy": ByRow(rows.rows, right.to(rows.labels.device))},
        )
    if real_rows is not None:
        result = replace(result, expert_triage_curve=_curve(_swept(real_rows, most)))
    return result


def _affordable_rows(concepts: ConceptSet) -> int:
    tried = min(len(concepts), SHORTLIST) * len(concepts.answers) / len(concepts)
    edits = min(len(concepts), MAX_QUESTIONS) * tried * max(1, concepts.width / WIDE)
    return int(min(max(MOST_EDITS / edits, FEWEST_ROWS), MOST_ROWS))


def _sample(test: Evaluation, answers: Answers, most: int) -> Evaluation | None:
    """Some of the covered rows, with the answers as their `truth`."""
    if not len(at := sampled(torch.arange(len(answers.values)), most)):
        return None
    rows = test.subset(answers.covered.nonzero()[at, 0])
    return replace(rows, truth=answers.values[at].to(test.truth))


def _swept(rows: Evaluation, most: int) -> Sweep:
    """The rule, calibrated on validation rows if there are any, and run on these test rows."""
    model, data = rows.model, rows.data
    rule = replace(uncalibrated_rule(model, data, rows.truth), threshold=HIGHEST_THRESHOLD)
    if len(val := sampled(data.rows("val"), most // 2)):
        rule = calibrated(rule, model, cases_of(model, data, val, data.concepts[val]))
    return sweep(rule, model, Cases(rows.state, rows.labels, rows.truth))


def _curve(outcome: Sweep) -> list[Details]:
    """Of the thresholds that lead to the same questions, only the lowest."""
    points: dict[float, Details] = {}
    for at in [*range(0, len(outcome.right), STRIDE), len(outcome.right) - 1]:
        questions = outcome.questions[at].double()
        mean, sent = float(questions.mean()), float((questions > 0).double().mean())
        point = {"threshold": THRESHOLDS[at], "questions": mean, "sent": sent}
        points.setdefault(mean, point | vars(share_of(outcome.right[at])))
    return list(points.values())
