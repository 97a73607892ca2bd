"""CheXpert: as one folder, as the four batches of its present download, and its test set."""

import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import pandas as pd

from conceptlever.core.errors import LeverError
from conceptlever.data.concept_data import ConceptData
from conceptlever.data.datasets.chest_xrays import as_concept_data, published_labels
from conceptlever.data.inputs.images import is_file
from conceptlever.data.tables.table_set import TableSet

BATCH = re.compile(r"CheXpert-v1\.0 batch \d")
# The names of each part's table, by preference. CheXlocalize's download has the *_labels.csv.
TABLES = {
    "train": ("train.csv",),
    "valid": ("valid.csv", "val_labels.csv"),
    "test": ("test_labels.csv", "groundtruth.csv"),
}
# What follows the name that the folder had when it was published.
PUBLISHED_PATH = r"(?:^|/)(?P<part>train|valid|val|test)/(?P<patient>patient\d+)/(?P<rest>.+)"


def chexpert_root(folder: Path) -> Path | None:
    """The folder that holds all its parts. Users rename it, so it is known by its tables."""
    folder = folder.absolute()
    if BATCH.match(folder.name):  # the tables and the training images are in different batches
        return next(above for above in folder.parents if not BATCH.match(above.name))
    for place in _places(folder):
        tables = (place / name for names in TABLES.values() for name in names)
        if BATCH.match(place.name) or any(map(_is_published_table, tables)):
            return folder
    return folder if any(folder.glob("CheXpert-v1.0 batch *.zip")) else None


def load_chexpert(root: Path, **options: Any) -> ConceptData:
    places = list(_places(root))
    patients, tables, notes = _patient_folders(places), _tables(places), []
    if not tables:
        raise LeverError(
            f"{root} lacks the tables. Unpack 'CheXpert-v1.0 batch 1 (validate & csv)' there."
        )
    parts = {part: _rows(path, patients, root) for part, path in tables.items()}
    if "test" in parts and len(parts) > 1 and not any(map(is_file, parts["test"]["path"])):
        notes.append(f"{tables['test'].name} was not used, since none of its images was found.")
        del parts["test"]
    splits = {"train": "train", "valid": "val" if "test" in parts else "test", "test": "test"}
    rows = pd.concat([own.assign(split=splits[p]) for p, own in parts.items()], ignore_index=True)
    source = {splits[part]: tables[part].name for part in parts}
    if "test" not in source:
        rows = rows.drop(columns="split")
        notes.append("The patients of train.csv were divided 60/20/20 (train/val/test).")
    else:
        validating = f"those of {source['val']}" if "val" in source else None
        notes.append(
            f"The test rows are those of {source['test']}; "
            f"{validating or 'a fifth of the training patients'} validate."
        )
    return as_concept_data("CheXpert", rows, notes, **options)


def _places(folder: Path, depth: int = 3) -> Iterator[Path]:
    """The folder, and those below it that are named for CheXpert or CheXlocalize."""
    yield folder
    for inner in sorted(folder.glob("*[Cc][Hh][Ee][Xx]*")) if depth else ():
        # Of the full and the small version, only one is read.
        smaller = inner.name == "CheXpert-v1.0-small" and (folder / "CheXpert-v1.0").is_dir()
        if inner.is_dir() and not smaller:
            yield from _places(inner, depth - 1)


def _is_published_table(path: Path) -> bool:
    """A user's own table of the same findings has neither the views nor the published paths."""
    if not is_file(path):
        return False
    with path.open("rb") as file:
        start = file.read(2000).replace(b"\0", b"").lower()
    marks = (b"path", b"frontal/lateral") if path.stem in TABLES else (b"patient", b"study")
    return all(mark in start for mark in (b"no finding", *marks))


def _tables(places: list[Path]) -> dict[str, Path]:
    """The table of each part that is there."""
    tables = {}
    for part, names in TABLES.items():
        found = [place / name for name in names for place in places if is_file(place / name)]
        if found:
            tables[part] = next(filter(_is_published_table, found), found[0])
    return tables


def _patient_folders(places: list[Path]) -> dict[str, Path]:
    """By name, which is unique across the parts. A batch of training images has no train/."""
    folders = (place / part for place in places for part in (*TABLES, "val", ""))
    return {path.name: path for folder in [*folders][::-1] for path in folder.glob("patient*")}


def _rows(path: Path, patients: dict[str, Path], root: Path) -> pd.DataFrame:
    """A row for each image. groundtruth.csv has one for each study, which holds for its views."""
    table = TableSet.read([path])
    by_study = "Study" in table and "Path" not in table
    column = table["Study" if by_study else "Path"]
    written = pd.Series(column.as_words("image paths")).str.replace("\\", "/")
    named = written.str.extract(PUBLISHED_PATH)
    if (odd := named["patient"].isna()).any():
        raise LeverError(
            f"The path in {column.place(int(odd.argmax()))} has no train/patient..., "
            f"valid/patient... or test/patient...: {written[odd].iloc[0]!r}."
        )
    paths = [
        (patients.get(patient) or root / part / patient) / rest
        for part, patient, rest in named.itertuples(index=False)
    ]
    file = named["part"] + "/" + named["patient"] + "/" + named["rest"].str.rstrip("/")
    rows = published_labels(table).assign(file=file, patient=named["patient"], path=paths)
    if by_study:
        # A study without images keeps one row, to be counted among the missing.
        views = [sorted(study.glob("view*")) or [study / "view1_frontal.jpg"] for study in paths]
        rows = rows.assign(path=views).explode("path")
        rows["file"] += [f"/{view.name}" for view in rows["path"]]
    return rows
