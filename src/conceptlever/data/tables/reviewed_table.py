"""Reads reviewed cases from a table of corrections, or from the page's ZIP file of added cases."""

import logging
import zipfile
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from conceptlever.core.edits import as_edit_tensor
from conceptlever.core.errors import LeverError, argument, listed, unknown_name
from conceptlever.core.schema import Schema
from conceptlever.data.image_levels import at_level_of
from conceptlever.data.inputs.base import Inputs, is_image_shape
from conceptlever.data.inputs.images import ImageFiles, is_file
from conceptlever.data.inputs.selection import Selection
from conceptlever.data.load import load_inputs
from conceptlever.data.tables.column_roles import LABEL_NAMES
from conceptlever.data.tables.columns import Column, folded
from conceptlever.data.tables.edit_table import (
    CLASS_TITLE,
    columns_of,
    comparable_name,
    concept_titles,
    edits_by_name,
    key_title,
)
from conceptlever.data.tables.files.reading import read_table
from conceptlever.data.tables.files.strings import ROW_NUMBERS

# The inputs, their answers (N x K), and their classes' names ("" for unknown).
Reviewed = tuple[Inputs, Tensor, list[str]]


def read_reviewed(path: Path, schema: Schema, known: Inputs, assumed: bool = False) -> Reviewed:
    """A case for each row. The table has columns for concepts, and perhaps one for the class.

    A further column names one of the `known` inputs, or an image file. Or further columns hold the
    inputs themselves. Without any, the table needs a row for each of the `known` inputs.

    Args:
        assumed: Nobody said that the table is about `known`. Names such as "row 3" fit any other
            inputs as well, so they get a warning.
    """
    table = read_table(path)
    names, classes, others = _sorted_columns(columns_of(table, path), schema)
    if not names and classes is None:
        raise LeverError(
            f"{path} has no column for the class, and none for any of the concepts "
            f"{listed(schema.concepts.by_name)}."
        )
    if not others:
        table = read_table(path, keep_empty_rows=True)
        names, classes, _ = _sorted_columns(columns_of(table, path), schema)
    count = len(table.numbers)
    inputs, used = _inputs(path, others, count, schema, known)
    if assumed and key_title(schema.concepts) in used and inputs.name(0).startswith("row "):
        message = "%s names its cases by number, which are taken as rows of the data. %s"
        advice = f"If other cases were reviewed, give them with {argument('cases')}."
        logging.getLogger(__name__).warning(message, path.name, advice)
    if unused := [column.name for column in others if folded(column.name) not in used]:
        message = "These columns of %s are no concept, class or input, and are not used: %s."
        logging.getLogger(__name__).warning(message, path.name, listed(unused))
    answers = as_edit_tensor(edits_by_name(path, names, schema.concepts), schema.concepts, count)
    return inputs, answers, [""] * count if classes is None else _class_names(classes, schema)


def read_added_cases(path: Path, schema: Schema, folder: Path) -> Reviewed:
    """The page's export of added cases. It is unpacked into `folder`, which has to stay."""
    try:
        with zipfile.ZipFile(path) as archive:
            archive.extractall(folder)
    except zipfile.BadZipFile as error:
        raise LeverError(f"Cannot read {path}: {error}.") from error
    sources = [source for source in (folder / "images", folder / "inputs.csv") if source.exists()]
    if not (sources and is_file(folder / "corrections.csv")):
        raise LeverError(
            f"{path} is no export of added cases with corrections: that has 'corrections.csv', "
            "and 'images' or 'inputs.csv'."
        )
    return read_reviewed(folder / "corrections.csv", schema, load_inputs(sources[0], schema))


def _sorted_columns(
    columns: list[Column], schema: Schema
) -> tuple[dict[str, Column], Column | None, list[Column]]:
    """The concepts' columns by their exact names, the class's column, and all others."""
    titles = concept_titles((column.name for column in columns), schema.concepts)
    others = [c for c in columns if c.name not in titles and c.name != ROW_NUMBERS]
    own = [folded(name) for name in [schema.options.get("label")] if isinstance(name, str)]
    inputs = {folded(name) for name in schema.input_columns}
    possible = (key_title(schema.concepts, CLASS_TITLE), *own, *LABEL_NAMES)
    found = (c for title in possible for c in others if folded(c.name) == title)
    classes = next((column for column in found if folded(column.name) not in inputs), None)
    concepts = {titles[column.name]: column for column in columns if column.name in titles}
    return concepts, classes, [column for column in others if column is not classes]


def _class_names(column: Column, schema: Schema) -> list[str]:
    values, codes = Column(column.name, column.cells, column.place, schema.classes).as_categories()
    known = {folded(name) for name in schema.classes}
    for at, value in enumerate(values):
        if folded(value) not in known:
            place = column.place(int((codes == at).argmax()))
            raise unknown_name(f"class in {place}:", value, schema.classes)
    return np.array([*values, ""], dtype=object)[codes].tolist()


def _inputs(
    path: Path, columns: list[Column], count: int, schema: Schema, known: Inputs
) -> tuple[Inputs, set[str]]:
    """The table's inputs, and the folded titles of the columns that they came from."""
    if not columns:
        if count != len(known):
            raise LeverError(
                f"{path} has {count} rows for {len(known)} inputs. Give it a row for each, or a "
                f"column {key_title(schema.concepts)!r} that names the inputs."
            )
        return known, set()
    keys = [column for column in columns if folded(column.name) == key_title(schema.concepts)]
    keys += [column for column in columns if column.holds_images]
    errors = []
    for key in keys:
        try:
            return _named_inputs(key, path.parent, schema, known), {folded(key.name)}
        except LeverError as error:
            errors.append(error)
    if errors:
        raise errors[0]
    inputs = load_inputs(path, schema)
    used = [*(rule.name for rule in inputs.coding), *inputs.columns]
    if not used:  # one column of texts or image ids
        first = inputs.take(torch.tensor([0]))[0] if inputs.are_text else inputs.name(0)
        used = [column.name for column in columns if column.cells.at(0) == first]
    return inputs, set(map(folded, used))


def _named_inputs(key: Column, folder: Path, schema: Schema, known: Inputs) -> Selection:
    """Each name is that of a `known` input, or else the path of an image from `folder`."""
    row_of = {comparable_name(known.name(row)): row for row in reversed(range(len(known)))}
    names = [comparable_name(word) for word in key.as_words("the cases' names")]
    new: dict[str, int] = {}
    seen = set()
    for line, name in enumerate(names):
        if name in seen:
            raise LeverError(f"{name!r} is corrected a second time in {key.place(line)}.")
        seen.add(name)
        if name not in row_of:
            if not (is_image_shape(schema.input_shape) and is_file(folder / name)):
                error = unknown_name(f"input in {key.place(line)}:", name, row_of)
                raise LeverError(
                    f"{error} If the cases are no rows of the data, give them with "
                    f"{argument('cases')}."
                )
            new[name] = len(known) + len(new)
    sources = [known]
    if new:
        files = ImageFiles.checked([folder / name for name in new], [*new])
        sources.append(at_level_of(schema, files)[0].for_model(schema))
    row_of |= new
    return Selection.joined(*sources).subset(torch.tensor([row_of[name] for name in names]))
