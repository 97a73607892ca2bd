"""How a report describes a figure: its label, unit and bound, and how its number is written."""

import math
from dataclasses import dataclass
from typing import Literal

Bound = Literal["exact", "estimate", "lower bound", "upper bound"]


@dataclass(frozen=True)
class Term:
    """One figure's entry in the glossary.

    Attributes:
        unit: "share" is shown as a percentage, "points" as a signed difference of two percentages.
        bound: How the figure relates to the true value on its rows. Sampling error comes on top.
        meaning: A sentence or two for the reader of the report, who may be no researcher.
    """

    label: str
    unit: str
    bound: Bound
    meaning: str


def plain_number(value: float, digits: int = 3) -> str:
    """A number without an exponent, such as 32,215 or 0.000412.

    It has `digits` significant digits, or more if its whole part is longer.
    """
    if not math.isfinite(value):
        return "–" if math.isnan(value) else "∞" if value > 0 else "-∞"
    if value == 0:
        return "0"
    decimals = max(0, digits - 1 - math.floor(math.log10(abs(value))))
    text = f"{value:,.{decimals}f}"
    return text.rstrip("0").rstrip(".") if decimals else text


def plain_change(old: float, new: float) -> str:
    """Such as "1.2341 → 1.2346": with the digits that it takes to show the step between them."""
    step, size = abs(new - old), max(abs(old), abs(new))
    digits = max(3, math.ceil(math.log10(size / step)) + 1) if 0 < step < math.inf else 3
    return f"{plain_number(old, digits)} → {plain_number(new, digits)}"


def counted(n: float, thing: str) -> str:
    """Such as "1 grey level" or "2.5 grey levels"."""
    number = plain_number(n)
    return f"{number} {thing}{'' if number == '1' else 's'}"


def format_value(value: float | None, unit: str) -> str:
    if value is None:
        return "–"
    if unit == "share":
        return f"{value:.1%}"
    return f"{100 * value:+z.1f}" if unit == "points" else plain_number(value)
