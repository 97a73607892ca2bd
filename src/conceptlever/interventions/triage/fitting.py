"""`triage`: fits a plan on the validation rows."""

import logging
import math
from collections.abc import Mapping
from dataclasses import replace
from numbers import Real

import torch
from torch import Tensor

from conceptlever.core.concepts import ConceptSet
from conceptlever.core.errors import LeverError, argument, unknown_name
from conceptlever.data.concept_data import ConceptData
from conceptlever.data.tables.expert_table.reading import ExpertTable
from conceptlever.interventions.experts import (
    SIMULATED,
    Answers,
    GivenExpert,
    answers_for,
    checked_expert,
)
from conceptlever.interventions.triage.plan import TriagePlan
from conceptlever.interventions.triage.preparation import (
    calibrated,
    cases_of,
    sampled,
    uncalibrated_rule,
)
from conceptlever.interventions.triage.rule import MAX_QUESTIONS
from conceptlever.interventions.triage.summary import Summary
from conceptlever.interventions.triage.sweep import THRESHOLDS, sweep
from conceptlever.interventions.triage.threshold import (
    threshold_for_accuracy,
    threshold_for_budget,
)
from conceptlever.models.base import LeverModel, require_lever
from conceptlever.runtime.devices import Device, using_device
from conceptlever.runtime.isolation import isolated, working_copy

FEWEST_ROWS, MOST_ROWS = 20, 5000


def triage(
    model: LeverModel,
    data: ConceptData,
    *,
    accuracy: float | None = None,
    questions: float | None = None,
    costs: Mapping[str, float] | None = None,
    expert: GivenExpert = None,
    max_questions: int = MAX_QUESTIONS,
    seed: int = 0,
    device: Device = None,
) -> TriagePlan:
    """A plan that says which cases go to the expert, what to ask next, and when to stop.

    A case is asked about only while its likeliest class is under a threshold. The threshold is
    chosen by running the whole rule on the validation rows (at most 5,000), which the model must
    not have been trained on. If no threshold reaches `accuracy` there, a warning is logged, and the
    plan is the most accurate one, with `reached` false.

    Args:
        accuracy: The accuracy to reach, such as 0.97.
        questions: Instead, a budget: the mean number of questions for each case, such as 0.5.
            With `costs` it is their mean cost.
        costs: What asking about a concept costs, by its name. Others cost 1. One that costs
            `math.inf` is never asked.
        expert: As for `correction_curve`, but on the validation rows. By default a simulated
            expert gives their labels, and "I do not know" where a concept has none.
        max_questions: The most questions for one case.
        device: Where the plan's own copy of the model runs; by default CUDA if there is one.
    """
    require_lever(model)
    _check_goal(accuracy, questions, max_questions)
    prices, data = _checked_costs(costs, model.concept_set), data.aligned_to(model.schema)
    checked = checked_expert(expert, data)
    with using_device(device), isolated(seed):
        rows = data.rows("val")
        answers = answers_for(checked, data, rows)
        _check_coverage(answers)
        model, (general, covered) = working_copy(model), _samples(answers)
        cases = cases_of(model, data, rows[answers.covered][covered], answers.values[covered])
        rule = uncalibrated_rule(model, data, cases.answers)
        rule = replace(rule, costs=prices.to(rule.costs), max_questions=int(max_questions))
        if answers.covered.all():
            rule = calibrated(rule, model, cases)
        else:
            # The rows that the expert did not see help to calibrate, with any labels they have.
            known = data.concepts[rows]
            known[answers.covered] = answers.values.to(known)
            rule = calibrated(rule, model, cases_of(model, data, rows[general], known[general]))
        outcome = sweep(replace(rule, threshold=THRESHOLDS[-1]), model, cases)
    if accuracy is not None:
        at = threshold_for_accuracy(outcome, accuracy)
    else:
        at = threshold_for_budget(outcome, questions or 0)
    table = checked.name if isinstance(checked, ExpertTable) else None
    summary = Summary.of(outcome, at, accuracy, questions, table, len(rows))
    for warning in summary.warnings():
        logging.getLogger(__name__).warning("%s", warning)
    return TriagePlan(model, replace(rule, threshold=THRESHOLDS[at]), summary)


def _samples(answers: Answers) -> tuple[Tensor, Tensor]:
    """Positions among all validation rows, and among those that are covered."""
    return (
        sampled(torch.arange(len(answers.covered)), MOST_ROWS),
        sampled(torch.arange(len(answers.values)), MOST_ROWS),
    )


def _check_goal(accuracy: float | None, questions: float | None, max_questions: int) -> None:
    if (accuracy is None) == (questions is None):
        raise LeverError(
            f"Give either a target, as {argument('accuracy', 0.97)}, or a budget, as "
            f"{argument('questions', 0.5)}."
        )
    if accuracy is not None and not (isinstance(accuracy, Real) and 0 < accuracy <= 1):
        raise LeverError(
            f"{argument('accuracy')} must be a share above 0 and at most 1, such as 0.97, not "
            f"{accuracy!r}."
        )
    if questions is not None and not (isinstance(questions, Real) and 0 <= questions < math.inf):
        raise LeverError(f"{argument('questions')} must be a number from 0, not {questions!r}.")
    if not (isinstance(max_questions, Real) and max_questions >= 1 and max_questions % 1 == 0):
        raise LeverError(
            f"{argument('max_questions')} must be a whole number from 1, not {max_questions!r}."
        )


def _checked_costs(costs: Mapping[str, float] | None, concepts: ConceptSet) -> Tensor:
    if costs is not None and not hasattr(costs, "items"):
        raise LeverError(f"{argument('costs')} must be a dict from concepts' names to numbers.")
    prices = dict.fromkeys(concepts.by_name, 1.0)
    for name, cost in () if costs is None else costs.items():
        if name not in prices:
            raise unknown_name(f"concept in {argument('costs')}", name, prices)
        if not (isinstance(cost, Real) and cost > 0):
            raise LeverError(f"The cost of {name!r} must be a number above 0, not {cost!r}.")
        prices[name] = float(cost)
    return torch.tensor(list(prices.values()))


def _check_coverage(answers: Answers) -> None:
    if (count := len(answers.values)) >= FEWEST_ROWS:
        return
    has = "Concept labels exist" if answers.expert == SIMULATED else f"{answers.expert} has answers"
    raise LeverError(
        f"{has} for {count} of the {len(answers.covered):,} validation rows with a class. A plan "
        f"needs at least {FEWEST_ROWS} such rows, and about 200 to be trusted. Training rows "
        "cannot stand in, as the model is nearly always right on them."
    )
