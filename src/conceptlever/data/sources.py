"""Recognises what a path holds (tables, class folders, a known data set), and picks its reader."""

import os
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeAlias

import pandas as pd

from conceptlever.core.arguments import as_list
from conceptlever.core.errors import LeverError, listed
from conceptlever.core.schema import Schema
from conceptlever.data.class_folders import (
    CLASS_OPTIONS,
    class_folders,
    class_folders_root,
    load_class_folders,
)
from conceptlever.data.concept_data import ConceptData
from conceptlever.data.datasets.awa2 import awa_root, load_awa
from conceptlever.data.datasets.cebab import cebab_root, load_cebab
from conceptlever.data.datasets.chest_xrays import CHEST_OPTIONS, load_mimic, mimic_root
from conceptlever.data.datasets.chexpert import chexpert_root, load_chexpert
from conceptlever.data.datasets.cifar10 import cifar_root, load_cifar
from conceptlever.data.datasets.cub import cub_root, load_cub
from conceptlever.data.datasets.digits import load_digits
from conceptlever.data.datasets.imagenet import imagenet_root, load_imagenet
from conceptlever.data.datasets.wbcatt import load_wbcatt, wbcatt_root
from conceptlever.data.inputs.images import ImageFiles, images_in, is_image
from conceptlever.data.tables.data_table import TABLE_OPTIONS, load_tables
from conceptlever.data.tables.files.reading import TABLE_SUFFIXES
from conceptlever.data.tables.table_set import (
    Tables,
    folder_split,
    set_name,
    split_of,
    tables_in,
    tables_in_split_folders,
)

Source: TypeAlias = str | os.PathLike[str] | Sequence[str | os.PathLike[str]] | pd.DataFrame
Options = dict[str, Any]


@dataclass(frozen=True)
class Reader:
    """A kind of source: its name in messages, how to read it, and the options that it takes."""

    what: str
    read: Callable[[Any, Options, Schema | None], ConceptData]
    options: tuple[str, ...] = ()


def _with_own_concepts(what: str, load: Callable[..., ConceptData], *options: str) -> Reader:
    """The reader of a data set whose concepts are fixed."""
    return Reader(what, lambda paths, given, schema: load(paths[0], **given), options)


def _with_concept_table(what: str, load: Callable[..., ConceptData], *options: str) -> Reader:
    """The reader of a data set whose concepts come from a table, which a schema helps to read."""
    return Reader(what, lambda paths, given, schema: load(paths[0], schema, **given), options)


DIGITS = Reader("the digits", lambda paths, options, schema: load_digits())
TABLES = Reader("a table", load_tables, TABLE_OPTIONS)
FRAMES = Reader("a DataFrame", load_tables, tuple(o for o in TABLE_OPTIONS if o != "sheet"))
CLASS_FOLDERS = _with_concept_table("a folder for each class", load_class_folders, *CLASS_OPTIONS)
# For each published data set: the function that finds its root in a folder, and its reader.
DATA_SETS: list[tuple[Callable[[Path], Path | None], Reader]] = [
    (cub_root, _with_concept_table("CUB", load_cub, "species", "class_level", "concepts")),
    (awa_root, _with_own_concepts("AwA2", load_awa)),
    (cifar_root, _with_own_concepts("CIFAR-10", load_cifar)),
    (cebab_root, _with_own_concepts("CEBaB", load_cebab, "training_set")),
    (chexpert_root, _with_own_concepts("CheXpert", load_chexpert, *CHEST_OPTIONS)),
    (mimic_root, _with_own_concepts("MIMIC-CXR", load_mimic, *CHEST_OPTIONS)),
    (wbcatt_root, _with_concept_table("WBCAtt", load_wbcatt, *TABLE_OPTIONS)),
    (imagenet_root, _with_concept_table("ImageNet", load_imagenet, *CLASS_OPTIONS)),
]


def recognise(source: Source, options: Options) -> tuple[Reader, Tables]:
    """The reader, and what it is to read."""
    if isinstance(source, pd.DataFrame):
        return FRAMES, source
    paths = _paths(source)
    if _names_digits(source):
        return DIGITS, []
    if len(paths) == 1 and paths[0].is_dir():
        if known := _data_set(paths[0]):
            return known
        if "class_table" not in options and (tables := _split_folders(paths[0], options)):
            return TABLES, tables
        if "class_table" in options or class_folders_root(paths[0]):
            return CLASS_FOLDERS, paths
        return TABLES, _table_set(paths[0])
    for path in paths:
        if not path.exists():
            raise LeverError(f"{path} does not exist. Give a table, a folder, or 'digits'.")
        if path.suffix.lower() not in TABLE_SUFFIXES:
            raise LeverError(f"{path} is not a table: one of {listed(TABLE_SUFFIXES)} is needed.")
    return TABLES, paths


def loose_images(source: Source) -> ImageFiles | None:
    """The source's images, if it consists of images that no table or data set lists."""
    if isinstance(source, pd.DataFrame):
        return None
    paths = _paths(source)
    if all(map(is_image, paths)):
        return ImageFiles.checked(paths, [str(path) for path in paths])
    folder = paths[0]
    if _names_digits(source) or len(paths) > 1 or not folder.is_dir():
        return None
    if _data_set(folder) or tables_in(folder):
        return None
    if not (images := images_in(folder)):
        raise LeverError(f"{folder} has neither images nor a table.")
    return ImageFiles.checked(images, [path.relative_to(folder).as_posix() for path in images])


def has_sorted_folders(source: Source) -> bool:
    """Whether the folders inside the source are classes, or splits with a table in each."""
    folder = _paths(source)[0]
    return folder.is_dir() and bool(class_folders_root(folder) or tables_in_split_folders(folder))


def _names_digits(source: Source) -> bool:
    """A folder of that name has to be given as `./digits`."""
    return as_list(source) == ["digits"]


def _paths(source: Source) -> list[Path]:
    names = as_list(source)
    if not names or any(isinstance(name, str) and not name for name in names):
        raise LeverError("No data was named.")
    if odd := [name for name in names if not isinstance(name, str | os.PathLike)]:
        raise LeverError(
            f"The data must be paths or one pandas DataFrame, but has a {type(odd[0]).__name__}. "
            "Stack several DataFrames with `pd.concat`, with a column 'split'."
        )
    return [Path(name).expanduser() for name in names]


def _data_set(folder: Path) -> tuple[Reader, list[Path]] | None:
    return next(((reader, [root]) for find, reader in DATA_SETS if (root := find(folder))), None)


def _split_folders(folder: Path, options: Options) -> list[Path]:
    """The tables of a folder that has one in each split's folder, as Roboflow exports them."""
    tables = [] if tables_in(folder) else tables_in_split_folders(folder)
    # Folders of classes inside the splits' folders come first, unless a class column is named.
    classes = {path.name for path, _ in class_folders(folder)} if tables else set()
    if len(classes) > 1 and "label" not in options and class_folders_root(folder):
        return []
    if len({path.parent for path in tables}) < len(tables):
        names = listed(path.relative_to(folder).as_posix() for path in tables)
        raise LeverError(
            f"A split's folder in {folder} has several tables: {names}. Name the ones to read."
        )
    with_table = {path.parent for path in tables}
    for bare in (p for p in folder.iterdir() if tables and folder_split(p.name) and p.is_dir()):
        if bare not in with_table and any(bare.iterdir()):
            raise LeverError(
                f"{bare} has no table, unlike {tables[0].parent}. Name the tables to read."
            )
    return tables


def _table_set(folder: Path) -> list[Path]:
    """The folder's tables, which must be one file for each split."""
    tables = tables_in(folder)
    if not tables:
        raise LeverError(
            f"{folder} is not a known data set, and has neither a table nor a folder of images "
            "for each class."
        )
    if len(set(map(set_name, tables))) > 1 or len(set(map(split_of, tables))) < len(tables):
        raise LeverError(
            f"The tables in {folder} are not one for each split: "
            f"{listed(path.name for path in tables)}. Name the ones to read."
        )
    return tables
