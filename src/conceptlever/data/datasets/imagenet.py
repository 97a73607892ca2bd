"""ImageNet (ILSVRC 2012), or any subset of its classes."""

import re
from pathlib import Path
from typing import Any

from conceptlever.core.errors import LeverError
from conceptlever.core.schema import Schema
from conceptlever.data.class_folders import ClassImage, class_folders, data_from_images, list_images
from conceptlever.data.concept_data import ConceptData
from conceptlever.data.inputs.images import IMAGE_SUFFIXES
from conceptlever.data.tables.files.text import read_text
from conceptlever.data.tables.table_set import TableSet

CREDIT = (
    "Images and classes: ImageNet (J. Deng et al., 2009; O. Russakovsky et al., 2015), for "
    "non-commercial research and teaching."
)
WORDNET_ID = re.compile(r"n\d{8}")
SOLUTION = "LOC_val_solution.csv"
DEVKIT = "ILSVRC2012_devkit_t12/data"
KAGGLE = "ILSVRC/Data/CLS-LOC"


def imagenet_root(folder: Path) -> Path | None:
    images = _image_root(folder)
    inside = (path for split in ("train", "val") for path in (images / split).glob("*"))
    known = (WORDNET_ID.fullmatch(p.name) or p.name.startswith("ILSVRC2012_val") for p in inside)
    return folder if any(known) else None


def load_imagenet(root: Path, schema: Schema | None, **options: Any) -> ConceptData:
    top = _image_root(root)
    # The official test images have no public labels, so everyone tests on val.
    splits = {"train": "train", "val": "test"}
    images = list_images([(f, splits[s]) for f, s in class_folders(top) if s in splits])
    notes = [CREDIT, "Classes are WordNet ids. The test rows are the official validation images."]
    flat = sorted(p for p in (top / "val").glob("[!.]*") if p.suffix.lower() in IMAGE_SUFFIXES)
    if flat:
        classes, trained = _validation_classes(root), {image.name for image in images}
        for path in (path for path in flat if path.stem not in classes):
            raise LeverError(f"The labels of ImageNet's validation images lack {path.name}.")
        kept = [path for path in flat if classes[path.stem] in trained or not trained]
        images += [ClassImage(path, classes[path.stem], "test") for path in kept]
        if len(kept) < len(flat):
            notes.append(
                f"Left out {len(flat) - len(kept)} validation images of classes that train/ lacks."
            )
    if not images:
        raise LeverError(f"{top} has no images in train/ or val/. Unpack each class's archive.")
    return data_from_images(top, images, options, schema, "ImageNet", notes)


def _image_root(folder: Path) -> Path:
    return folder / KAGGLE if (folder / KAGGLE).is_dir() else folder


def _validation_classes(root: Path) -> dict[str, str]:
    """The WordNet id of each image in a flat `val`, by the image's name without its suffix."""
    if (root / SOLUTION).is_file():
        table = TableSet.read([root / SOLUTION])
        names, boxes = (table[name].as_words("labels") for name in ("ImageId", "PredictionString"))
        return {name: box.split()[0] for name, box in zip(names, boxes, strict=True)}
    if not (root / DEVKIT).is_dir():
        raise LeverError(
            f"The images in val/ are not in a folder for each class, so {root} needs their "
            f"labels: {SOLUTION}, or the unpacked {Path(DEVKIT).parent}."
        )
    from scipy.io import loadmat  # slow to import, and seldom needed

    numbers = read_text(root / DEVKIT / "ILSVRC2012_validation_ground_truth.txt").split()
    try:
        synsets = loadmat(str(root / DEVKIT / "meta.mat"), squeeze_me=True)["synsets"]
        ids = {int(synset["ILSVRC2012_ID"]): str(synset["WNID"]) for synset in synsets}
        return {f"ILSVRC2012_val_{k:08d}": ids[int(n)] for k, n in enumerate(numbers, 1)}
    except Exception as error:  # scipy has many errors for a damaged file
        raise LeverError(f"Cannot read the labels in {root / DEVKIT}: {error!r}.") from error
