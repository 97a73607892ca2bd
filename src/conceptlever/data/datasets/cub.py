"""Caltech-UCSD Birds-200-2011, in its official layout."""

import math
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import pandas as pd
import torch

from conceptlever.core.concepts import YES_NO, ConceptSet
from conceptlever.core.errors import LeverError, argument, unknown_name
from conceptlever.core.schema import Schema
from conceptlever.data.concept_data import ConceptData
from conceptlever.data.inputs.images import ImageFiles, is_file
from conceptlever.data.splits import assign_splits

CREDIT = (
    "Images and attribute labels: Caltech-UCSD Birds-200-2011 (C. Wah, S. Branson, P. Welinder, "
    "P. Perona and S. Belongie, 2011). The images are for non-commercial research and teaching."
)
ATTRIBUTE_LABELS = "attributes/image_attribute_labels.txt"
# A class-level attribute is kept if at least one species in this many has it: 10 of all 200.
ONE_SPECIES_IN = 20
NOT_VISIBLE = 1  # in attributes/certainties.txt
ATTRIBUTES = 312
# The attributes of Koh et al. (2020), counted from 0. They voted on a random four fifths of the
# training rows, so their rule does not give the same list again.
KOH = "koh"
KOH_ATTRIBUTES = (
    1, 4, 6, 7, 10, 14, 15, 20, 21, 23, 25, 29, 30, 35, 36, 38, 40, 44, 45, 50, 51, 53, 54, 56, 57,
    59, 63, 64, 69, 70, 72, 75, 80, 84, 90, 91, 93, 99, 101, 106, 110, 111, 116, 117, 119, 125,
    126, 131, 132, 134, 145, 149, 151, 152, 153, 157, 158, 163, 164, 168, 172, 178, 179, 181, 183,
    187, 188, 193, 194, 196, 198, 202, 203, 208, 209, 211, 212, 213, 218, 220, 221, 225, 235, 236,
    238, 239, 240, 242, 243, 244, 249, 253, 254, 259, 260, 262, 268, 274, 277, 283, 289, 292, 293,
    294, 298, 299, 304, 305, 308, 309, 310, 311,
)  # fmt: skip


def cub_root(folder: Path) -> Path | None:
    """The folder that holds CUB's tables: this one, or the one that the archive unpacks to."""
    for root in (folder, folder / "CUB_200_2011"):
        if (root / "images.txt").is_file() and (root / "image_class_labels.txt").is_file():
            return root
    return None


def load_cub(
    folder: Path,
    schema: Schema | None = None,
    species: int | None = None,
    class_level: bool = False,
    concepts: Sequence[str] | None = None,
) -> ConceptData:
    """Without `concepts`, data that is meant for a model has the attributes of its `schema`."""
    root = (cub_root(folder) or folder).resolve()
    classes = _by_id(root / "classes.txt")
    if species is not None and not 2 <= species <= len(classes):
        raise LeverError(f"{argument('species')} must be from 2 to {len(classes)}, not {species}.")
    classes = classes.iloc[:species]
    rows = _rows(root)
    rows = rows[rows["species"].isin(classes.index)]
    labels = classes.index.get_indexer(pd.Index(rows["species"]))
    training = rows["training"].to_numpy() == 1
    names, values = _attributes(root, rows.index)
    notes = [CREDIT]
    if unknown := int(np.isnan(values).sum()):
        notes.append(f"Labels that say 'not visible' are unknown: {unknown:,} of {values.size:,}.")
    if class_level:
        # Rows without an image vote too, so that a partial download has the same concepts.
        votes = _majorities(values[training], labels[training], len(classes))
        values = votes[labels]
        notes.append("Concepts are each species' majority vote over its official training rows.")
    if concepts is None and schema and set(schema.concepts.column_names) <= set(names):
        concepts = schema.concepts.column_names
    kept = np.arange(len(names)) if concepts is None else _chosen(list(names), concepts)
    if class_level and concepts is None:
        fewest, species_with = math.ceil(len(classes) / ONE_SPECIES_IN), (votes == 1).sum(0)
        kept = kept[(species_with >= fewest) & (votes == 0).any(0)]
        notes.append(
            f"Kept: the {len(kept)} of {len(names)} attributes that {fewest} or more species "
            "have, but not all."
        )
    elif not class_level and concepts == [KOH]:
        notes.append(
            "Each image has its own labels. Koh et al. give it those of its species, as "
            f"{argument('class_level', True)} does."
        )

    files = rows["file"].to_numpy(dtype=object)
    paths = np.array([root / "images" / file for file in files], dtype=object)
    found = np.array([is_file(path) for path in paths], dtype=bool)
    if not found.any():
        raise LeverError(f"None of the images that images.txt lists is in {root / 'images'}.")
    if not found.all():
        notes.append(f"Left out {(~found).sum()} of {len(found)} rows, whose images are missing.")
    notes.append("The test rows are the official ones; a fifth of the training rows validate.")
    return ConceptData(
        ImageFiles(tuple(paths[found]), tuple(files[found])),
        torch.from_numpy(labels[found]).long(),
        torch.from_numpy(values[np.ix_(found, kept)]).float(),
        assign_splits(np.where(training, "train", "test")[found], labels[found]),
        ConceptSet.from_values((name, YES_NO) for name in names[kept]),
        tuple(name.split(".", 1)[-1].replace("_", " ") for name in classes),
        name="CUB",
        notes=tuple(notes),
    )


def _rows(root: Path) -> pd.DataFrame:
    files = {
        "file": "images.txt",
        "species": "image_class_labels.txt",
        "training": "train_test_split.txt",
    }
    rows = pd.DataFrame({column: _by_id(root / file) for column, file in files.items()})
    rows = rows[rows["file"].notna()]
    for column, file in files.items():
        if rows[column].isna().any():
            raise LeverError(f"{root / file} lacks image {rows[column].isna().idxmax()}.")
    return rows


def _attributes(root: Path, images: pd.Index) -> tuple[np.ndarray, np.ndarray]:
    """The attributes' names (K) and labels (N x K, NaN where not visible or without a line)."""
    places = [folder / "attributes.txt" for folder in (root.parent, root, root / "attributes")]
    names = _by_id(next((path for path in places if path.is_file()), places[0]))
    # Taking only four columns passes over the stray sixth that some official lines have.
    # Some copies lack the fourth column, the certainty.
    table = _read(root / ATTRIBUTE_LABELS, 3, np.int64, optional=1)
    image, attribute, present, certainty = (
        table.reindex(columns=range(4), fill_value=0).to_numpy().T
    )
    row, column = images.get_indexer(image), names.index.get_indexer(attribute)
    if (column < 0).any() or not np.isin(present, (0, 1)).all():
        raise LeverError(
            f"{root / ATTRIBUTE_LABELS} has ids that attributes.txt lacks, or labels other than "
            "0 and 1."
        )
    concepts = np.full((len(images), len(names)), np.nan, dtype=np.float32)
    known = (row >= 0) & ((certainty != NOT_VISIBLE) | (present == 1))
    concepts[row[known], column[known]] = present[known]
    return names.to_numpy(dtype=object), concepts


def _chosen(names: list[str], wanted: Sequence[str]) -> np.ndarray:
    """The columns of attributes, of groups such as `has_wing_color`, and of Koh et al.'s list."""
    columns: dict[str, list[int]] = {KOH: list(KOH_ATTRIBUTES)} if len(names) == ATTRIBUTES else {}
    for column, name in enumerate(names):
        for key in {name, name.partition("::")[0]}:
            columns.setdefault(key.casefold(), []).append(column)
    for name in (name for name in wanted if name.casefold() not in columns):
        raise unknown_name("CUB attribute", name, columns)
    return pd.unique(np.concatenate([columns[name.casefold()] for name in wanted]))


def _majorities(concepts: np.ndarray, labels: np.ndarray, classes: int) -> np.ndarray:
    """Each class's vote (C x K). A tie is a yes, as for Koh et al.; no known label gives NaN."""
    members = np.eye(classes)[labels].T
    yes, no = members @ (concepts == 1), members @ (concepts == 0)
    return np.where(yes + no > 0, yes >= no, np.nan)


def _by_id(path: Path) -> pd.Series:
    values = _read(path, 2).set_index(0)[1].sort_index()
    if not values.index.is_unique:
        raise LeverError(f"{path} has id {values.index[values.index.duplicated()][0]} twice.")
    return values


def _read(path: Path, columns: int, dtype: type | None = None, optional: int = 0) -> pd.DataFrame:
    """The first `columns`, and as many of the next `optional` ones as the first line has."""
    try:
        present = pd.read_csv(path, sep=r"\s+", header=None, nrows=1).shape[1]
        columns = max(columns, min(present, columns + optional))
        return pd.read_csv(path, sep=r"\s+", header=None, usecols=list(range(columns)), dtype=dtype)
    except OSError as error:
        raise LeverError(f"CUB needs {path}, but cannot read it: {error.strerror}.") from error
    except ValueError as error:
        raise LeverError(f"{path} is not in CUB's format: {error}.") from error
