"""Reads a folder of images for each class, as ImageFolder does, and a table of class concepts."""

from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import torch

from conceptlever.core.concepts import ConceptSet
from conceptlever.core.errors import LeverError, argument, listed, unknown_name
from conceptlever.core.schema import Schema
from conceptlever.data.concept_data import ConceptData
from conceptlever.data.drawn_splits import EarlierSplit, draw_splits
from conceptlever.data.input_keys import input_keys
from conceptlever.data.inputs.images import ImageFiles, images_in, is_image, paths_in
from conceptlever.data.splits import DEFAULT_SPLIT_NOTE, assign_splits, split_digest
from conceptlever.data.tables.coding.concept_columns import read_concepts
from conceptlever.data.tables.column_roles import LABELLED_BY, labeller_notes
from conceptlever.data.tables.columns import Column, folded
from conceptlever.data.tables.files.strings import ROW_NUMBERS
from conceptlever.data.tables.table_set import TableSet, folder_split, tables_in

CLASS_OPTIONS = ("class_table", "concepts", "ignore", "minus_one", "blank", "sheet", "unknown")
# In bytes. A larger table in the folder surely lists samples, not classes, so it is not read to
# find that out.
LARGEST_FOUND_TABLE = 5 * 10**6


@dataclass(frozen=True)
class ClassImage:
    """An image, its class, and its split where the folders give one."""

    path: Path
    name: str
    split: str | None


def class_folders_root(folder: Path) -> Path | None:
    """The folder, if it has folders of images and no table that lists samples."""
    classes = [path for path, _ in class_folders(folder)]
    with_images = (any(map(is_image, c.rglob("*"))) for c in classes)
    tables = tables_in(folder)
    if len(classes) < 2 or len(tables) > 1 or not any(with_images):
        return None
    if not tables:
        return folder
    if tables[0].stat().st_size > LARGEST_FOUND_TABLE:
        return None
    try:
        table = TableSet.read(tables)
    except LeverError:  # the reader of tables will say why
        return None
    lists_images = any(column.holds_images for column in table.columns.values())
    key = _class_column(table, [path.name for path in classes])
    once_each = key is not None and len(key.words) == (key.codes >= 0).sum()
    return folder if once_each and not lists_images else None


def class_folders(root: Path) -> list[tuple[Path, str | None]]:
    """The classes' folders, each with its split where they lie in `train`, `test` and so on."""
    splits = {path: folder_split(path.name) for path in _folders(root)}
    if not any(splits.values()):
        return list(splits.items())
    return [(path, split) for top, split in splits.items() if split for path in _folders(top)]


def list_images(folders: list[tuple[Path, str | None]]) -> list[ClassImage]:
    return [ClassImage(path, top.name, split) for top, split in folders for path in images_in(top)]


def load_class_folders(root: Path, schema: Schema | None, **options: Any) -> ConceptData:
    folders = class_folders(root)
    images = list_images(folders)
    if not images:
        raise LeverError(f"{root} has no folder of images for each class.")
    notes = ["Each folder of images is a class."]
    taken = {image.path for image in images}
    if others := [p for top, _ in folders for p in paths_in(top) if p not in taken and p.is_file()]:
        notes.append(f"Left out {len(others)} files of no known image type, such as {others[0]}.")
    if strays := sorted(set(images_in(root)) - taken):
        notes.append(f"Left out {len(strays)} images in no class's folder, such as {strays[0]}.")
    if "class_table" not in options and (tables := tables_in(root)):
        options["class_table"] = tables[0]
    data = data_from_images(root, images, options, schema, root.resolve().name, notes)
    given = [image.split for image in images if image.split] or None
    split = draw_splits(given, data.labels.numpy(), input_keys(data.inputs))
    earlier = EarlierSplit(data.split, split_digest(split))
    return replace(data, split=split, earlier_split=earlier)


def data_from_images(
    root: Path,
    images: list[ClassImage],
    options: dict[str, Any],
    schema: Schema | None,
    name: str,
    notes: list[str],
) -> ConceptData:
    """The images as data. Each gets its class's concepts from the option `class_table`."""
    classes, labels = np.unique([image.name for image in images], return_inverse=True)
    given = [image.split for image in images if image.split]
    if not given:
        notes = [*notes, DEFAULT_SPLIT_NOTE]
    elif "train" in given and "val" not in given:
        notes = [*notes, "A fifth of the training rows were set aside for validation."]
    if "class_table" in options:
        concept_set, by_class, remarks = _class_concepts(classes.tolist(), options, schema)
    else:
        concept_set, by_class = ConceptSet(()), np.empty((len(classes), 0), dtype=np.float32)
        remarks = [
            f"There are no concepts. Give {argument('class_table')}, or use `conceptlever label`."
        ]
    return ConceptData(
        ImageFiles(
            tuple(image.path.absolute() for image in images),
            tuple(image.path.relative_to(root).as_posix() for image in images),
        ),
        torch.from_numpy(labels).long(),
        torch.from_numpy(by_class[labels]),
        assign_splits(given or None, labels),
        concept_set,
        tuple(classes.tolist()),
        name=name,
        notes=(*notes, *remarks),
    )


def _class_concepts(
    classes: list[str], options: dict[str, Any], schema: Schema | None
) -> tuple[ConceptSet, np.ndarray, list[str]]:
    path = Path(options["class_table"])
    table = TableSet.read([path], options.get("sheet"))
    key = _class_column(table, classes)
    if key is None:
        raise LeverError(f"No column of {path} names the classes, which are {listed(classes)}.")
    written, rows = key.as_words("the classes"), dict[str, int]()
    for row, word in enumerate(written):
        if rows.setdefault(_comparable(word), row) != row:
            raise LeverError(f"Class {word!r} comes a second time in {key.place(row)}.")
    for missing in (name for name in classes if _comparable(name) not in rows):
        raise unknown_name(f"class, for which {path.name} has no row:", missing, written)
    others = [key, *(table[name] for name in options.get("ignore", []))]
    others += [table[name] for name in (ROW_NUMBERS, LABELLED_BY) if name in table]
    named = dict.fromkeys(table[name] for name in options.get("concepts", []))
    columns = list(named) or [c for c in table.columns.values() if c not in others]
    concept_set, values, notes = read_concepts(columns, len(written), options, schema)
    notes = [f"Every image has the concepts of its class, from {path.name}.", *notes]
    notes += labeller_notes(table)
    with_images = set(map(_comparable, classes))
    if unused := [word for word in written if _comparable(word) not in with_images]:
        notes.append(f"Classes of {path.name} that have no images: {listed(unused)}.")
    return concept_set, values[[rows[_comparable(name)] for name in classes]], notes


def _class_column(table: TableSet, classes: list[str]) -> Column | None:
    """The first column that names the most classes, if any names one."""
    names = set(map(_comparable, classes))
    matches = {c: len(names & set(map(_comparable, c.words))) for c in table.columns.values()}
    best = max(matches, key=matches.__getitem__)
    return best if matches[best] else None


def _comparable(name: str) -> str:
    """A class name in a form for matching. Folders often have `_` or `+` for a space."""
    return folded(name.replace("_", " ").replace("+", " "))


def _folders(parent: Path) -> list[Path]:
    # Archives made on a Mac bring a folder called __MACOSX.
    return sorted(p for p in parent.iterdir() if p.is_dir() and not p.name.startswith((".", "__")))
