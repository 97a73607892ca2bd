"""Two tables for planning: the gain by concepts corrected, and by rows labelled."""

import math
from collections.abc import Sequence

import pandas as pd
from torch import Tensor

from conceptlever.core.arguments import as_list
from conceptlever.core.errors import LeverError
from conceptlever.data.dataset import ConceptData, any_known
from conceptlever.interventions.policies import SHARES, InterventionPlan, run_interventions
from conceptlever.metrics.ceiling import ceiling_logits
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
from conceptlever.runtime.isolation import isolated


def correction_curve(
    model: LeverModel,
    data: ConceptData,
    policy: str = "random",
    *,
    by: str = "concept",
    error_rate: float = 0.0,
    shares: Sequence[float] = SHARES,
    seed: int = 0,
) -> pd.DataFrame:
    """Scores on the test rows as an expert corrects more concepts, with a row for each share.

    Args:
        policy: Which concept to ask about next: "random"; "uncertainty"; "expected-change" in the
            prediction; or "oracle", which knows the truth, as an upper reference.
        by: "concept", or "group" to ask all concepts that share a name before `::` at once.
        error_rate: How often the expert is wrong.
        shares: Of each row's labelled concepts, rounded down.
    """
    require_lever(model)
    shares = as_list(shares)
    if not shares or not all(0 <= share <= 1 for share in shares):
        raise LeverError(f"The shares must lie from 0 to 1, but are {shares}.")
    plan = InterventionPlan(policy, by, error_rate, tuple(sorted(shares)), rankings=len(shares))
    with isolated(seed):
        trial = labelled_evaluation(model, data)
        curve = run_interventions(trial.model, trial.state, trial.truth, trial.labels, plan)
    with isolated(seed):
        ceiling = ceiling_logits(trial.model, trial.data, trial.rows)
    rows = [scores_of(trial, logits, ceiling) for logits in curve]
    return pd.DataFrame(
        {"share": share} | row for share, row in zip(plan.shares, rows, strict=True)
    )


def scores_of(trial: Evaluation, logits: Tensor, ceiling: Tensor | None) -> dict[str, float | None]:
    """Every score of logits that came of correcting a trial's rows."""
    labels, right = trial.labels, logits.argmax(1) == trial.labels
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
        "intervenability": float(intervenability(trial.logits, logits, labels).mean()),
        "ceiling": math.nan if top is None else share_of(top).value,
        "gap_closed": math.nan if top is None else gap_closed(trial.correct, right, top),
    }


def labelled_evaluation(model: LeverModel, data: ConceptData, split: str = "test") -> Evaluation:
    trial = Evaluation.of(model, data, split)
    if not any_known(trial.truth).any():
        raise LeverError(
            f"No {split} row has a concept label, so there is nothing to correct with."
        )
    return trial
