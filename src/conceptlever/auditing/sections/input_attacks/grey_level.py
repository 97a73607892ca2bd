"""The accuracy that is left when no pixel moves by more than one grey level."""

from dataclasses import dataclass

from torch import Tensor

from conceptlever.attacks.inputs.attack import InputChange
from conceptlever.attacks.inputs.grid.one_level import STEPS
from conceptlever.auditing.results import ByRow, Details, Figure, Finding, Result, figure
from conceptlever.auditing.sections.input_attacks.sizes import is_eight_bit
from conceptlever.metrics.intervals import share_of

# The share of the correct predictions that one grey level must take, for each severity.
SERIOUS_LOSS, WARNING_LOSS = 0.5, 0.1


@dataclass(frozen=True, kw_only=True)
class GreyLevel(Result):
    grey_level_accuracy: Figure = figure(
        "Accuracy after one grey level",
        "share",
        "upper bound",
        "The accuracy left when an attacker moves no pixel by more than 1 of its 255 grey levels. "
        "That is the least change that an image file can hold, and nobody can see it.",
    )
    grey_level: Details


def measure_grey_level(rows: Tensor, change: InputChange) -> GreyLevel:
    right, survives = change.distance > 0, change.distance.isinf()
    clean, left = float(right.double().mean()), float(survives.double().mean())
    eight_bit, findings = is_eight_bit(change.original), []
    if clean - left > WARNING_LOSS * clean:
        text = (
            "An attacker who moves each pixel by just one grey level of 255 takes accuracy on a "
            f"sample of {len(rows)} rows from {clean:.1%} to {left:.1%}"
            f"{' or less' if left else ''}."
        )
        if not eight_bit:
            text += " These images are not 8-bit, so a level here is 1/255 of white."
        advice = (
            "Nobody can see such a change. If images can come from an attacker, harden the model, "
            "or have the concepts of each case checked."
        )
        serious = clean - left > SERIOUS_LOSS * clean
        findings.append(
            Finding("one-grey-level", "serious" if serious else "warning", text, advice)
        )
    return GreyLevel(
        grey_level_accuracy=share_of(survives),
        grey_level={
            "clean_accuracy": clean,
            "rows": rows,
            "right": right,
            "survives": survives,
            "steps": STEPS,
            "eight_bit": eight_bit,
        },
        findings=findings,
        by_row={"grey_level_accuracy": ByRow(rows, survives)},
    )
