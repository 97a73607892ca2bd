"""Reads the classes from one column or one-hot columns, and finds concepts that repeat them."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from conceptlever.core.concepts import YES_NO, ConceptSet
from conceptlever.core.errors import LeverError, argument, listed
from conceptlever.data.tables.coding.concept_values import (
    MERGED_NOTE,
    code_concept,
    holds_marks,
    looks_yes_no,
)
from conceptlever.data.tables.column_roles import Roles
from conceptlever.data.tables.columns import MOST_RATING_STEPS, Column
from conceptlever.data.tables.recoding import advice_on_values, with_unknown
from conceptlever.data.tables.table_set import TableSet

# A concept gives the class away if it does so in this many rows, spread over the table. With fewer
# than the least for each of its values, that may be chance.
COMPARED_ROWS, LEAST_ROWS_FOR_A_VALUE = 5000, 4

Classes = tuple[tuple[str, ...], np.ndarray, list[str]]


def read_classes(
    table: TableSet, roles: Roles, options: dict[str, Any], classless: bool
) -> Classes:
    """The classes' names, each row's index among them (-1 for unknown), and notes."""
    columns = [with_unknown(column, options.get("unknown", [])) for column in roles.labels]
    if classless and not columns:
        return (), np.full(len(table.files), -1), []
    if columns and roles.one_hot:
        classes, labels, notes = _from_one_hot(columns, options.get("minus_one"))
    elif len(columns) == 1:
        classes, labels, notes = _from_column(columns[0], options)
    else:
        names = listed((c.name for c in columns or table.columns.values()), 20)
        raise LeverError(
            f"Which column of {table.paths[0]} holds the class? Name it with {argument('label')}, "
            f"or name a yes/no column for each class. Choose from: {names}."
        )
    if blank := int((labels < 0).sum()):
        notes.append(f"Rows without a class: {blank}.")
    return classes, labels, notes


def _from_column(column: Column, options: dict[str, Any]) -> Classes:
    classes, labels = column.as_categories()
    if not classes:
        raise LeverError(f"Column {column.name!r} should hold the classes, but is blank.")
    if column.is_measurement and not column.is_whole and len(classes) > MOST_RATING_STEPS:
        raise LeverError(
            f"Column {column.name!r} holds measurements, not classes. Name the column of classes "
            f"with {argument('label')}, or divide it into ranges with {argument('bins')}."
        )
    notes = [f"The classes are in column {column.name!r}."]
    if options.get("blank") == "no" and holds_marks(column):
        return YES_NO, np.where(column.cells.equal(""), 0, np.where(labels < 0, -1, 1)), notes
    if len(classes) < len(column.words) and not column.is_numeric:
        notes.append(f"{MERGED_NOTE}: {column.name!r}.")
    return classes, labels, notes + advice_on_values(column, is_class=True)


def _from_one_hot(columns: Sequence[Column], minus_one: str | None) -> Classes:
    marked = np.stack([_marked_rows(column, minus_one) for column in columns], axis=1)
    classes = tuple(column.name for column in columns)
    if len(twice := np.flatnonzero(marked.sum(1) > 1)):
        raise LeverError(
            f"Each row can have one class, but {columns[0].place(twice[0])} has "
            f"{listed(np.array(classes)[marked[twice[0]]])}. In all, {len(twice)} rows have "
            f"several. For a yes/no task, name one column in {argument('label')}."
        )
    notes = [f"Each of these columns is a class, in this order: {listed(classes, 20)}."]
    if not marked.any(0).all():
        notes.append(f"Classes without rows: {listed(np.array(classes)[~marked.any(0)])}.")
    return classes, np.where(marked.any(1), marked.argmax(1), -1), notes


def _marked_rows(column: Column, minus_one: str | None) -> np.ndarray:
    if looks_yes_no(column) and set(column.numbers[~np.isnan(column.numbers)]) <= {-1, 0, 1}:
        return code_concept(column, minus_one, "no", named=True, known=None).labels[:, 0] == 1
    raise LeverError(
        f"With several columns in {argument('label')}, each is a class and holds yes or no. "
        f"Column {column.name!r} has {listed(column.words, 5)}."
    )


def giveaway_notes(concept_set: ConceptSet, concepts: np.ndarray, labels: np.ndarray) -> list[str]:
    """Notes on concepts that are the class under another name."""
    rows = np.flatnonzero(labels >= 0)
    rows = rows[np.random.default_rng(0).permutation(len(rows))[:COMPARED_ROWS]]
    concepts, labels = concepts[rows], labels[rows]
    alone = [c.name for c in concept_set if _settles_class(concepts[:, c.columns], labels)]
    rest = [c for c in concept_set if c.values == YES_NO and c.name not in alone]
    marked = concepts[:, [concept.columns[0] for concept in rest]] == 1
    together = [rest[column].name for column in sorted(_other_classes(marked, labels))]
    if len(together) == 1:
        alone, together = alone + together, []
    notes = []
    if alone:
        notes.append(
            f"Each of these concepts gives the class away: {listed(alone, 20)}. If it only "
            f"repeats the class, leave it out with {argument('ignore')}, or corrections will "
            "seem to help more than they do."
        )
    if together:
        notes.append(
            f"Together, {listed(together, 20)} give the class away, as one-hot columns do. If "
            f"they are classes, name them all in {argument('label')}."
        )
    return notes


def _settles_class(columns: np.ndarray, labels: np.ndarray) -> bool:
    """Whether all rows with the same value of a concept have the same class."""
    known = ~np.isnan(columns[:, 0])
    values = columns[known].argmax(1) if columns.shape[1] > 1 else columns[known, 0] >= 0.5
    count = len(np.unique(values))
    pairs = len(np.unique(values * (labels.max(initial=0) + 1) + labels[known]))
    enough = known.sum() >= LEAST_ROWS_FOR_A_VALUE * count
    return pairs == count and enough and len(np.unique(labels[known])) > 1


def _other_classes(marked: np.ndarray, labels: np.ndarray) -> list[int]:
    """Columns that, with one of two classes, mark every row exactly once."""
    for label in np.unique(labels) if len(np.unique(labels)) == 2 else ():
        covered, chosen = labels == label, []
        for column in np.argsort(-marked.sum(0), kind="stable"):
            if marked[:, column].any() and not (marked[:, column] & covered).any():
                covered = covered | marked[:, column]
                chosen.append(int(column))
        if covered.all() and len(labels) >= LEAST_ROWS_FOR_A_VALUE * (len(chosen) + 1):
            return chosen
    return []
