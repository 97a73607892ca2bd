"""Gives each row of a table its split, and refuses splits that leak."""

import os
from collections.abc import Sequence
from typing import cast

import numpy as np
import pandas as pd

from conceptlever.core.errors import LeverError, argument, listed
from conceptlever.core.schema import Schema
from conceptlever.data.drawn_splits import EarlierSplit, draw_splits
from conceptlever.data.input_keys import cell_matrix, has_few_combinations, input_keys, keys_of
from conceptlever.data.inputs.base import Inputs
from conceptlever.data.inputs.images import ImageFiles
from conceptlever.data.inputs.text import TextInputs
from conceptlever.data.splits import (
    DEFAULT_SPLIT_NOTE,
    SPLIT_SPELLINGS,
    SPLITS,
    assign_splits,
    first_leak,
    split_digest,
)
from conceptlever.data.tables.coding.input_columns import content_keys
from conceptlever.data.tables.coding.input_values import Cells
from conceptlever.data.tables.column_roles import Roles
from conceptlever.data.tables.columns import Column, folded
from conceptlever.data.tables.table_set import (
    TableSet,
    folder_split,
    siblings_of,
    split_of,
    splits_by_folder,
)


def split_rows(
    table: TableSet,
    roles: Roles,
    inputs: Inputs | dict[str, Cells],
    labels: np.ndarray,
    schema: Schema | None,
) -> tuple[np.ndarray, EarlierSplit, list[str]]:
    """Each row's split, that of earlier releases, and notes.

    A column states the split, or the tables' names, or the folders'. Otherwise it is drawn.
    """
    given, note = _given_split(table, roles.split)
    if given is None and (by_folder := _folders_split(table, inputs)):
        # A model that was trained on a random split of these rows has to keep its test rows.
        if schema is not None:
            drawn = _earlier_split(roles, inputs, labels, None)
            if schema.split == split_digest(drawn):
                return drawn, EarlierSplit(drawn, schema.split), [note]
        given, note = by_folder
    return _checked_split(table, roles, inputs, labels, given, note)


def _checked_split(
    table: TableSet,
    roles: Roles,
    inputs: Inputs | dict[str, Cells],
    labels: np.ndarray,
    given: np.ndarray | None,
    note: str,
) -> tuple[np.ndarray, EarlierSplit, list[str]]:
    notes = [note]
    if len(table.paths) == 1 and (siblings := siblings_of(table.paths[0])):
        beside = siblings[0].parent == table.paths[0].parent
        folder = "its folder" if beside else "the folder above"
        names = listed(p.name if beside else f"{p.parent.name}/{p.name}" for p in siblings)
        notes.append(
            f"Only {table.paths[0].name} was read. Give {folder} instead to read it together "
            f"with {names}, each as its split."
        )
    if (
        given is None
        and isinstance(inputs, ImageFiles)
        and {"train", "test"} <= set(splits_by_folder(inputs.paths))
    ):
        notes.append(
            "Images lie in folders of training and of test images, which this split does not "
            "follow. To follow them, add a column 'split'."
        )
    if given is not None and "train" in given and "val" not in given:
        notes.append("A fifth of the training rows were set aside for validation.")
    # Rows with the same key must be in one split. Each entry has the column that the keys come
    # from, and a key for each row.
    keys: list[tuple[Column, np.ndarray]] = []
    subjects = files = None
    if roles.subject is not None:
        subjects = keys_of(_subject_names(roles.subject))[roles.subject.codes]
        keys.append((roles.subject, subjects))
        notes.append(f"Rows with the same {roles.subject.name!r} are in the same split.")
    if isinstance(inputs, ImageFiles):
        paths = _normal_paths(inputs)
        shared = len(os.path.commonpath(paths))  # without it, the data can move
        files = keys_of(path[shared:] for path in paths)
        keys.append((roles.inputs[0], files))
    if isinstance(inputs, dict):
        cells = cell_matrix(inputs)
        contents, discrete = keys_of(cells), has_few_combinations(cells.T)
    else:
        contents, discrete = input_keys(inputs), False
    split = draw_splits(given, labels, contents, subjects=subjects, files=files, discrete=discrete)
    for column, key in keys:
        # Check the table's own split first, so that the message names its splits and not the
        # validation rows that we took from it.
        _refuse_leak(column, key, split if given is None else given)
        _refuse_leak(column, key, split)
    # Two people may well write the same words or have the same numbers, so that is worth a note
    # but no refusal.
    if leak := first_leak(contents, split):
        what = "texts" if isinstance(inputs, TextInputs) else "rows with the same inputs"
        places = " and ".join(map(roles.inputs[0].place, leak))
        notes.append(f"Some {what} are in two splits, as in {places}.")
    earlier = _earlier_split(roles, inputs, labels, given)
    return split, EarlierSplit(earlier, split_digest(split)), notes


def _earlier_split(
    roles: Roles, inputs: Inputs | dict[str, Cells], labels: np.ndarray, given: np.ndarray | None
) -> np.ndarray:
    """The split that earlier releases gave this table. Saved models rest on every detail."""
    if roles.subject is not None:
        ranks = _ranks(_subject_names(roles.subject))[roles.subject.codes]
    elif isinstance(inputs, dict):
        ranks = np.lexsort((labels, content_keys(inputs))).argsort()
    elif isinstance(inputs, ImageFiles):
        ranks = _ranks(_normal_paths(inputs))
    else:
        ranks = _ranks(cast(TextInputs, inputs).texts)
    return assign_splits(given, labels, ranks)


def _given_split(table: TableSet, column: Column | None) -> tuple[np.ndarray | None, str]:
    by_file = [split_of(path) for path in table.paths]
    # A lone file of test rows is meant for an audit. Any other lone file is all the data there is.
    if len(by_file) == 1 and by_file != ["test"]:
        by_file = [None]
    # Folders say more than names that are all alike, as in train/test_results.csv.
    if len(by_file) > 1 and all(folders := splits_by_folder(table.paths)):
        by_file = by_file if all(by_file) and len(set(by_file)) > 1 else [None] * len(folders)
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


def _folders_split(
    table: TableSet, inputs: Inputs | dict[str, Cells]
) -> tuple[np.ndarray, str] | None:
    """The split that the folders of the tables state, or else those of the images."""
    by_table = splits_by_folder(table.paths)
    if folder_split(table.paths[0].resolve().parent.name) == "test" and len(by_table) == 1:
        by_table = ["test" if siblings_of(table.paths[0]) else None]
    if all(by_table):
        names = listed(f"{path.resolve().parent.name}/{path.name}" for path in table.paths)
        return np.array(by_table)[table.files], f"Each table's folder is its split: {names}."
    if any(by_table):
        raise LeverError(
            f"The folder of {table.paths[by_table.index(None)]} does not say which split it is, "
            f"as the others do. Put one of {listed(SPLITS)} in its name."
        )
    by_image = splits_by_folder(inputs.paths) if isinstance(inputs, ImageFiles) else []
    if all(by_image) and "train" in by_image and len(set(by_image)) > 1:
        return np.array(by_image), "The splits are those of the folders that the images lie in."
    return None


def _subject_names(column: Column) -> list[str]:
    """One for each of the column's `words`."""
    column.require_filled("the keys to split by")
    # Read as floats, long serial numbers would lose their last digits and merge.
    return [folded(word).removesuffix(".0") for word in column.words]


def _normal_paths(images: ImageFiles) -> list[str]:
    return [os.path.normpath(path) for path in images.paths]


def _ranks(words: Sequence[str]) -> np.ndarray:
    return pd.factorize(np.array(words, dtype=object), sort=True)[0]


def _refuse_leak(column: Column, keys: np.ndarray, split: np.ndarray) -> None:
    if leak := first_leak(keys, split):
        first, row = leak
        raise LeverError(
            f"{column.words[column.codes[row]]!r} of column {column.name!r} is in two splits: "
            f"{split[first]} ({column.place(first)}) and {split[row]} "
            f"({column.place(row)}). That would make the test figures too good. Keep it in one."
        )
