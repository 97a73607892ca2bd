"""`load_data`: recognises a source, and hands it to its reader."""

import os
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from conceptlever.data.cells import TABLE_SUFFIXES
from conceptlever.data.cub import cub_root, load_cub
from conceptlever.data.dataset import ConceptData
from conceptlever.data.digits import load_digits
from conceptlever.data.images import IMAGE_SIZE, IMAGE_SUFFIXES, ImageFiles, images_in
from conceptlever.data.inputs import Inputs
from conceptlever.data.schema import Schema
from conceptlever.data.sheets import set_name, split_of, tables_in
from conceptlever.data.tables import TABLE_OPTIONS, load_table_inputs, load_tables
from conceptlever.errors import LeverError, listed

Source = str | os.PathLike[str] | Sequence[str | os.PathLike[str]]
Names = str | Sequence[str]
Options = dict[str, Any]

LIST_OPTIONS = ("inputs", "concepts", "ignore", "classes")


@dataclass(frozen=True)
class Reader:
    """A kind of source: its name in messages, how to read it, and the options that it takes."""

    what: str
    read: Callable[[list[Path], Options, Schema | None], ConceptData]
    options: tuple[str, ...] = ()


DIGITS = Reader("the digits", lambda paths, options, like: load_digits())
TABLES = Reader("a table", load_tables, TABLE_OPTIONS)
CUB = Reader(
    "CUB", lambda paths, options, like: load_cub(paths[0], **options), ("species", "class_level")
)

# The data sets that are known by their folder. Any other folder is searched for tables.
FOLDERS: list[tuple[Callable[[Path], object], Reader]] = [(cub_root, CUB)]


def load_data(
    source: Source,
    *,
    label: str | None = None,
    inputs: Names | None = None,
    concepts: Names | None = None,
    ignore: Names | None = None,
    split_by: str | None = None,
    minus_one: str | None = None,
    classes: Names | None = None,
    image_size: int = IMAGE_SIZE,
    species: int | None = None,
    class_level: bool = False,
) -> ConceptData:
    """Read a data set. The result's `notes` say how it was understood.

    Args:
        source: "digits", a CUB folder, a CSV or TSV table, a list of tables, or a folder with a
            table for each split.
        label: The column of classes. By default the one called label, class or target.
        inputs: A column of image paths, or numeric columns. Like all lists here, it may be one
            string, "a,b".
        concepts: The concept columns. By default all that have no other use.
        ignore: Columns to leave out.
        split_by: A column, such as the patient, whose rows stay in one split.
        minus_one: What -1 means in a yes/no column: "unknown", "no" or "yes".
        classes: The class names in the order of a network's outputs. By default they are sorted.
        image_size: The side of the square to which image files are scaled and cropped.
        species: For CUB, keep only the first so many.
        class_level: For CUB, give each row the majority vote of its species.
    """
    options = {
        "label": label,
        "inputs": inputs,
        "concepts": concepts,
        "ignore": ignore,
        "split_by": split_by,
        "minus_one": minus_one,
        "classes": classes,
        "image_size": image_size,
        "species": species,
        "class_level": class_level,
    }
    return _load(source, options, None)


def load_like(source: Source, schema: Schema, **overrides: Any) -> ConceptData:
    """Read data the way that a model's own was read. Follow it with `.fitted_to(schema)`.

    Args:
        overrides: Arguments of `load_data`. One at its default leaves the saved one in force.
    """
    return _load(source, overrides, schema)


def load_inputs(source: Source, schema: Schema) -> Inputs:
    """Read inputs alone, in the source's order and in the form that a model takes.

    Args:
        source: Whatever `load_data` takes, though a table needs neither labels nor concepts;
            or images: a file, a list of files, or a folder that has no table.
    """
    inputs: Inputs | None = _loose_images(source)
    if inputs is None:
        reader, paths = _recognise(source)
        if reader is TABLES:
            inputs = load_table_inputs(paths, schema)
        else:
            inputs = load_like(source, schema).inputs
    return inputs.fitted_to(schema.input_shape, schema.input_columns)


def _load(source: Source, arguments: Options, like: Schema | None) -> ConceptData:
    reader, paths = _recognise(source)
    given = _given(arguments)
    classes, size = given.pop("classes", None), given.pop("image_size", IMAGE_SIZE)
    for option in (option for option in given if option not in reader.options):
        raise LeverError(f"{_flag(option)} does not apply to {reader.what}.")
    saved = {k: v for k, v in like.options.items() if k in reader.options} if like else {}
    data = replace(reader.read(paths, saved | given, like), options=saved | given)
    if size != IMAGE_SIZE:
        if not isinstance(data.inputs, ImageFiles):
            raise LeverError(f"{_flag('image_size')} applies only to image files.")
        if size < 1:
            raise LeverError(f"{_flag('image_size')} must be at least 1, not {size}.")
        data = replace(data, inputs=replace(data.inputs, size=(size, size)))
    return data if classes is None else _in_order(data, classes)


def _given(arguments: Options) -> Options:
    """The arguments that are not at their defaults, in a form that JSON can hold."""
    given = {k: v for k, v in arguments.items() if v is not None and v is not False}
    for option in (option for option in LIST_OPTIONS if option in given):
        names = given[option].split(",") if isinstance(given[option], str) else given[option]
        given[option] = [name for name in (str(name).strip() for name in names) if name]
    return {option: value for option, value in given.items() if value != []}


def _flag(option: str) -> str:
    return f"--{option.replace('_', '-')} (in Python, {option}=)"


def _in_order(data: ConceptData, classes: list[str]) -> ConceptData:
    named = {name.casefold() for name in classes}
    if len(named) < len(classes):
        raise LeverError(f"{_flag('classes')} names a class twice: {listed(classes)}.")
    if unnamed := [name for name in data.classes if name.casefold() not in named]:
        raise LeverError(f"{_flag('classes')} lacks {listed(unnamed)}, which the data has.")
    return data.fitted_to(replace(data.schema, classes=tuple(classes)))


def _paths(source: Source) -> list[Path]:
    names = [source] if isinstance(source, str | os.PathLike) else list(source)
    if not names or "" in names:
        raise LeverError("No data was named.")
    return [Path(name).expanduser() for name in names]


def _known_folder(folder: Path) -> Reader | None:
    return next((reader for test, reader in FOLDERS if test(folder)), None)


def _recognise(source: Source) -> tuple[Reader, list[Path]]:
    paths = _paths(source)
    if source in ("digits", ["digits"], ("digits",)):
        return DIGITS, []
    if len(paths) == 1 and paths[0].is_dir():
        reader = _known_folder(paths[0])
        return (reader, paths) if reader else (TABLES, _table_set(paths[0]))
    for path in paths:
        if not path.exists():
            raise LeverError(f"{path} does not exist. Give a table, a folder, or 'digits'.")
        if path.suffix.lower() not in TABLE_SUFFIXES:
            raise LeverError(f"{path} is not a table: one of {listed(TABLE_SUFFIXES)} is needed.")
    return TABLES, paths


def _table_set(folder: Path) -> list[Path]:
    tables = tables_in(folder)
    if not tables:
        raise LeverError(f"{folder} is not a known data set, and has no CSV or TSV table.")
    if len(set(map(set_name, tables))) > 1 or len(set(map(split_of, tables))) < len(tables):
        raise LeverError(
            f"The tables in {folder} are not one for each split: "
            f"{listed(path.name for path in tables)}. Name the ones to read."
        )
    return tables


def _loose_images(source: Source) -> ImageFiles | None:
    """The source's images, if it consists of images that no table or data set lists."""
    paths = _paths(source)
    if all(path.suffix.lower() in IMAGE_SUFFIXES for path in paths):
        return ImageFiles.checked(paths, [str(path) for path in paths])
    folder = paths[0]
    if source == "digits" or len(paths) > 1 or not folder.is_dir():
        return None
    if _known_folder(folder) or tables_in(folder):
        return None
    if not (images := images_in(folder)):
        raise LeverError(f"{folder} has neither images nor a table.")
    return ImageFiles.checked(images, [path.relative_to(folder).as_posix() for path in images])
