"""Every figure that a report can hold: its label, its unit, and what kind of truth it is."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Term:
    """`bound` says how the figure relates to the truth on its rows, apart from sampling error."""

    label: str
    unit: str
    bound: str
    meaning: str


GLOSSARY = {
    "accuracy": Term("Accuracy", "share", "exact", "Test rows classified correctly, unedited."),
    "corrected_accuracy": Term(
        "Corrected accuracy",
        "share",
        "exact",
        "The same, with every labelled concept set to its true value.",
    ),
    "correction_gain": Term(
        "Gain from corrections", "points", "exact", "The difference of the two, row by row."
    ),
    "concept_distance_median": Term(
        "Concept distance, median",
        "L2 over concept probabilities",
        "exact",
        "The smallest change of the concepts, within 0 to 1, that flips a correct prediction. "
        "Only for models whose head takes concepts.",
    ),
    "flippable_share": Term(
        "Rows that wrong answers flip",
        "share",
        "lower bound",
        "Correct predictions that the search could flip by setting concepts.",
    ),
    "wrong_answers_median": Term(
        "Wrong answers, median",
        "concepts",
        "upper bound",
        "The fewest concepts that someone must set to flip one of those rows.",
    ),
}


def shown(value: float | None, unit: str) -> str:
    """A figure as people read it."""
    if value is None:
        return "–"
    if unit == "share":
        return f"{value:.1%}"
    return f"{100 * value:+.1f}" if unit == "points" else f"{value:.3g}"
