"""How a report describes a figure: its label, its unit, and whether it is exact or a bound."""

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


def format_value(value: float | None, unit: str) -> str:
    if value is None:
        return "–"
    if unit == "share":
        return f"{value:.1%}"
    return f"{100 * value:+.1f}" if unit == "points" else f"{value:.3g}"
