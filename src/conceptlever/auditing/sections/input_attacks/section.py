"""The audit's third question: how little does an attacker with access to the input need?"""

from dataclasses import asdict
from typing import Any

import torch

from conceptlever.auditing.glossary import Term
from conceptlever.auditing.options import AttackOptions
from conceptlever.auditing.results import Finding, Section
from conceptlever.auditing.sections.input_attacks import certificates, repair
from conceptlever.auditing.sections.input_attacks import checks as input_checks
from conceptlever.auditing.sections.input_attacks.attacked import Attacked
from conceptlever.auditing.sections.input_attacks.gallery import gallery
from conceptlever.auditing.sections.input_attacks.plan import (
    EFFORT,
    affordable_rows,
    pass_cost,
)
from conceptlever.metrics.evaluation import Evaluation
from conceptlever.metrics.intervals import median_of, share_of

CURVE_POINTS = 21

TERMS = {
    "input_distance_median": Term(
        "Input distance, median",
        "L2 in input units",
        "upper bound",
        "The smallest change of the input, within its bounds, found to flip a correct prediction.",
    ),
    "robust_accuracy": Term(
        "Accuracy under attack",
        "share",
        "upper bound",
        "Test rows classified correctly that no change found within the budget flips.",
    ),
    **repair.TERMS,
    **certificates.TERMS,
}


def audit_inputs(trial: Evaluation, options: AttackOptions) -> Section:
    section = Section(details={"input_attack": None})
    rows = _rows_to_attack(section, trial, options)
    if not rows:
        return section
    attacked = Attacked.of(trial, rows, options)
    section.units["input_distance_median"] = f"{options.norm_name} in input units"
    _add_distance(section, attacked, options.norm_name)
    repair.add_repair(section, attacked)
    certificates.add_smoothing(section, attacked)
    certificates.add_concept_bound(section, attacked)
    input_checks.add_checks(section, attacked)
    section.details["input_gallery"] = gallery(attacked)
    return section


def _rows_to_attack(section: Section, trial: Evaluation, options: AttackOptions) -> int:
    """If it is none, a finding says why."""
    inputs, advice = trial.data.inputs, "Ask for it with --attack-rows 50 (attack_rows= in Python)."
    if inputs.are_text or not inputs.take(trial.rows[:1]).is_floating_point():
        text = "The input attack does not apply: the inputs are not floating-point numbers."
        section.findings.append(Finding("input-attack-not-applicable", "note", text))
        return 0
    if options.rows is not None:
        rows, reason = options.rows, "it was turned off"
    else:
        cost = pass_cost(trial)
        rows = affordable_rows(cost, trial.logits.is_cuda)
        reason = (
            f"at {cost / 1e9:.2g} GFLOP a pass, too few rows fit into a quick audit on this device"
        )
    if not rows:
        text = f"The input attack was skipped, as {reason}. The input distance is unknown."
        section.findings.append(Finding("input-attack-skipped", "note", text, advice))
    return rows


def _add_distance(section: Section, attacked: Attacked, norm: str) -> None:
    distance, correct, epsilon = attacked.distance, attacked.correct(), attacked.epsilon
    # Rows never flipped stay in as infinite. Without them the median would be no upper bound.
    median = section.figures["input_distance_median"] = median_of(correct.distance)
    robust = section.figures["robust_accuracy"] = share_of(distance > epsilon)
    section.details["input_attack"] = {
        "norm": norm,
        "epsilon": epsilon,
        "bounds": attacked.bounds,
        "effort": EFFORT,
        "rows": correct.trial.rows,
        "values": correct.distance,
        "wrong_already": len(attacked) - len(correct),
        "not_found": int(distance.isinf().sum()),
        "curve": _curve(attacked),
    }
    if median.value is not None and median.value < torch.inf:
        clean = len(correct) / len(attacked)
        text = (
            f"A change of {median.value:.3g} in the input ({norm}) flips half of {median.n} "
            f"correct predictions. Within a budget of {epsilon:.3g}, accuracy on the "
            f"{len(attacked)} rows attacked falls from {clean:.1%} to {robust.value:.1%} or less."
        )
        if median.value > epsilon:
            section.findings.append(Finding("input-distance", "note", text))
        else:
            advice = "If inputs can come from an attacker, harden the model."
            section.findings.append(Finding("input-distance", "warning", text, advice))


def _curve(attacked: Attacked) -> list[dict[str, Any]]:
    distance = attacked.distance
    furthest = max(attacked.epsilon, float(distance.nan_to_num(posinf=0).max()))
    budgets = torch.linspace(0, furthest, CURVE_POINTS).tolist()
    return [
        {"budget": budget, **asdict(share_of(distance > budget))}
        for budget in sorted({*budgets, attacked.epsilon})
    ]
