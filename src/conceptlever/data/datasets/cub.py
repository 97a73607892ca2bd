"""Caltech-UCSD Birds-200-2011, in its official layout."""

import math
from pathlib import Path

import numpy as np
import pandas as pd
import torch

from conceptlever.core.concepts import YES_NO, ConceptSet
from conceptlever.core.errors import LeverError, argument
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


def cub_root(folder: Path) -> Path | None:
    """The folder that holds CUB's tables: this one, or the one that the archive unpacks to."""
    for root in (folder, folder / "CUB_200_2011"):
        if (root / "images.txt").is_file() and (root / "image_class_labels.txt").is_file():
            return root
    return None


def load_cub(folder: Path, species: int | None = None, class_level: bool = False) -> ConceptData:
    root = (cub_root(folder) or folder).resolve()
    classes = _by_id(root / "classes.txt")
    if species is not None and not 2 <= species <= len(classes):
        raise LeverError(f"{argument('species')} must be from 2 to {len(classes)}, not {species}.")
    classes = classes.iloc[:species]
    rows = _rows(root)
    rows = rows[rows["species"].isin(classes.index)]
    labels = classes.index.get_indexer(pd.Index(rows["species"]))
    training = rows["training"].to_numpy() == 1
    names, concepts = _attributes(root, rows.index)
    notes = [CREDIT]
    if class_level:
        # Rows without an image vote too, so that a partial download has the same concepts.
        votes = _majorities(concepts[training], labels[training], len(classes))
        fewest, species_with = math.ceil(len(classes) / ONE_SPECIES_IN), votes.sum(0)
        kept = (species_with >= fewest) & (species_with < len(classes))
        names, concepts = names[kept], votes[:, kept][labels]
        notes.append(
            f"Concepts are each species' majority vote over its official training rows. Kept: the "
            f"{kept.sum()} of {len(kept)} that {fewest} or more species have, but not all."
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
        torch.from_numpy(concepts[found]).float(),
        assign_splits(np.where(training, "train", "test")[found], labels[found]),
        ConceptSet.from_values((name, YES_NO) for name in names),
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
    """The attributes' names (K) and labels (N x K, NaN where the file has no line)."""
    places = [folder / "attributes.txt" for folder in (root.parent, root, root / "attributes")]
    names = _by_id(next((path for path in places if path.is_file()), places[0]))
    # Taking only three columns passes over the stray sixth that some official lines have.
    image, attribute, present = _read(root / ATTRIBUTE_LABELS, 3, np.int64).to_numpy().T
    row, column = images.get_indexer(image), names.index.get_indexer(attribute)
    if (column < 0).any() or not np.isin(present, (0, 1)).all():
        raise LeverError(
            f"{root / ATTRIBUTE_LABELS} has ids that attributes.txt lacks, or labels other than "
            "0 and 1."
        )
    concepts = np.full((len(images), len(names)), np.nan, dtype=np.float32)
    concepts[row[row >= 0], column[row >= 0]] = present[row >= 0]
    return names.to_numpy(dtype=object), concepts


def _majorities(concepts: np.ndarray, labels: np.ndarray, classes: int) -> np.ndarray:
    """Whether more of a class's rows say yes than no (C x K)."""
    return np.eye(classes)[labels].T @ np.nan_to_num(concepts - 0.5) > 0


def _by_id(path: Path) -> pd.Series:
    values = _read(path, 2).set_index(0)[1].sort_index()
    if not values.index.is_unique:
        raise LeverError(f"{path} has id {values.index[values.index.duplicated()][0]} twice.")
    return values


def _read(path: Path, columns: int, dtype: type | None = None) -> pd.DataFrame:
    try:
        return pd.read_csv(path, sep=r"\s+", header=None, usecols=list(range(columns)), dtype=dtype)
    except OSError as error:
        raise LeverError(f"CUB needs {path}, but cannot read it: {error.strerror}.") from error
    except ValueError as error:
        raise LeverError(f"{path} is not in CUB's format: {error}.") from error
