"""Reads a pandas DataFrame into a grid of strings, whose first row holds the names."""

import json
from numbers import Integral
from typing import Any

import pandas as pd
from PIL.Image import Image

from conceptlever.core.errors import LeverError
from conceptlever.data.limits import check_table_size
from conceptlever.data.tables.files.strings import ROW_NUMBERS, Grid, Strings


def read_frame(frame: pd.DataFrame) -> Grid:
    """The cells that `to_csv` would write. An index that only counts the rows is left out."""
    check_table_size("The DataFrame", *frame.shape)
    if frame.columns.nlevels > 1:
        raise LeverError("The DataFrame has several levels of column names. Keep only one.")
    columns = [(str(name), cells) for name, cells in frame.items()]
    for level, name in reversed(list(enumerate(frame.index.names))):
        cells = frame.index.get_level_values(level).to_series()
        if name is not None and name not in frame.columns:
            columns.insert(0, (str(name), cells))
        elif name is None and level == 0 and not pd.api.types.is_numeric_dtype(cells):
            columns.insert(0, (ROW_NUMBERS, cells))
    return [Strings.of([name, *_as_text(name, cells)]) for name, cells in columns]


def _as_text(name: str, cells: pd.Series) -> list[str]:
    known = cells.notna().to_numpy()
    if cells.dtype == object:
        cells = pd.Series([_plain(name, cell) for cell in cells], dtype=object)
    return cells.astype(str).where(known, "").tolist()


def _plain(name: str, cell: Any) -> object:
    """A list of values becomes JSON. Pixels and vectors are refused: they would pass for text."""
    is_list = pd.api.types.is_list_like(cell) and not isinstance(cell, dict)
    if is_list and all(isinstance(item, str | Integral) for item in cell):
        return json.dumps(list(map(str, cell)), ensure_ascii=False)
    if is_list or isinstance(cell, Image | bytes) or (isinstance(cell, dict) and "bytes" in cell):
        raise LeverError(
            f"Column {name!r} of the DataFrame holds images or arrays. Give the images' paths "
            "instead, use `ConceptData.from_tensors`, or drop the column."
        )
    return cell
