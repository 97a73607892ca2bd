"""Reads a table into columns of strings, without asking what they mean."""

from collections import Counter
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd

from conceptlever.core.errors import LeverError, listed
from conceptlever.data.tables.files.csv_tsv import read_delimited
from conceptlever.data.tables.files.data_frame import read_frame
from conceptlever.data.tables.files.excel import read_workbook
from conceptlever.data.tables.files.parquet_jsonl import read_json_lines, read_parquet
from conceptlever.data.tables.files.strings import ROW_NUMBERS, Grid, Strings
from conceptlever.data.tables.files.text import SAMPLE_ROWS

WORKBOOKS = (".xlsx", ".xlsm")
# In these formats every record names its fields, so there is no header to look for.
RECORDS = {".parquet": read_parquet, ".jsonl": read_json_lines, ".ndjson": read_json_lines}
TABLE_SUFFIXES = (".csv", ".tsv", ".txt", *WORKBOOKS, *RECORDS, ".tab")
# Stands for a DataFrame where a table's path is needed. It lies in the working directory.
FRAME = Path("DataFrame")


@dataclass(frozen=True)
class Table:
    """The cells under the header, stripped; an empty cell is "".

    Attributes:
        numbers: For each row, the number that a spreadsheet would show.
    """

    columns: dict[str, Strings]
    numbers: np.ndarray

    def without(self, row: list[str]) -> "Table":
        """Drop the rows that equal this one."""
        equal = np.ones(len(self.numbers), dtype=bool)
        for cells, cell in zip(self.columns.values(), row, strict=True):
            equal &= cells.equal(cell)
            if not equal.any():
                return self
        return Table({name: c[~equal] for name, c in self.columns.items()}, self.numbers[~equal])


def read_table(
    path: str | Path, sheet: str | None = None, *, keep_empty_rows: bool = False
) -> Table:
    """Read a file of any of the `TABLE_SUFFIXES`.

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
    return _below_header(path, grid, top, first, keep_empty_rows)


def frame_table(frame: pd.DataFrame) -> Table:
    """A DataFrame's cells. Its rows are numbered from 0, as by `iloc`."""
    return _below_header(FRAME, read_frame(frame), top=0, first=0, keep_empty_rows=False)


def _below_header(path: Path, grid: Grid, top: int, first: int, keep_empty_rows: bool) -> Table:
    """The table under the grid's row `top`, with its rows numbered from `first`."""
    if not grid:
        raise LeverError(f"{path} is empty.")
    grid = [cells.stripped() for cells in grid]
    numbers = first + np.arange(len(grid[0]) - top - 1)
    table = Table(_named(path, grid, top, numbers), numbers)
    if not keep_empty_rows:
        table = table.without([""] * len(table.columns))
    # Files that were joined end to end repeat their header.
    table = table.without(["" if name == ROW_NUMBERS else name for name in table.columns])
    if not len(table.numbers):
        raise LeverError(f"{path} has a header, but no rows.")
    return table


def _header_row(path: Path, grid: Grid) -> int:
    """The first row that is more than half full. Titles and remarks fill a cell or two."""
    rows = zip(*(column[:SAMPLE_ROWS].tolist() for column in grid), strict=True)
    cells = [[bool(cell.strip()) for cell in row] for row in rows]
    # Above row numbers the header is empty, which must not count against it.
    width = max((k + 1 for row in cells for k, full in enumerate(row) if full), default=0)
    filled = [width if width > 1 and all(row[1:width]) else sum(row) for row in cells]
    if not any(filled):
        raise LeverError(f"{path} is empty.")
    return next(row for row, count in enumerate(filled) if 2 * count > max(filled))


def _named(path: Path, grid: Grid, top: int, numbers: np.ndarray) -> dict[str, Strings]:
    columns: list[tuple[str, Strings]] = []
    for place, column in enumerate(grid, 1):
        name, cells = " ".join(column.at(top).split()), column[top + 1 :]
        if name:
            columns.append((name, cells))
        elif len(used := np.flatnonzero(~cells.equal(""))):
            if columns:
                raise LeverError(
                    f"Row {numbers[used[0]]} of {path} has {cells.at(used[0])!r} in column "
                    f"{place}, which has no name in the header (row {top + 1}). Name the column, "
                    "or put quotes around values that hold the separator."
                )
            columns.append((ROW_NUMBERS, cells))
    counts = Counter(name.casefold() for name, _ in columns)
    if twice := [name for name, _ in columns if counts[name.casefold()] > 1]:
        raise LeverError(
            f"The header of {path} (row {top + 1}) repeats {listed(dict.fromkeys(twice))}. Each "
            "column needs a name of its own."
        )
    return dict(columns)
