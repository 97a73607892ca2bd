"""The audit's third question: how little does an attacker with access to the input need?"""

from dataclasses import dataclass

import torch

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
from conceptlever.auditing.sections.input_attacks.certificates import (
    ConceptBound,
    Smoothing,
    bound_by_concepts,
    certify_by_smoothing,
)
from conceptlever.auditing.sections.input_attacks.checks import check_attack
from conceptlever.auditing.sections.input_attacks.effort import (
    EFFORT,
    affordable_rows,
    has_continuous_inputs,
    pass_cost,
)
from conceptlever.auditing.sections.input_attacks.gallery import gallery
from conceptlever.auditing.sections.input_attacks.repair import Repair, measure_repair
from conceptlever.core.errors import argument
from conceptlever.metrics.intervals import Estimate, median_of, share_of

CURVE_POINTS = 21


@dataclass(frozen=True, kw_only=True)
class InputAttacks(Result):
    """If no input was attacked, this holds only a finding that says why."""

    input_distance_median: Figure = figure(
        "Input distance, median",
        "L2 in input units",
        "upper bound",
        "The smallest change of the input, within its bounds, found to flip a correct prediction.",
    )
    robust_accuracy: Figure = figure(
        "Accuracy under attack",
        "share",
        "upper bound",
        "Test rows classified correctly that no change found within the budget flips.",
    )
    input_attack: Details | None = None
    input_gallery: list[Details] | None = None
    repair: Repair | None = None
    concept_bound: ConceptBound | None = None
    smoothing: Smoothing | None = None


def audit_input_attacks(measurements: Measurements) -> InputAttacks:
    evaluation, options = measurements.evaluation, measurements.options
    if not has_continuous_inputs(evaluation):
        text = "The input attack does not apply: the inputs are not floating-point numbers."
        return InputAttacks(findings=[Finding("input-attack-not-applicable", "note", text)])
    rows, reason = options.rows, "it was turned off"
    if rows is None:
        cost = pass_cost(evaluation)
        rows = affordable_rows(cost, evaluation.logits.is_cuda)
        reason = (
            f"at {cost / 1e9:.2g} GFLOP a pass, too few rows fit into a quick audit on this device"
        )
    if not rows:
        text = f"The input attack was skipped, as {reason}. The input distance is unknown."
        advice = f"Ask for it with {argument('attack_rows', 50)}."
        return InputAttacks(findings=[Finding("input-attack-skipped", "note", text, advice)])

    attacked, norm = Attacked.of(evaluation, rows, options), options.norm_name
    repair, smoothing = measure_repair(attacked), certify_by_smoothing(attacked)
    bound = bound_by_concepts(measurements, attacked)
    # Rows never flipped stay in as infinite. Without them the median would be no upper bound.
    median = median_of(attacked.correct().distance)
    robust = share_of(attacked.distance > attacked.epsilon)
    return InputAttacks(
        input_distance_median=QualifiedEstimate(**vars(median), unit=f"{norm} in input units"),
        robust_accuracy=robust,
        input_attack=_details(attacked, norm),
        repair=repair,
        concept_bound=bound,
        smoothing=smoothing,
        findings=_findings(attacked, median, robust, norm),
        checks=check_attack(attacked, bound.distance_relation),
        input_gallery=gallery(attacked),
    )


def _details(attacked: Attacked, norm: str) -> Details:
    distance, correct = attacked.distance, attacked.correct()
    furthest = max(attacked.epsilon, float(distance.nan_to_num(posinf=0).max()))
    budgets = sorted({*torch.linspace(0, furthest, CURVE_POINTS).tolist(), attacked.epsilon})
    return {
        "norm": norm,
        "epsilon": attacked.epsilon,
        "bounds": attacked.bounds,
        "effort": EFFORT,
        "rows": correct.evaluation.rows,
        "values": correct.distance,
        "wrong_already": len(attacked) - len(correct),
        "not_found": int(distance.isinf().sum()),
        "curve": [{"budget": budget, **vars(share_of(distance > budget))} for budget in budgets],
    }


def _findings(attacked: Attacked, median: Estimate, robust: Estimate, norm: str) -> list[Finding]:
    if median.value is None or median.value == torch.inf:
        return []
    clean = median.n / len(attacked)
    text = (
        f"A change of {median.value:.3g} in the input ({norm}) flips half of {median.n} "
        f"correct predictions. Within a budget of {attacked.epsilon:.3g}, accuracy on the "
        f"{len(attacked)} rows attacked falls from {clean:.1%} to {robust.value:.1%}"
        f"{' or less' if robust.value else ''}."
    )
    if median.value > attacked.epsilon:
        return [Finding("input-distance", "note", text)]
    advice = "If inputs can come from an attacker, harden the model."
    return [Finding("input-distance", "warning", text, advice)]
