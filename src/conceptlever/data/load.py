"""`load_data`: checks the options, and hands a source to its reader."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import pandas as pd

from conceptlever.core.arguments import as_list
from conceptlever.core.errors import LeverError, argument, listed
from conceptlever.core.schema import Schema
from conceptlever.data.concept_data import ConceptData
from conceptlever.data.image_levels import at_level_of, at_white_level
from conceptlever.data.inputs.base import Inputs
from conceptlever.data.inputs.images import Images
from conceptlever.data.inputs.preprocessing import checked_size
from conceptlever.data.sources import (
    FRAMES,
    TABLES,
    Options,
    Reader,
    Source,
    has_sorted_folders,
    loose_images,
    recognise,
)
from conceptlever.data.tables.coding.image_columns import remembered_root
from conceptlever.data.tables.coding.input_columns import warn_of_guesses
from conceptlever.data.tables.data_table import load_table_inputs, load_tables
from conceptlever.data.tables.files.reading import FRAME
from conceptlever.data.tables.recoding import checked_bins
from conceptlever.data.tables.table_set import Tables

Names = str | Sequence[str]

LIST_OPTIONS = ("inputs", "concepts", "ignore", "classes", "unknown")
COMMON_OPTIONS = ("classes", "image_size")


def load_data(
    source: Source,
    *,
    label: Names | None = None,
    inputs: Names | None = None,
    concepts: Names | None = None,
    ignore: Names | None = None,
    split_by: str | None = None,
    image_root: str | os.PathLike[str] | None = None,
    unknown: Names | None = None,
    multi_value: Names | None = None,
    bins: Mapping[str, Sequence[float]] | Names | None = None,
    minus_one: str | None = None,
    blank: str | None = None,
    sheet: str | None = None,
    classes: Names | None = None,
    image_size: int | tuple[int, int] | str | None = None,
    class_table: str | os.PathLike[str] | None = None,
    species: int | None = None,
    class_level: bool = False,
    one_per_patient: bool = False,
    training_set: str | None = None,
    white_level: float | None = None,
) -> ConceptData:
    """Read a data set. The result's `notes` say how it was understood.

    Args:
        source: A table or a pandas DataFrame; a list of tables; a folder with a table for each
            split, or with a folder of images for each class; a known data set's folder; "digits".
        label: The column of classes, by default the one called label, class or target. Or a list
            of one-hot columns, which are the classes in that order.
        inputs: A column of image paths, image ids or text, or numeric columns. Like all lists
            here, it may be one string, "a,b".
        concepts: The concept columns. By default all that have no other use. For CUB, attributes,
            groups such as "has_wing_color", or "koh" for the 112 of Koh et al.
        ignore: Columns to leave out.
        split_by: A column, such as the patient, whose rows stay in one split.
        image_root: The folder in or below which the images lie. By default the table's own.
        unknown: Further words or codes that mean "not labelled", such as "not available".
        multi_value: What separates the values where a cell lists several, such as "&" or "&|".
            Each value becomes a yes/no concept, "column::value".
        bins: For each measurement that is to be a concept, the edges of its ranges, as in
            {"diameter": [6, 12]}.
        minus_one: What -1 means in a yes/no column: "unknown", "no" or "yes". For chest X-rays
            also "drop", which leaves the row out.
        blank: What an empty cell means there: "unknown" or "no".
        sheet: The sheet to read, of a workbook that has several.
        classes: The class names in the order of a network's outputs. By default they are sorted.
        image_size: The side of the square to which images are resized and centre-cropped; or
            (height, width), also as "192x256". By default 224, or a named network's own.
        class_table: For a folder of images for each class, the table of each class's concepts.
        species: For CUB, keep only this many species, from the first on.
        class_level: For CUB, give each row its species' concepts, by majority vote.
        one_per_patient: For chest X-rays, keep one image of each patient.
        training_set: For CEBaB: "exclusive", "inclusive" or "observational".
        white_level: The stored value that is white in image files of more than 8 bits, such as
            4095 for 12-bit data. By default the greatest that the file's format can hold, and for
            DICOM the file's own window.
    """
    options = dict(locals())
    return _load(options.pop("source"), options, None)


def load_like(source: Source, schema: Schema, **overrides: Any) -> ConceptData:
    """Read data with the options saved in a model. Follow it with `.aligned_to(schema)`.

    Args:
        overrides: Arguments of `load_data`. Those not at their default replace the saved ones.
    """
    return _load(source, overrides, schema)


def load_inputs(source: Source, schema: Schema, **overrides: Any) -> Inputs:
    """Read inputs alone, in the source's order and in the form that a model takes.

    Args:
        source: Whatever `load_data` takes, though a table needs neither labels nor concepts;
            or images: a file, a list of files, or a folder that has no table.
        overrides: As for `load_like`.
    """
    given = _given(overrides)
    level = given.pop("white_level", None)
    inputs: Inputs | None = None if given else loose_images(source)
    if inputs is None:
        reader, paths = _reader(source, given)
        if reader in (TABLES, FRAMES):
            inputs = load_table_inputs(paths, schema.options | given, schema)
        else:
            inputs = _read(source, given, schema).inputs
    inputs, _ = at_level_of(schema, at_white_level(inputs, level, schema)[0])
    inputs = inputs.for_model(schema)
    warn_of_guesses(inputs)
    return inputs


def load_unlabelled(source: Source, **options: Any) -> ConceptData | Inputs:
    """As `load_data`, but a table needs no classes. Bare image files give only `Inputs`."""
    loose = None if _given(options).keys() - {"white_level"} else loose_images(source)
    if loose is not None and not has_sorted_folders(source):
        return at_white_level(loose, options.get("white_level"))[0]
    return _load(source, options, None, classless=True)


def _load(
    source: Source, arguments: Options, schema: Schema | None, classless: bool = False
) -> ConceptData:
    given = _given(arguments)
    level = given.pop("white_level", None)
    data = _read(source, given, schema, classless)
    inputs, notes = at_white_level(data.inputs, level, schema)
    return replace(data, inputs=inputs, notes=(*data.notes, *notes))


def _read(
    source: Source, given: Options, schema: Schema | None, classless: bool = False
) -> ConceptData:
    classes, size = given.pop("classes", None), given.pop("image_size", None)
    size = None if size is None else checked_size(size)
    reader, paths = _reader(source, given)
    saved = {k: v for k, v in schema.options.items() if k in reader.options} if schema else {}
    if classless and reader in (TABLES, FRAMES):
        data = load_tables(paths, given, None, classless=True)
    else:
        data = reader.read(paths, saved | given, schema)
    # A path would tie a saved model to this machine.
    options = {k: v for k, v in (saved | given).items() if k != "class_table"}
    if isinstance(root := options.get("image_root"), str):
        options["image_root"] = remembered_root(root, _folder_of(paths))
    data = replace(data, options=options)
    if size is not None:
        if not isinstance(data.inputs, Images):
            raise LeverError(f"{argument('image_size')} applies only to image files.")
        steps = replace(data.inputs.preprocessing, size=size, size_is_stated=True)
        data = replace(data, inputs=data.inputs.preprocessed_by(steps))
    return data if classes is None else _in_order(data, classes)


def _reader(source: Source, given: Options) -> tuple[Reader, Tables]:
    try:
        reader, paths = recognise(source, given)
    except OSError as error:
        raise LeverError(f"Cannot read {error.filename}: {error.strerror}.") from error
    for option in (name for name in given if name not in (*reader.options, *COMMON_OPTIONS)):
        raise LeverError(f"{argument(option)} does not apply to {reader.what}.")
    return reader, paths


def _folder_of(tables: Tables) -> Path:
    """The folder of the first table. A known data set comes as its folder."""
    first = FRAME if isinstance(tables, pd.DataFrame) else tables[0]
    return first if first != FRAME and first.is_dir() else first.parent


def _given(arguments: Options) -> Options:
    """The arguments that are not at their defaults, in a form that JSON can hold."""
    given = {k: v for k, v in arguments.items() if v is not None and v is not False}
    for option in (option for option in LIST_OPTIONS if option in given):
        names = (
            given[option].split(",") if isinstance(given[option], str) else as_list(given[option])
        )
        given[option] = [name for name in (str(name).strip() for name in names) if name]
    if "label" in given:
        # One string stays whole here, since a column's name may have a comma.
        columns = list(map(str, as_list(given["label"])))
        given["label"] = columns[0] if len(columns) == 1 else columns
    if isinstance(given.get("image_root"), os.PathLike):
        given["image_root"] = os.fspath(given["image_root"])
    if "multi_value" in given:
        given["multi_value"] = [str(mark) for mark in as_list(given["multi_value"]) if mark]
    if "bins" in given:
        given["bins"] = checked_bins(given["bins"])
    return {k: v for k, v in given.items() if v or not isinstance(v, list | dict)}


def _in_order(data: ConceptData, classes: list[str]) -> ConceptData:
    named = {name.casefold() for name in classes}
    if len(named) < len(classes):
        raise LeverError(f"{argument('classes')} names a class twice: {listed(classes)}.")
    if unnamed := [name for name in data.classes if name.casefold() not in named]:
        raise LeverError(f"{argument('classes')} lacks {listed(unnamed)}, which the data has.")
    return data.aligned_to(replace(data.schema, classes=tuple(classes)))
