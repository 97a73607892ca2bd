"""Reads a table with a row for each sample into `ConceptData`."""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import torch

from conceptlever.core.errors import LeverError, argument, listed
from conceptlever.core.schema import Schema
from conceptlever.data.concept_data import ConceptData
from conceptlever.data.inputs.base import Inputs
from conceptlever.data.inputs.images import ImageFiles
from conceptlever.data.inputs.text import TextInputs
from conceptlever.data.splits import (
    DEFAULT_SPLIT_NOTE,
    SPLIT_SPELLINGS,
    SPLITS,
    assign_splits,
    first_leak,
)
from conceptlever.data.tables.column_roles import COLUMN_OPTIONS, Roles, are_text, assign_roles
from conceptlever.data.tables.columns import MOST_RATING_STEPS, Column, folded
from conceptlever.data.tables.concept_columns import read_concepts
from conceptlever.data.tables.concept_values import MERGED_NOTE
from conceptlever.data.tables.input_columns import content_keys, encode_cells, read_cells
from conceptlever.data.tables.input_values import Cells
from conceptlever.data.tables.table_set import TableSet, set_name, siblings_of, split_of

TABLE_OPTIONS = (*COLUMN_OPTIONS, "minus_one", "blank", "sheet")


def load_tables(
    paths: Sequence[Path],
    options: dict[str, Any],
    schema: Schema | None,
    *,
    partial: bool = False,
    classless: bool = False,
) -> ConceptData:
    """Read tables with the same columns, as `load_data` describes.

    Args:
        schema: The schema of a model that the data is meant for.
        partial: Image files may be missing.
        classless: The table may lack a column of classes.
    """
    table = TableSet.read(paths, options.get("sheet"))
    roles = assign_roles(table, options, schema)
    classes, labels, label_notes = _labels(table, roles, classless)
    inputs, input_notes = _inputs(table, roles, schema, partial)
    concept_set, concepts, concept_notes = read_concepts(
        roles.concepts, len(labels), options, schema
    )
    split, split_notes = _split(table, roles, inputs, labels)
    if isinstance(inputs, dict):
        inputs = encode_cells(inputs, schema, split == "train")
    first = paths[0].absolute()
    return ConceptData(
        inputs,
        torch.from_numpy(labels).long(),
        torch.from_numpy(concepts),
        split,
        concept_set,
        classes,
        name=first.stem if len(paths) == 1 else set_name(first) or first.parent.name,
        notes=(
            *label_notes,
            *roles.notes,
            *input_notes,
            *concept_notes,
            *split_notes,
            *inputs.coding_notes,
        ),
    )


def load_table_inputs(paths: Sequence[Path], options: dict[str, Any], schema: Schema) -> Inputs:
    """The inputs alone, from tables that need no other column."""
    table = TableSet.read(paths, options.get("sheet"))
    inputs = _inputs(table, assign_roles(table, options, schema), schema)[0]
    return encode_cells(inputs, schema, None) if isinstance(inputs, dict) else inputs


def _labels(
    table: TableSet, roles: Roles, classless: bool
) -> tuple[tuple[str, ...], np.ndarray, list[str]]:
    if classless and not roles.labels:
        return (), np.full(len(table.files), -1), []
    if len(roles.labels) != 1:
        names = listed((c.name for c in roles.labels or table.columns.values()), 20)
        raise LeverError(
            f"Which column of {table.paths[0]} holds the class? Name it with {argument('label')}. "
            f"Choose from: {names}."
        )
    column = roles.labels[0]
    classes, labels = column.as_categories()
    if not classes:
        raise LeverError(f"Column {column.name!r} should hold the classes, but is blank.")
    if column.is_measurement and not column.is_whole and len(classes) > MOST_RATING_STEPS:
        raise LeverError(
            f"Column {column.name!r} holds measurements, not classes. Name the column of classes "
            f"with {argument('label')}."
        )
    notes = [f"The classes are in column {column.name!r}."]
    if len(classes) < len(column.words) and not column.is_numeric:
        notes.append(f"{MERGED_NOTE}: {column.name!r}.")
    if blank := int((labels < 0).sum()):
        notes.append(f"Rows without a class: {blank}.")
    return classes, labels, notes


def _inputs(
    table: TableSet, roles: Roles, schema: Schema | None, partial: bool = False
) -> tuple[Inputs | dict[str, Cells], list[str]]:
    """Images or texts; or else the cells of columns, whose encoding has to wait for the split."""
    first = roles.inputs[0]
    if len(roles.inputs) == 1 and first.holds_images:
        names, notes = tuple(first.as_words("inputs")), []
        if moved := table.moved_images(first):
            start, paths = moved
            notes = [f"In the paths, {start!r} is taken for the folder of the table."]
        else:
            paths = [table.image_path(first, row) for row in range(len(names))]
        if partial:
            return ImageFiles(tuple(path.absolute() for path in paths), names), notes
        return ImageFiles.checked(paths, names), notes
    if are_text(roles.inputs, schema):
        return TextInputs(tuple(first.as_words("inputs"))), []
    return read_cells(roles.inputs, schema), []


def _split(
    table: TableSet, roles: Roles, inputs: Inputs | dict[str, Cells], labels: np.ndarray
) -> tuple[np.ndarray, list[str]]:
    given, note = _given_split(table, roles.split)
    notes = [note]
    if len(table.paths) == 1 and (siblings := siblings_of(table.paths[0])):
        notes.append(
            f"Only {table.paths[0].name} was read. Give its folder instead to read it together "
            f"with {listed(path.name for path in siblings)}, each as its split."
        )
    if given is not None and "train" in given and "val" not in given:
        notes.append("A fifth of the training rows were set aside for validation.")
    # Rows with the same key must be in one split. Each entry has the column that the keys come
    # from, and a key for each row.
    keys: list[tuple[Column, np.ndarray]] = []
    if roles.subject is not None:
        roles.subject.require_filled("the keys to split by")
        keys.append((roles.subject, _subject_keys(roles.subject)))
        notes.append(f"Rows with the same {roles.subject.name!r} are in the same split.")
    if isinstance(inputs, ImageFiles):
        files = np.array([os.path.normpath(path) for path in inputs.paths], dtype=object)
        keys.append((roles.inputs[0], pd.factorize(files, sort=True)[0]))
        split = assign_splits(given, labels, keys[0][1])
    else:
        # Rows are ranked by their content, so that reordering the table changes no row's split.
        contents, are_texts = _content_keys(inputs), isinstance(inputs, TextInputs)
        ranks = contents if are_texts else np.lexsort((labels, contents)).argsort()
        split = assign_splits(given, labels, keys[0][1] if keys else ranks)
        # Two people may well write the same words or have the same numbers, so that is worth a
        # note but no refusal.
        if leak := first_leak(contents, split):
            what = "texts" if are_texts else "rows with the same inputs"
            places = " and ".join(map(roles.inputs[0].place, leak))
            notes.append(f"Some {what} are in two splits, as in {places}.")
    for column, key in keys:
        # Check the table's own split first, so that the message names its splits and not the
        # validation rows that we took from it.
        _refuse_leak(column, key, split if given is None else given)
        _refuse_leak(column, key, split)
    return split, notes


def _given_split(table: TableSet, column: Column | None) -> tuple[np.ndarray | None, str]:
    by_file = [split_of(path) for path in table.paths]
    # A lone file of test rows is meant for an audit. Any other lone file is all the data there is.
    if len(by_file) == 1 and by_file != ["test"]:
        by_file = [None]
    if any(by_file) and not all(by_file) and column is None:
        raise LeverError(
            f"The name of {table.paths[by_file.index(None)]} does not say which split it is, as "
            f"the others do. Put one of {listed(SPLITS)} in it."
        )
    if column is not None:
        column.require_filled("the split")
        splits = np.array([SPLIT_SPELLINGS.get(folded(word), "") for word in column.words])
        if not all(splits):
            raise LeverError(
                f"Column {column.name!r} has {column.cell(splits == '')}, but must say "
                f"{listed(SPLITS)}. To do without it, use {argument('ignore')}."
            )
        return splits[column.codes], f"The splits are those of column {column.name!r}."
    if all(by_file):
        names = listed(path.name for path in table.paths)
        return np.array(by_file)[table.files], f"Each file is a split: {names}."
    return None, DEFAULT_SPLIT_NOTE


def _subject_keys(column: Column) -> np.ndarray:
    # Read as floats, long serial numbers would lose their last digits and merge.
    words = np.array([folded(word).removesuffix(".0") for word in column.words], dtype=object)
    return pd.factorize(words, sort=True)[0][column.codes]


def _content_keys(inputs: Any) -> np.ndarray:
    """A number for each row, which rows with the same inputs share."""
    if isinstance(inputs, TextInputs):
        return pd.factorize(np.array(inputs.texts, dtype=object), sort=True)[0]
    return content_keys(inputs)


def _refuse_leak(column: Column, keys: np.ndarray, split: np.ndarray) -> None:
    if leak := first_leak(keys, split):
        first, row = leak
        raise LeverError(
            f"{column.words[column.codes[row]]!r} of column {column.name!r} is in two splits: "
            f"{split[first]} ({column.place(first)}) and {split[row]} "
            f"({column.place(row)}). That would make the test figures too good. Keep it in one."
        )
