"""Turns a table's numeric and categorical input columns into a tensor, and fills in blanks."""

import logging
from collections.abc import Container, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from conceptlever.core.column_coding import ColumnCoding
from conceptlever.core.errors import LeverError, argument, listed
from conceptlever.core.schema import Schema
from conceptlever.data.inputs.base import Inputs, TensorInputs
from conceptlever.data.limits import MOST_CELLS, check_limit
from conceptlever.data.tables.coding.input_values import (
    ONE_HOT_NOTE,
    Cells,
    coding_notes,
    encode,
    holds_truth_words,
    is_constant,
    learn_coding,
)
from conceptlever.data.tables.columns import Column, folded
from conceptlever.data.tables.files.data_frame import read_frame
from conceptlever.data.tables.recoding import with_unknown, without_words
from conceptlever.data.tables.table_set import TableSet

log = logging.getLogger(__name__)


@dataclass(frozen=True, eq=False)
class TableInputs(TensorInputs):
    """Encoded columns. They keep their cells, as each model encodes them in its own way.

    Attributes:
        cells: By the names of the table's columns.
    """

    cells: dict[str, Cells] = field(default_factory=dict, repr=False)
    coding: tuple[ColumnCoding, ...] = ()
    coding_notes: tuple[str, ...] = ()

    @classmethod
    def encoded(cls, cells: dict[str, Cells], coding: Sequence[ColumnCoding]) -> "TableInputs":
        by_name = {folded(name): column for name, column in cells.items()}
        if differing := sorted(by_name.keys() ^ {folded(rule.name) for rule in coding}):
            raise LeverError(
                f"The model's input columns and the data's differ in {listed(differing)}."
            )
        pairs = [(rule, by_name[folded(rule.name)]) for rule in coding]
        names = tuple(name for rule in coding for name in rule.input_names)
        check_limit("The encoded table", len(pairs[0][1]) * len(names), "input cells", MOST_CELLS)
        values = torch.from_numpy(np.concatenate([encode(*pair) for pair in pairs], axis=1))
        return cls(values, None, names, cells, tuple(coding), coding_notes(pairs))

    @classmethod
    def learnt(cls, cells: dict[str, Cells], training: np.ndarray) -> "TableInputs":
        """Encode by what the `training` rows (a mask) hold, or all rows if there are none."""
        rows = training if training.any() else ~training
        inputs = cls.encoded(
            cells, [learn_coding(name, column, rows) for name, column in cells.items()]
        )
        notes = list(inputs.coding_notes)
        if not training.any():
            changed = any(rule.values or pd.isna(cells[rule.name]).any() for rule in inputs.coding)
            notes += ["With no training rows, all rows stand in for them here."] * changed
        elif constant := [name for name, column in cells.items() if is_constant(column[rows])]:
            notes.append(
                "These inputs are constant in the training rows, so a built-in backbone gives them "
                f"no weight: {listed(constant)}."
            )
        return replace(inputs, coding_notes=tuple(notes))

    def for_model(self, schema: Schema) -> Inputs:
        if not schema.input_columns:
            return super().for_model(schema)
        return (
            self if schema.input_coding == self.coding else encode_cells(self.cells, schema, None)
        )


def encode_cells(
    cells: dict[str, Cells], schema: Schema | None, training: np.ndarray | None
) -> TableInputs:
    """Encode by a model's rules; without any, by those that the `training` rows give."""
    if schema is not None and schema.input_columns:
        return TableInputs.encoded(cells, model_coding(schema, set(map(folded, cells))))
    if training is None:
        return TableInputs.encoded(cells, [ColumnCoding(name) for name in cells])
    return TableInputs.learnt(cells, training)


def model_coding(schema: Schema, present: Container[str] | TableSet) -> tuple[ColumnCoding, ...]:
    """A model's rules for a table with these (folded) columns, which may be one-hot already."""
    coding: list[ColumnCoding] = []
    for rule in schema.input_coding or map(ColumnCoding, schema.input_columns):
        one_hot = folded(rule.name) not in present and folded(rule.input_names[0]) in present
        coding += [ColumnCoding(name, 0.0) for name in rule.input_names] if one_hot else [rule]
    return tuple(coding)


def read_cells(columns: Sequence[Column], schema: Schema | None) -> dict[str, Cells]:
    """Each column's numbers or words. A few words among numbers are taken for mistakes."""
    rules = {folded(rule.name): rule for rule in schema.input_coding} if schema else {}
    cells: dict[str, Cells] = {}
    for found in columns:
        rule = rules.get(folded(found.name))
        # A value of the model's is no blank, as "-" would be in a table without any "+".
        known = rule.values if rule else ()
        column = Column(found.name, found.cells, found.place, known) if known else found
        is_word = np.append(np.isnan(column.numbers), False)[column.codes]
        mostly_words = 2 * is_word.sum() > (column.codes >= 0).sum()
        if holds_truth_words(column.words) or (bool(rule.values) if rule else mostly_words):
            values, codes = column.as_categories()
            cells[column.name] = pd.Categorical.from_codes(codes, pd.Index(values, dtype=object))
        else:
            cells[column.name] = column.as_numbers()
    return cells


def codes_among_inputs(columns: Sequence[Column], options: dict[str, Any]) -> list[str]:
    """A note on inputs that hold a number of `unknown`, which blanks no input: 99 may be an age."""
    codes = options.get("unknown", [])
    found = [c.name for c in columns if c.is_numeric and with_unknown(c, codes) is not c]
    note = (
        f"In the inputs {listed(found)}, a number that {argument('unknown')} names counts as "
        "measured. If it is a code there too, empty those cells."
    )
    return [note] if found else []


def content_keys(cells: dict[str, Cells]) -> np.ndarray:
    """A number for each row, which equal rows share. Only earlier releases' split uses it."""
    with np.errstate(over="ignore"):
        columns = [
            column.astype(np.float32) if isinstance(column, np.ndarray) else column.codes
            for column in (cells[name] for name in sorted(cells))
        ]
    frame = pd.DataFrame(dict(enumerate(columns)))
    return pd.util.hash_pandas_object(frame, index=False).to_numpy()


def frame_inputs(frame: pd.DataFrame, schema: Schema) -> Tensor:
    """A model's inputs from a DataFrame, by the names of its columns. Others are left out."""
    names = [folded(str(name)) for name in frame.columns]
    coding, cells = model_coding(schema, names), {}
    if len(names) == len(coding) and not any(folded(rule.name) in names for rule in coding):
        names = [folded(rule.name) for rule in coding]
        log.warning("The columns have other names, and are taken for %s.", listed(names))
    for rule in coding:
        if (count := names.count(folded(rule.name))) != 1:
            raise LeverError(
                f"The model takes one column {rule.name!r}, and the table has {count}."
            )
        series = frame.iloc[:, names.index(folded(rule.name))]
        if series.dtype.kind in "iuf":
            cells[rule.name] = series.to_numpy(np.float64, na_value=np.nan)
        else:
            words = read_frame(series.reset_index(drop=True).to_frame(rule.name))[0][1:]
            column = Column(rule.name, words.stripped(), "row {}".format)
            table = TableSet((), np.zeros(len(frame), int), {rule.name: column})
            cells |= read_cells([*without_words(table, schema.options).columns.values()], schema)
    inputs = TableInputs.encoded(cells, coding)
    warn_of_guesses(inputs)
    return inputs.values


def warn_of_guesses(inputs: Inputs) -> None:
    """Log the notes on blanks and unknown values, where the caller gets no `ConceptData`."""
    for note in inputs.coding_notes:
        if not note.startswith(ONE_HOT_NOTE):
            log.warning("%s", note)
