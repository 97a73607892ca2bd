"""A folder of images for each class, and perhaps a table of each class's concepts."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import torch

from conceptlever.core.concepts import ConceptSet
from conceptlever.core.errors import LeverError, argument, listed, unknown_name
from conceptlever.core.schema import Schema
from conceptlever.data.dataset import ConceptData
from conceptlever.data.inputs.images import IMAGE_SUFFIXES, ImageFiles, images_in, paths_in
from conceptlever.data.splits import DEFAULT_SPLIT_NOTE, SPELLINGS, settle_split
from conceptlever.data.tables.columns import Column, folded
from conceptlever.data.tables.concept_columns import read_concepts
from conceptlever.data.tables.files.grids import ROW_NUMBERS
from conceptlever.data.tables.roles import LABELLED_BY, labeller_notes
from conceptlever.data.tables.sheets import Sheet, tables_in

CLASS_OPTIONS = ("class_table", "concepts", "ignore", "minus_one", "blank", "sheet")
# A larger table lists samples, and is not worth reading twice to find that out.
LARGEST_FOUND_TABLE = 5 * 10**6


@dataclass(frozen=True)
class Listed:
    """An image, its class, and its split where the folders give one."""

    path: Path
    name: str
    split: str | None


def class_folders_root(folder: Path) -> Path | None:
    """The folder, if it has folders of images and no table that lists samples."""
    classes = [path for path, _ in class_folders(folder)]
    pictured = (any(p.suffix.lower() in IMAGE_SUFFIXES for p in c.rglob("*")) for c in classes)
    tables = tables_in(folder)
    if len(classes) < 2 or len(tables) > 1 or not any(pictured):
        return None
    if not tables:
        return folder
    if tables[0].stat().st_size > LARGEST_FOUND_TABLE:
        return None
    try:
        sheet = Sheet.read(tables)
    except LeverError:  # the reader of tables will say why
        return None
    lists_images = any(column.holds_images for column in sheet.columns.values())
    key = _class_column(sheet, [path.name for path in classes])
    once_each = key is not None and len(key.words) == (key.codes >= 0).sum()
    return folder if once_each and not lists_images else None


def class_folders(root: Path) -> list[tuple[Path, str | None]]:
    """The classes' folders, each with its split where they lie in `train`, `test` and so on."""
    splits = {path: SPELLINGS.get(path.name.lower()) for path in _folders(root)}
    if not any(splits.values()):
        return list(splits.items())
    return [(path, split) for top, split in splits.items() if split for path in _folders(top)]


def list_images(folders: list[tuple[Path, str | None]]) -> list[Listed]:
    return [Listed(path, top.name, split) for top, split in folders for path in images_in(top)]


def load_class_folders(root: Path, like: Schema | None, **options: Any) -> ConceptData:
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
    return from_listing(root, images, options, like, root.resolve().name, notes)


def from_listing(
    root: Path,
    images: list[Listed],
    options: dict[str, Any],
    like: Schema | None,
    name: str,
    notes: list[str],
) -> ConceptData:
    """The images, each with the concepts that the option `class_table` gives its class."""
    classes, labels = np.unique([image.name for image in images], return_inverse=True)
    given = [image.split for image in images if image.split]
    if not given:
        notes = [*notes, DEFAULT_SPLIT_NOTE]
    elif "train" in given and "val" not in given:
        notes = [*notes, "A fifth of the training rows were set aside for validation."]
    if "class_table" in options:
        concept_set, by_class, remarks = _class_concepts(classes.tolist(), options, like)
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
        settle_split(given or None, labels),
        concept_set,
        tuple(classes.tolist()),
        name=name,
        notes=(*notes, *remarks),
    )


def _class_concepts(
    classes: list[str], options: dict[str, Any], like: Schema | None
) -> tuple[ConceptSet, np.ndarray, list[str]]:
    path = Path(options["class_table"])
    sheet = Sheet.read([path], options.get("sheet"))
    key = _class_column(sheet, classes)
    if key is None:
        raise LeverError(f"No column of {path} names the classes, which are {listed(classes)}.")
    written, rows = key.as_words("the classes"), dict[str, int]()
    for row, word in enumerate(written):
        if rows.setdefault(_plain(word), row) != row:
            raise LeverError(f"Class {word!r} comes a second time in {key.place(row)}.")
    for missing in (name for name in classes if _plain(name) not in rows):
        raise unknown_name(f"class, for which {path.name} has no row:", missing, written)
    others = [key, *(sheet[name] for name in options.get("ignore", []))]
    others += [sheet[name] for name in (ROW_NUMBERS, LABELLED_BY) if name in sheet]
    named = dict.fromkeys(sheet[name] for name in options.get("concepts", []))
    columns = list(named) or [c for c in sheet.columns.values() if c not in others]
    concept_set, values, notes = read_concepts(columns, len(written), options, like)
    notes = [f"Every image has the concepts of its class, from {path.name}.", *notes]
    notes += labeller_notes(sheet)
    pictured = set(map(_plain, classes))
    if unused := [word for word in written if _plain(word) not in pictured]:
        notes.append(f"Classes of {path.name} that have no images: {listed(unused)}.")
    return concept_set, values[[rows[_plain(name)] for name in classes]], notes


def _class_column(sheet: Sheet, classes: list[str]) -> Column | None:
    """The first column that names the most classes, if any names one."""
    names = set(map(_plain, classes))
    matches = {c: len(names & set(map(_plain, c.words))) for c in sheet.columns.values()}
    best = max(matches, key=matches.__getitem__)
    return best if matches[best] else None


def _plain(name: str) -> str:
    """Folders often have `_` or `+` where a table has a space."""
    return folded(name.replace("_", " ").replace("+", " "))


def _folders(parent: Path) -> list[Path]:
    # Archives made on a Mac bring a folder called __MACOSX.
    return sorted(p for p in parent.iterdir() if p.is_dir() and not p.name.startswith((".", "__")))
