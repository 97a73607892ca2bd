"""Turns a table's column into a concept: its values, and each row's probabilities."""

from collections.abc import Collection
from dataclasses import dataclass

import numpy as np

from conceptlever.core.concepts import YES_NO, Concept
from conceptlever.core.edits import TRUTH_WORDS
from conceptlever.core.errors import LeverError, argument, listed, unknown_name
from conceptlever.data.limits import MOST_CELLS, MOST_CONCEPTS, check_limit
from conceptlever.data.tables.columns import MOST_RATING_STEPS, MOST_VALUES, Column, folded

MINUS_ONE = {"unknown": np.nan, "no": 0.0, "yes": 1.0}
BLANK = {"unknown": np.nan, "no": 0.0}
# A column that holds nothing but one of these marks says yes with it.
MARKS = ("x", "+", "*", "×", "✓", "✔", "☑", "√", "✗", "✘")
MERGED_NOTE = "Values that differ only in case, spacing or a full stop count as one"


@dataclass(frozen=True)
class CodedConcept:
    """A concept's values, its labels (N x its columns), and a remark for the data's notes."""

    values: tuple[str, ...]
    labels: np.ndarray
    remark: str = ""


def check_choice(option: str, value: str, choices: Collection[str]) -> None:
    if value not in choices:
        raise unknown_name(f"{argument(option)} value", value, choices)


def looks_yes_no(column: Column) -> bool:
    """Whether it holds yes/no answers or probabilities, perhaps with a code such as -1 or 99."""
    numbers = _as_yes_no_numbers(column)
    return numbers is not None and (not _out_of_range(numbers).any() or _has_stray_code(numbers))


def code_concept(
    column: Column, minus_one: str | None, blank: str, named: bool, known: Concept | None
) -> CodedConcept:
    """Read a column as a concept.

    Args:
        minus_one: A key of `MINUS_ONE`: what -1 means in a yes/no column.
        blank: A key of `BLANK`: what an empty cell means there.
        named: Whether the user named it as a concept. Then any whole numbers are its values.
        known: A model's concept of that name. It settles the kind, which a few rows may not show.
    """
    if column.ranges:
        return _categorical(column, named=True)
    if known is not None and known.values != YES_NO:
        column = Column(column.name, column.cells, column.place, known.values)
        if len(column.words):
            return _categorical(column, named=True)
        blank = "unknown"
    numbers = _as_yes_no_numbers(column)
    if numbers is not None and not _out_of_range(numbers).any():
        return _yes_no(column, numbers, minus_one, blank)
    if numbers is not None and (known is not None or (_has_stray_code(numbers) and not named)):
        raise _not_yes_no(column, _out_of_range(numbers))
    not_numeric = np.isnan(column.numbers)
    if not named and not_numeric.sum() == 1 and set(column.numbers[~not_numeric]) == {0, 1}:
        raise _not_yes_no(column, not_numeric)
    if column.is_measurement and not column.is_whole:
        column.require_numbers()
        raise LeverError(
            f"Column {column.name!r} has {column.cell(_out_of_range(column.numbers))}, so it holds "
            f"neither probabilities nor a rating. Correct the cell, divide the column into "
            f"ranges with {argument('bins')}, or leave it out with {argument('ignore')}."
        )
    return _categorical(column, named)


def _not_yes_no(column: Column, stray: np.ndarray) -> LeverError:
    return LeverError(
        f"Column {column.name!r} is a yes/no concept, but has {column.cell(stray)}. Make that 0, 1 "
        f"or blank. If the column is a rating, name it in {argument('concepts')}."
    )


def _as_yes_no_numbers(column: Column) -> np.ndarray | None:
    """Each word as a number, with yes as 1 and no as 0; None if there are other words."""
    if holds_marks(column):
        return np.ones(len(column.words))
    numbers = column.numbers.copy()
    for index in np.flatnonzero(np.isnan(numbers)):
        word = folded(column.words[index])
        if word in TRUTH_WORDS:
            numbers[index] = TRUTH_WORDS[word]
        elif word != "unknown":
            return None
    return numbers


def holds_marks(column: Column) -> bool:
    marks = set(map(folded, column.words[:3]))
    return len(marks) == 1 and marks <= set(MARKS)


def _out_of_range(numbers: np.ndarray) -> np.ndarray:
    return ((numbers < 0) & (numbers != -1)) | (numbers > 1)


def _has_stray_code(numbers: np.ndarray) -> bool:
    """Whether the values are 0, 1 and one code such as 9 or 99. With 2, it would be a rating."""
    distinct = set(np.unique(numbers[~np.isnan(numbers)])[:4].tolist())
    return len(distinct) == 3 and distinct > {0, 1} and 2 not in distinct


def _yes_no(column: Column, numbers: np.ndarray, minus_one: str | None, blank: str) -> CodedConcept:
    negative, remark = numbers == -1, ""
    if negative.any():
        if minus_one is None and (np.abs(numbers) < 1).any():
            raise LeverError(
                f"Column {column.name!r} has {column.cell(negative)}, beside values from 0 to 1. "
                f"Say what -1 means with {argument('minus_one')}, one of {listed(MINUS_ONE)}."
            )
        numbers = np.where(negative, MINUS_ONE[minus_one or "no"], numbers)
        remark = f"-1 is read as {minus_one or 'no'}"
    labels = np.append(numbers, np.nan).astype(np.float32)[column.codes]
    # `blank` applies only to empty cells. NA and the like always mean unknown.
    if blank != "unknown" and (empty := column.cells.equal("")).any():
        labels[empty], numbers = BLANK[blank], np.append(numbers, BLANK[blank])
    distinct = np.unique(numbers[~np.isnan(numbers)])
    if len(distinct) < 2 and holds_marks(column) and column.cells.equal("").any():
        remark = (
            "Only the marked cells are known, so nothing can be learnt. If an empty cell means "
            f"no, use {argument('blank', 'no')}"
        )
    elif len(distinct) < 2:
        remark = "Constant, so nothing can be learnt" if len(distinct) else "No row is labelled"
    elif (distinct % 1 > 0).any():
        remark = remark or "Read as probabilities"
    return CodedConcept(YES_NO, labels[:, None], remark)


def _categorical(column: Column, named: bool) -> CodedConcept:
    if column.is_measurement and not named:
        column.require_numbers()
    values, index = column.as_categories()
    # Free text hardly ever repeats, so a short table is allowed fewer different values.
    most = np.clip((index >= 0).sum() // 2, MOST_RATING_STEPS, MOST_VALUES)
    if not named and (len(values) > most or column.is_measurement):
        raise LeverError(
            f"Column {column.name!r} has {len(values)} different values, too many for a concept. "
            f"If it identifies a patient or the like, pass it to {argument('split_by')}. If it is "
            f"a concept after all, name it in {argument('concepts')}; a measurement takes "
            f"{argument('bins')}, and lists take {argument('multi_value')}. Otherwise leave the "
            f"column out with {argument('ignore')}."
        )
    check_limit(f"Column {column.name!r}", len(values), "values", MOST_CONCEPTS)
    check_limit(f"Column {column.name!r}", len(values) * len(index), "concept labels", MOST_CELLS)
    remark = ""
    if len(values) == 1:
        # A concept needs two values; a model that knows the real others maps this one by name.
        values, index = (f"not {values[0]}", *values), np.where(index < 0, -1, 1)
        remark = "Constant, so nothing can be learnt"
    elif column.ranges:
        remark = "Divided into ranges"
    elif any(folded(value) in TRUTH_WORDS for value in values):
        remark = "Read as categories, having other words beside yes or no"
    elif not column.is_numeric and not np.isnan(column.numbers).all():
        remark = "Read as categories, having words beside numbers"
    elif len(values) < len(column.words) and not column.is_numeric:
        remark = MERGED_NOTE
    labels = (index[:, None] == np.arange(len(values))).astype(np.float32)
    labels[index < 0] = np.nan
    return CodedConcept(values, labels[:, 1:] if len(values) == 2 else labels, remark)
