"""How a report describes a figure: its label, its unit, and what kind of truth it is."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Term:
    """`bound` says how the figure relates to the truth on its rows, apart from sampling error."""

    label: str
    unit: str
    bound: str
    meaning: str


def shown(value: float | None, unit: str) -> str:
    """A figure as people read it."""
    if value is None:
        return "–"
    if unit == "share":
        return f"{value:.1%}"
    return f"{100 * value:+.1f}" if unit == "points" else f"{value:.3g}"
