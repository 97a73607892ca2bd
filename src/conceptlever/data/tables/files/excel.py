"""Reads one sheet of an Excel workbook into a grid of strings, header included."""

import re
import zipfile
from pathlib import Path

from python_calamine import CalamineWorkbook

from conceptlever.core.errors import LeverError, argument, listed, unknown_name
from conceptlever.data.limits import MOST_BYTES, MOST_SHEET_CELLS, check_limit
from conceptlever.data.tables.files.strings import Grid, Strings, cell_text


def read_workbook(path: Path, sheet: str | None) -> Grid:
    try:
        _check_workbook_size(path)
        with CalamineWorkbook.from_path(path) as book:
            sheets = {name: book.get_sheet_by_name(name) for name in book.sheet_names}
    except LeverError:
        raise
    except Exception as error:  # the library has an error class for each part of the format
        raise LeverError(f"Cannot read {path} as an xlsx workbook: {error}.") from error
    filled = [name for name in sheets if sheets[name].start is not None]
    # A sheet with a single column, beside a wider one, holds remarks.
    filled = [name for name in filled if sheets[name].width > 1] or filled
    if sheet not in (None, *sheets):
        raise unknown_name(f"sheet of {path.name}:", sheet, sheets)
    if sheet is None and len(filled) > 1:
        raise LeverError(
            f"{path} has several sheets: {listed(filled)}. Keep only one, or, where it is the "
            f"data, choose one with {argument('sheet')}."
        )
    if not filled:
        return []
    chosen = sheets[sheet or filled[0]]
    rows = [list(map(cell_text, row)) for row in chosen.to_python(skip_empty_area=False)]
    # A cell merged downwards holds for all its rows; one merged across is a title.
    for (top, left), (bottom, right) in chosen.merged_cell_ranges or ():
        if left == right and top < len(rows) and left < len(rows[top]):
            for row in rows[top : bottom + 1]:
                row[left] = rows[top][left]
    return [Strings.of(column) for column in zip(*rows, strict=True)]


def _check_workbook_size(path: Path) -> None:
    """A sheet is read as one rectangle, which a single far-off cell can make huge."""
    with zipfile.ZipFile(path) as archive:
        check_limit(path, sum(p.file_size for p in archive.infolist()), "bytes", MOST_BYTES)
        for name in (name for name in archive.namelist() if "worksheets/" in name):
            with archive.open(name) as part:
                corner = re.search(rb'<dimension ref="\w+:([A-Z]+)(\d+)"', part.read(4096))
            if corner:
                width = sum((code - 64) * 26**k for k, code in enumerate(corner[1][::-1]))
                subject = f"{path}, up to its cell {corner[1].decode()}{corner[2].decode()},"
                check_limit(subject, int(corner[2]) * width, "cells", MOST_SHEET_CELLS)
