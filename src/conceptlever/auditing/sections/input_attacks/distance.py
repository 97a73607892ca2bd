"""The input distance, and the accuracy that is left within the attacker's budget."""

from dataclasses import dataclass

import torch

from conceptlever.auditing.results import (
    ByRow,
    Details,
    Figure,
    Finding,
    QualifiedEstimate,
    Result,
    figure,
)
from conceptlever.auditing.sections.input_attacks import sizes
from conceptlever.auditing.sections.input_attacks.attacked import Attacked
from conceptlever.core.errors import argument, listed
from conceptlever.metrics.intervals import median_of, share_of

CURVE_POINTS = 21
# A warning is due if changes within the budget flip more than this share of correct predictions.
WARNING_LOSS = 0.2


@dataclass(frozen=True, kw_only=True)
class InputDistance(Result):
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
    input_attack: Details


def measure_distance(attacked: Attacked, reused: bool) -> InputDistance:
    space, correct = attacked.space, attacked.correct()
    # Rows never flipped stay in as infinite. Without them the median would be no upper bound.
    median, survives = median_of(correct.distance), attacked.distance > attacked.epsilon
    details = _details(attacked) | _in_plain_units(attacked, median.value) | {"reused": reused}
    return InputDistance(
        input_distance_median=QualifiedEstimate(
            **vars(median), unit=f"{space.norm_name} in {space.unit}"
        ),
        robust_accuracy=share_of(survives),
        input_attack=details,
        findings=[*_fall_in_accuracy(attacked, details), *_columns_not_attacked(attacked)],
        by_row={
            "input_distance_median": ByRow(correct.evaluation.rows, correct.distance),
            "robust_accuracy": ByRow(attacked.evaluation.rows, survives),
        },
    )


def _details(attacked: Attacked) -> Details:
    distance, correct = attacked.distance, attacked.correct()
    furthest = max(attacked.epsilon, float(distance.nan_to_num(posinf=0).max()))
    budgets = sorted({*torch.linspace(0, furthest, CURVE_POINTS).tolist(), attacked.epsilon})
    return {
        "norm": attacked.space.norm_name,
        "unit": attacked.space.unit,
        "epsilon": attacked.epsilon,
        "bounds": attacked.space.range,
        "effort": attacked.effort,
        "rows": correct.evaluation.rows,
        "values": correct.distance,
        "clean_accuracy": len(correct) / len(attacked),
        "wrong_already": len(attacked) - len(correct),
        "not_found": int(distance.isinf().sum()),
        "curve": [{"budget": budget, **vars(share_of(distance > budget))} for budget in budgets],
    }


def _in_plain_units(attacked: Attacked, median: float | None) -> Details:
    space, inputs = attacked.space, attacked.evaluation.data.inputs
    delta = attacked.flipped().change.delta
    levels: Details | None = None
    if inputs.are_images:
        per_unit, each = sizes.levels_per_unit(inputs, space.norm), sizes.grey_levels_of(delta)
        levels = {"per_unit": per_unit, "budget": per_unit * attacked.epsilon}
        levels["per_l2_unit"] = sizes.levels_per_unit(inputs, 2)  # for the certificates
        levels |= {f"median_{key}": median_of(each[key]).value for key in ("rms", "largest")}
    columns = sizes.column_changes(space, delta)
    is_finite = median is not None and median < torch.inf
    return {
        "budget_words": sizes.in_words(attacked.epsilon, space, inputs),
        "median_words": sizes.in_words(median or 0, space, inputs) if is_finite else None,
        "grey_levels": levels,
        "columns": columns or None,
        "typical_words": sizes.typical_words(columns),
    }


def _fall_in_accuracy(attacked: Attacked, details: Details) -> list[Finding]:
    if not (clean := details["clean_accuracy"]):
        return []
    left = float((attacked.distance > attacked.epsilon).double().mean())
    fall = f"falls from {clean:.1%} to {left:.1%}{' or less' if left else ''}"
    text = (
        f"With a change of at most {details['budget_words']}, accuracy on the {len(attacked)} rows "
        f"attacked {fall if left < clean else f'stays at {clean:.1%}'}."
    )
    if median := details["median_words"]:
        text += f" A change of {median} flips half of the correct predictions."
    if typical := details["typical_words"]:
        text += f" The usual changes: {typical}."
    if clean - left <= WARNING_LOSS * clean:
        return [Finding("input-distance", "note", text)]
    advice = "If inputs can come from an attacker, harden the model."
    return [Finding("input-distance", "warning", text, advice)]


def _columns_not_attacked(attacked: Attacked) -> list[Finding]:
    space, sentences, advice = attacked.space, [], ""
    if locked := [column.name for column in space.columns if column.locked]:
        sentences.append(f"These columns are locked, and were not attacked: {listed(locked)}.")
    movable = (column for column in space.columns if column.is_movable)
    if coarse := [c.name for c in movable if space.least_distance(c) > attacked.epsilon]:
        sentences.append(
            f"The accuracy under attack covers no change of {listed(coarse)}, as even the smallest "
            "exceeds the budget. The input distance does cover them."
        )
        advice = f"If such a change is easy to make, say so with {argument('column_scales')}."
    return [Finding("columns-not-attacked", "note", " ".join(sentences), advice)] * bool(sentences)
