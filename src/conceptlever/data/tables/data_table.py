"""Makes `ConceptData` of a table whose rows are samples."""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import torch

from conceptlever.core.errors import LeverError, argument, listed
from conceptlever.core.schema import Schema
from conceptlever.data.dataset import ConceptData
from conceptlever.data.inputs.base import Inputs, TensorInputs
from conceptlever.data.inputs.images import ImageFiles
from conceptlever.data.inputs.text import TextInputs
from conceptlever.data.splits import DEFAULT_SPLIT_NOTE, SPELLINGS, SPLITS, first_leak, settle_split
from conceptlever.data.tables.coding import MERGED
from conceptlever.data.tables.columns import MOST_STEPS, Column, folded
from conceptlever.data.tables.concept_columns import read_concepts
from conceptlever.data.tables.roles import COLUMN_OPTIONS, Roles, are_text, assign_roles
from conceptlever.data.tables.sheets import Sheet, set_name, siblings_of, split_of

TABLE_OPTIONS = (*COLUMN_OPTIONS, "minus_one", "blank", "sheet")


def load_tables(
    paths: Sequence[Path],
    options: dict[str, Any],
    like: Schema | None,
    *,
    partial: bool = False,
    classless: bool = False,
) -> ConceptData:
    """Read tables with the same columns, as `load_data` describes.

    Args:
        like: The schema of a model that the data is meant for.
        partial: Image files may be missing.
        classless: The table may lack a column of classes.
    """
    sheet = Sheet.read(paths, options.get("sheet"))
    roles = assign_roles(sheet, options, like)
    classes, labels, label_notes = _labels(sheet, roles, classless)
    inputs, input_notes = _inputs(sheet, roles, like, partial)
    concept_set, concepts, concept_notes = read_concepts(roles.concepts, len(labels), options, like)
    split, split_notes = _split(sheet, roles, inputs, labels)
    first = paths[0].absolute()
    return ConceptData(
        inputs,
        torch.from_numpy(labels).long(),
        torch.from_numpy(concepts),
        split,
        concept_set,
        classes,
        name=first.stem if len(paths) == 1 else set_name(first) or first.parent.name,
        notes=(*label_notes, *roles.notes, *input_notes, *concept_notes, *split_notes),
    )


def load_table_inputs(paths: Sequence[Path], options: dict[str, Any], like: Schema) -> Inputs:
    """The inputs alone, from tables that need no other column."""
    sheet = Sheet.read(paths, options.get("sheet"))
    return _inputs(sheet, assign_roles(sheet, options, like), like)[0]


def _labels(
    sheet: Sheet, roles: Roles, classless: bool
) -> tuple[tuple[str, ...], np.ndarray, list[str]]:
    if classless and not roles.labels:
        return (), np.full(len(sheet.files), -1), []
    if len(roles.labels) != 1:
        names = listed((c.name for c in roles.labels or sheet.columns.values()), 20)
        raise LeverError(
            f"Which column of {sheet.paths[0]} holds the class? Name it with {argument('label')}. "
            f"Choose from: {names}."
        )
    column = roles.labels[0]
    classes, labels = column.as_categories()
    if not classes:
        raise LeverError(f"Column {column.name!r} should hold the classes, but is blank.")
    if column.is_measurement and not column.is_whole and len(classes) > MOST_STEPS:
        raise LeverError(
            f"Column {column.name!r} holds measurements, not classes. Name the column of classes "
            f"with {argument('label')}."
        )
    notes = [f"The classes are in column {column.name!r}."]
    if len(classes) < len(column.words) and not column.is_numeric:
        notes.append(f"{MERGED}: {column.name!r}.")
    if blank := int((labels < 0).sum()):
        notes.append(f"Rows without a class: {blank}.")
    return classes, labels, notes


def _inputs(
    sheet: Sheet, roles: Roles, like: Schema | None, partial: bool = False
) -> tuple[Inputs, list[str]]:
    for column in roles.inputs:
        column.require_filled("inputs")
    first = roles.inputs[0]
    if len(roles.inputs) == 1 and first.holds_images:
        names, notes = tuple(first.as_words("inputs")), []
        if moved := sheet.moved_images(first):
            start, paths = moved
            notes = [f"In the paths, {start!r} is taken for the folder of the table."]
        else:
            paths = [sheet.image_path(first, row) for row in range(len(names))]
        if partial:
            return ImageFiles(tuple(path.absolute() for path in paths), names), notes
        return ImageFiles.checked(paths, names), notes
    if are_text(roles.inputs, like):
        return TextInputs(tuple(first.as_words("inputs"))), []
    values = np.stack([column.as_numbers() for column in roles.inputs], axis=1)
    spelt = {folded(name): name for name in like.input_columns} if like else {}
    names = tuple(spelt.get(folded(column.name), column.name) for column in roles.inputs)
    return TensorInputs(torch.from_numpy(values).float(), columns=names), []


def _split(
    sheet: Sheet, roles: Roles, inputs: Inputs, labels: np.ndarray
) -> tuple[np.ndarray, list[str]]:
    given, note = _given_split(sheet, roles.split)
    notes = [note]
    if len(sheet.paths) == 1 and (siblings := siblings_of(sheet.paths[0])):
        notes.append(
            f"Only {sheet.paths[0].name} was read. Give its folder instead to read it together "
            f"with {listed(path.name for path in siblings)}, each as its split."
        )
    if given is not None and "train" in given and "val" not in given:
        notes.append("A fifth of the training rows were set aside for validation.")
    # What may not be in two splits, as the column that says it and a key for each row.
    keys: list[tuple[Column, np.ndarray]] = []
    if roles.owner is not None:
        roles.owner.require_filled("the owners of the rows")
        keys.append((roles.owner, _owner_keys(roles.owner)))
        notes.append(f"Rows with the same {roles.owner.name!r} are in the same split.")
    if isinstance(inputs, ImageFiles):
        files = np.array([os.path.normpath(path) for path in inputs.paths], dtype=object)
        keys.append((roles.inputs[0], pd.factorize(files, sort=True)[0]))
        split = settle_split(given, labels, keys[0][1])
    else:
        # Ranks follow a row's content, so that its place does not pick its split.
        contents = _contents(inputs)
        ranks = contents if inputs.are_text else np.lexsort((labels, contents)).argsort()
        split = settle_split(given, labels, keys[0][1] if keys else ranks)
        # Two people may well write the same words or have the same numbers, so that is worth a
        # note but no refusal.
        if leak := first_leak(contents, split):
            what = "texts" if inputs.are_text else "rows with the same inputs"
            places = " and ".join(map(roles.inputs[0].place, leak))
            notes.append(f"Some {what} are in two splits, as in {places}.")
    for column, key in keys:
        # Blame the table's own split where it is at fault, not the validation rows cut from it.
        _refuse_leak(column, key, split if given is None else given)
        _refuse_leak(column, key, split)
    return split, notes


def _given_split(sheet: Sheet, column: Column | None) -> tuple[np.ndarray | None, str]:
    by_file = [split_of(path) for path in sheet.paths]
    # A lone file of test rows is meant for an audit. Any other lone file is all the data there is.
    if len(by_file) == 1 and by_file != ["test"]:
        by_file = [None]
    if any(by_file) and not all(by_file) and column is None:
        raise LeverError(
            f"The name of {sheet.paths[by_file.index(None)]} does not say which split it is, as "
            f"the others do. Put one of {listed(SPLITS)} in it."
        )
    if column is not None:
        column.require_filled("the split")
        splits = np.array([SPELLINGS.get(folded(word), "") for word in column.words])
        if not all(splits):
            raise LeverError(
                f"Column {column.name!r} has {column.cell(splits == '')}, but must say "
                f"{listed(SPLITS)}. To do without it, use {argument('ignore')}."
            )
        return splits[column.codes], f"The splits are those of column {column.name!r}."
    if all(by_file):
        names = listed(path.name for path in sheet.paths)
        return np.array(by_file)[sheet.files], f"Each file is a split: {names}."
    return None, DEFAULT_SPLIT_NOTE


def _owner_keys(column: Column) -> np.ndarray:
    # Read as floats, long serial numbers would lose their last digits and merge.
    words = np.array([folded(word).removesuffix(".0") for word in column.words], dtype=object)
    return pd.factorize(words, sort=True)[0][column.codes]


def _contents(inputs: Inputs) -> np.ndarray:
    """A number for each row, which rows with the same inputs share."""
    if isinstance(inputs, TextInputs):
        return pd.factorize(np.array(inputs.texts, dtype=object), sort=True)[0]
    values = inputs.take(torch.arange(len(inputs))).numpy()[:, np.argsort(inputs.columns)]
    return pd.util.hash_pandas_object(pd.DataFrame(values), index=False).to_numpy()


def _refuse_leak(column: Column, keys: np.ndarray, split: np.ndarray) -> None:
    if leak := first_leak(keys, split):
        first, row = leak
        raise LeverError(
            f"{column.words[column.codes[row]]!r} of column {column.name!r} is in two splits: "
            f"{split[first]} ({column.place(first)}) and {split[row]} "
            f"({column.place(row)}). That would flatter the test figures; keep it in one."
        )
