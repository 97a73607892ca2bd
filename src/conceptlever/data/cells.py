"""Reads a table into a frame of strings, without asking what they mean."""

from collections import Counter
from pathlib import Path

import numpy as np
import pandas as pd

from conceptlever.data.csv_text import as_meant
from conceptlever.data.grids import (
    ROW_NUMBERS,
    SAMPLE_ROWS,
    Grid,
    read_delimited,
    read_json_lines,
    read_parquet,
    read_workbook,
)
from conceptlever.errors import LeverError, listed

WORKBOOKS = (".xlsx", ".xlsm")
# In these formats every record names its fields, so there is no header to look for.
RECORDS = {".parquet": read_parquet, ".jsonl": read_json_lines, ".ndjson": read_json_lines}
TABLE_SUFFIXES = (".csv", ".tsv", ".txt", *WORKBOOKS, *RECORDS, ".tab")


def read_table(
    path: str | Path, sheet: str | None = None, *, keep_empty_rows: bool = False
) -> pd.DataFrame:
    """The cells under the header, as stripped strings; an empty cell is "".

    The columns are categorical, and the index is the row number that a spreadsheet would show.

    Args:
        sheet: Which sheet of a workbook, if it has several.
        keep_empty_rows: For files whose rows go by position, where an empty one counts.
    """
    path = Path(path)
    suffix = path.suffix.lower()
    if suffix in RECORDS:
        grid, top, first = RECORDS[suffix](path), 0, 1
    else:
        grid = read_workbook(path, sheet) if suffix in WORKBOOKS else read_delimited(path)
        top = _header_row(path, grid)
        first = top + 2
    if not grid:
        raise LeverError(f"{path} is empty.")
    header = [" ".join(as_meant(column[top].strip()).split()) for column in grid]
    frame = pd.DataFrame({k: _stripped(column[top + 1 :]) for k, column in enumerate(grid)})
    frame.index += first
    frame = _named(path, frame, header)
    if not keep_empty_rows:
        frame = _without(frame, [""] * frame.shape[1])
    # Files that were joined end to end repeat their header.
    frame = _without(frame, ["" if name == ROW_NUMBERS else name for name in frame.columns])
    if frame.empty:
        raise LeverError(f"{path} has a header, but no rows.")
    return frame


def _header_row(path: Path, grid: Grid) -> int:
    """The first row that is more than half full. Titles and remarks fill a cell or two."""
    rows = zip(*(column[:SAMPLE_ROWS] for column in grid), strict=True)
    cells = [[bool(cell.strip()) for cell in row] for row in rows]
    # Above row numbers the header is empty, which must not count against it.
    width = max((k + 1 for row in cells for k, full in enumerate(row) if full), default=0)
    filled = [width if width > 1 and all(row[1:width]) else sum(row) for row in cells]
    if not any(filled):
        raise LeverError(f"{path} is empty.")
    return next(row for row, count in enumerate(filled) if 2 * count > max(filled))


def _stripped(cells: pd.Categorical) -> pd.Categorical:
    plain = [as_meant(word.strip()) for word in cells.categories.to_numpy()]
    merged, words = pd.factorize(np.array(plain, dtype=object))
    return pd.Categorical.from_codes(merged[cells.codes], pd.Index(words, dtype=object))


def _named(path: Path, frame: pd.DataFrame, header: list[str]) -> pd.DataFrame:
    names = {}
    for place, name in enumerate(header):
        if name:
            names[place] = name
        elif len(used := frame[place][frame[place] != ""]):
            if names:
                raise LeverError(
                    f"Row {used.index[0]} of {path} has {used.iloc[0]!r} in column {place + 1}, "
                    f"which has no name in the header (row {frame.index[0] - 1}). Name the "
                    "column, or put quotes around values that hold the separator."
                )
            names[place] = ROW_NUMBERS
    counts = Counter(name.casefold() for name in names.values())
    if twice := [name for name in names.values() if counts[name.casefold()] > 1]:
        raise LeverError(
            f"The header of {path} (row {frame.index[0] - 1 if len(frame) else 1}) repeats "
            f"{listed(dict.fromkeys(twice))}. Each column needs a name of its own."
        )
    return frame[list(names)].rename(columns=names)


def _without(frame: pd.DataFrame, row: list[str]) -> pd.DataFrame:
    """Drop the rows that equal this one."""
    equal = np.ones(len(frame), dtype=bool)
    for name, cell in zip(frame, row, strict=True):
        equal &= (frame[name] == cell).to_numpy()
        if not equal.any():
            return frame
    return frame[~equal]
