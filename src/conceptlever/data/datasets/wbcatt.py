"""WBCAtt: white blood cells, whose official files are ordinary tables."""

from dataclasses import replace
from pathlib import Path
from typing import Any

from conceptlever.core.schema import Schema
from conceptlever.data.concept_data import ConceptData
from conceptlever.data.datasets.missing_images import without_missing_images
from conceptlever.data.splits import SPLITS
from conceptlever.data.tables.data_table import load_tables

CREDIT = (
    "Attributes: WBCAtt (S. Tsutsui, W. Pang and B. Wen, 2023; MIT licence). Images: A. Acevedo, "
    "A. Merino, S. Alférez, Á. Molina, L. Boldú and J. Rodellar (2020; CC BY 4.0)."
)


def wbcatt_root(folder: Path) -> Path | None:
    # Without training rows beside them, the files are read as any other tables.
    return folder if (folder / "pbc_attr_v1_train.csv").is_file() else None


def load_wbcatt(root: Path, schema: Schema | None, **options: Any) -> ConceptData:
    paths = [path for split in SPLITS if (path := root / f"pbc_attr_v1_{split}.csv").is_file()]
    data = load_tables(paths, options, schema, partial=True)
    assert data.earlier_split is not None
    # A published data set keeps one split for good, also where its validation file is missing.
    data = replace(data, split=data.earlier_split.split, earlier_split=None)
    return without_missing_images(replace(data, name="WBCAtt", notes=(CREDIT, *data.notes)))
