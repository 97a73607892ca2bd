"""The intervention curve: a model's scores as an expert corrects more and more concepts."""

import math
from collections.abc import Sequence
from dataclasses import replace

import pandas as pd
import torch
from torch import Tensor

from conceptlever.core.arguments import as_list
from conceptlever.core.errors import LeverError, argument
from conceptlever.data.concept_data import ConceptData, any_known
from conceptlever.data.tables.expert_table.reading import ExpertTable
from conceptlever.interventions.corrections import corrected_logits
from conceptlever.interventions.experts import Answers, GivenExpert, answers_for, checked_expert
from conceptlever.interventions.policies import Policy
from conceptlever.interventions.simulation import SHARES, InterventionPlan, run_interventions
from conceptlever.metrics.ceiling import best_logits, ceiling_logits
from conceptlever.metrics.classes import (
    Calibration,
    brier,
    class_auroc_aupr,
    every_row,
    gap_closed,
    intervenability,
)
from conceptlever.metrics.evaluation import Evaluation
from conceptlever.metrics.intervals import share_of
from conceptlever.models.base import LeverModel, require_lever
from conceptlever.runtime.devices import Device, using_device
from conceptlever.runtime.isolation import isolated


def correction_curve(
    model: LeverModel,
    data: ConceptData,
    policy: str | Policy = "random",
    *,
    by: str = "concept",
    error_rate: float = 0.0,
    expert: GivenExpert = None,
    shares: Sequence[float] = SHARES,
    seed: int = 0,
    device: Device = None,
) -> pd.DataFrame:
    """The intervention curve: scores on the test rows as an expert corrects more concepts.

    Test rows without any concept label cannot be corrected, and are left out of every score.

    Args:
        policy: Which concept to ask about next. "random"; "uncertainty", the least confident
            reading; "expected-change", the answer expected to move the class probabilities most;
            or "oracle", which knows the answers and the class, as an upper reference.

            Or a function `policy(model, state, asked)`, which is called before each share on a
            block of rows. `state` has the answers so far edited in, and `asked` (rows x concepts)
            is true for what was asked. It returns scores of that shape, and the highest is asked
            first. A categorical concept is one concept here. The function is given more only if
            it has keyword-only parameters, without defaults, of these names: `noise` (the numbers
            that "random" sorts), `group_size` (divide by it to average a family's scores), and for
            an oracle `expert_answers` and `true_labels`.
        by: "concept"; or "family" (also "group"), to ask at once about all concepts whose names
            are the same before `::`. A family's score is the sum of its concepts' scores.
        error_rate: The probability that an answer is replaced by a random wrong value.
        expert: By default a simulated one, who answers with the data's labels. Or a table of a
            real expert's answers (a path or a DataFrame); only the test rows in it then count.

            Or a function `expert(truth)` that returns the answers. It is called once. `truth` is
            on the CPU, with a row for each of `data.rows("test")` and a column for each of
            `model.concept_names`, and NaN where there is no label. The answers may have any form
            that edits have. NaN means "I do not know": the question counts, and the concept is
            left alone. Unlabelled concepts are never asked.
        shares: The shares of each row's labelled concepts, or groups, to ask about. Each count is
            rounded down.
        device: Where a copy of the model runs; by default CUDA if there is one.

    Returns:
        A row for each share, with the `accuracy` on `n` rows and its interval (`low`, `high`);
        `auroc`, `aupr`, `brier` and `calibration_error`; `intervenability`, the mean fall in
        cross-entropy; `ceiling`, the accuracy of a new head that is given the true concepts, or
        the model's own if that is higher; and `gap_closed`, the share of the way from the
        uncorrected accuracy to that ceiling, at most 1.
    """
    require_lever(model)
    shares = as_list(shares)
    if not shares or not all(0 <= share <= 1 for share in shares):
        raise LeverError(f"{argument('shares')} must hold numbers from 0 to 1, not {shares}.")
    plan = InterventionPlan(policy, by, error_rate, tuple(sorted(shares)), len(shares))
    checked = checked_expert(expert, data.aligned_to(model.schema))
    with using_device(device), isolated(seed):
        if isinstance(checked, ExpertTable):
            test = Evaluation.of(model, data)
            test, plan = with_real_expert(test, plan, answers_for(checked, test.data, test.rows))
        else:
            test, plan = labelled_evaluation(model, data), replace(plan, expert=checked)
        curve = run_interventions(test.model, test.state, test.truth, test.labels, plan)
        curve, test = curve[:, any_known(test.truth)], labelled_rows(test)
        if (ceiling := ceiling_logits(test.model, test.data, test.rows)) is not None:
            with torch.no_grad():
                corrected = corrected_logits(test.model, test.state, test.truth)
            ceiling = best_logits(test.labels, ceiling, corrected, test.logits)
    who = {"simulated_expert": not isinstance(checked, ExpertTable)}
    rows = [scores_of(test, logits, ceiling) | who for logits in curve]
    return pd.DataFrame(
        {"share": share} | row for share, row in zip(plan.shares, rows, strict=True)
    )


def with_real_expert(
    test: Evaluation, plan: InterventionPlan, answers: Answers
) -> tuple[Evaluation, InterventionPlan]:
    """The rows that a table covers, and the plan with its answers.

    A concept without a label can then be asked too, if the table answers it.
    """
    if not any_known(answers.values).any():
        raise LeverError(
            f"{answers.expert} has no answer for any of the {len(test.rows):,} test rows."
        )
    test = test.subset(answers.covered)
    truth = torch.where(test.truth.isnan(), answers.values.to(test.truth), test.truth)
    return replace(test, truth=truth), replace(plan, expert=lambda _: answers.values)


def scores_of(test: Evaluation, logits: Tensor, ceiling: Tensor | None) -> dict[str, float | None]:
    """One row of the curve, from the test rows' logits after some interventions."""
    labels, right = test.labels, logits.argmax(1) == test.labels
    accuracy, rows = share_of(right), every_row(labels)
    auroc, aupr = class_auroc_aupr(logits, labels, rows)[:, 0].tolist()
    top = None if ceiling is None else ceiling.argmax(1) == labels
    return {
        "n": len(labels),
        "accuracy": accuracy.value,
        "low": accuracy.low,
        "high": accuracy.high,
        "auroc": auroc,
        "aupr": aupr,
        "brier": float(brier(logits.softmax(1), labels).mean()),
        "calibration_error": Calibration.of_classes(logits, labels, rows)[0].error,
        "intervenability": float(intervenability(test.logits, logits, labels).mean()),
        "ceiling": math.nan if top is None else share_of(top).value,
        "gap_closed": math.nan if top is None else min(gap_closed(test.correct, right, top), 1.0),
    }


def labelled_evaluation(model: LeverModel, data: ConceptData, split: str = "test") -> Evaluation:
    """The model on the rows of a split, of which at least one must have a concept label."""
    evaluation = Evaluation.of(model, data, split)
    if not any_known(evaluation.truth).any():
        raise LeverError(
            f"No {split} row has a concept label, so there is nothing to correct with."
        )
    return evaluation


def labelled_rows(evaluation: Evaluation) -> Evaluation:
    """The rows that have a concept label. Only these can show what corrections do."""
    labelled = any_known(evaluation.truth)
    return evaluation if labelled.all() else evaluation.subset(labelled)
