"""Reads workbooks, Parquet and JSON Lines into a grid of strings, header and all."""

import gzip
import json
import re
import zipfile
import zlib
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq
from python_calamine import CalamineWorkbook

from conceptlever.core.errors import LeverError, argument, listed, unknown_name
from conceptlever.data.limits import MOST_BYTES, MOST_SHEET_CELLS, check_limit, check_table_size
from conceptlever.data.tables.files.strings import Strings

# Columns of equal length, each from the file's first row on. An empty cell is "".
Grid = list[Strings]

# The name given to the nameless first column in which pandas and R save their row numbers.
ROW_NUMBERS = "(row numbers)"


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
    rows = [list(map(_spelt, row)) for row in chosen.to_python(skip_empty_area=False)]
    # A cell merged downwards holds for all its rows; one merged across is a title.
    for (top, left), (bottom, right) in chosen.merged_cell_ranges or ():
        if left == right and top < len(rows) and left < len(rows[top]):
            for row in rows[top : bottom + 1]:
                row[left] = rows[top][left]
    return [Strings.of(column) for column in zip(*rows, strict=True)]


def read_parquet(path: Path) -> Grid:
    try:
        with pq.ParquetFile(path) as file:
            check_table_size(path, file.metadata.num_rows, file.metadata.num_columns)
            table = file.read()
        names = [ROW_NUMBERS if n == "__index_level_0__" else n for n in table.column_names]
        return [_titled(name, cells) for name, cells in zip(names, table.columns, strict=True)]
    except LeverError:
        raise
    except (OSError, ValueError, NotImplementedError) as error:
        raise LeverError(f"Cannot read {path} as Parquet: {error}") from error


def _titled(name: str, cells: pa.ChunkedArray) -> Strings:
    if pa.types.is_nested(cells.type) or "binary" in str(cells.type):
        # Lists, records and bytes are of no use, but the column may be one to leave out.
        cells = pa.chunked_array([[str(cell)[:200] for cell in cells.to_pylist()]], pa.string())
    text = pa.large_string()
    return Strings.of(pa.chunked_array([[name], *cells.cast(text).chunks], text))


def read_json_lines(path: Path) -> Grid:
    """The first row holds the keys, and row n the file's line n. A missing key is a blank."""
    records: list[dict[str, Any]] = []
    for number, line in enumerate(read_text(path).split("\n"), 1):
        try:
            # Numbers stay as they are written, so that a long id keeps its digits.
            record = json.loads(line.strip() or "{}", parse_int=str, parse_float=str)
        except (ValueError, RecursionError) as error:
            cause = getattr(error, "msg", error)
            raise LeverError(f"Line {number} of {path} is not a JSON object: {cause}.") from error
        if not isinstance(record, dict):
            raise LeverError(f"Line {number} of {path} is not a JSON object.")
        records.append(record)
    keys = dict.fromkeys(key for record in records for key in record)
    check_table_size(path, len(records), len(keys))
    try:
        return [Strings.of([key, *(_spelt(r.get(key)) for r in records)]) for key in keys]
    except UnicodeEncodeError as error:
        raise LeverError(f"{path} has half of a character in {error.object[:80]!r}.") from error


def read_text(path: Path) -> str:
    advice = f"{path} is not UTF-8 text. Save it with the UTF-8 encoding."
    try:
        check_limit(path, path.stat().st_size, "bytes", MOST_BYTES)
        with (gzip.open if path.suffix == ".gz" else open)(
            path, "rt", encoding="utf-8-sig"
        ) as file:
            text = file.read()
    except UnicodeDecodeError as error:
        raise LeverError(advice) from error
    except (OSError, EOFError, zlib.error) as error:
        raise LeverError(
            f"Cannot read {path}: {getattr(error, 'strerror', '') or error}."
        ) from error
    if (place := text.find("\0")) >= 0:
        line = text.count("\n", 0, place) + 1
        raise LeverError(f"{advice} Line {line} has a NUL character.")
    return text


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


def _spelt(value: object) -> str:
    """A typed cell as a CSV file would have it."""
    if isinstance(value, float):
        return repr(value).removesuffix(".0")
    return "" if value is None else str(value)
