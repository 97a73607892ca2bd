"""Animals with Attributes 2, in its official layout."""

from pathlib import Path

import numpy as np
import torch

from conceptlever.core.concepts import YES_NO, ConceptSet
from conceptlever.core.errors import LeverError, listed, unknown_name
from conceptlever.data.concept_data import ConceptData
from conceptlever.data.inputs.images import ImageFiles, images_in
from conceptlever.data.splits import DEFAULT_SPLIT_NOTE, assign_splits
from conceptlever.data.tables.files.text import read_text

CREDIT = (
    "Images: Animals with Attributes 2 (Y. Xian, C. H. Lampert, B. Schiele and Z. Akata, 2018), "
    "each under its photographer's licence. Attributes: Osherson et al. (1991), Kemp et al. (2006)."
)
MATRIX = "predicate-matrix-binary.txt"


def awa_root(folder: Path) -> Path | None:
    roots = (folder, folder / "Animals_with_Attributes2")
    return next((root for root in roots if (root / MATRIX).is_file()), None)


def load_awa(root: Path) -> ConceptData:
    classes, attributes = (
        [line[-1] for line in _lines(root / name)] for name in ("classes.txt", "predicates.txt")
    )
    matrix = _lines(root / MATRIX)
    regular = all(len(row) == len(attributes) and {*row} <= {"0", "1"} for row in matrix)
    if len(matrix) != len(classes) or not regular:
        raise LeverError(
            f"{root / MATRIX} needs a line for each of the {len(classes)} classes, with a 0 or 1 "
            f"for each of the {len(attributes)} attributes."
        )
    folder = root.absolute() / "JPEGImages"
    by_class = [images_in(folder / name) for name in classes]
    paths = [path for images in by_class for path in images]
    if not paths:
        raise LeverError(f"{folder} has no images in folders named as in classes.txt.")
    strays = (p for p in sorted(folder.glob("[!.]*")) if p.is_dir() and p.name not in classes)
    for stray in strays:
        raise unknown_name("class, which classes.txt lacks:", stray.name, classes)
    labels = np.repeat(np.arange(len(classes)), [len(images) for images in by_class])
    notes = [CREDIT, "Every image has the attributes of its class.", DEFAULT_SPLIT_NOTE]
    if absent := [name for name, images in zip(classes, by_class, strict=True) if not images]:
        notes.append(f"Classes whose images are missing: {listed(absent)}.")
    return ConceptData(
        ImageFiles(tuple(paths), tuple(path.relative_to(folder).as_posix() for path in paths)),
        torch.from_numpy(labels).long(),
        torch.from_numpy(np.array(matrix, dtype=np.float32)[labels]),
        assign_splits(None, labels),
        ConceptSet.from_values((name.replace("+", " "), YES_NO) for name in attributes),
        tuple(name.replace("+", " ") for name in classes),
        name="AwA2",
        notes=tuple(notes),
    )


def _lines(path: Path) -> list[list[str]]:
    return [line.split() for line in read_text(path).splitlines() if line.strip()]
