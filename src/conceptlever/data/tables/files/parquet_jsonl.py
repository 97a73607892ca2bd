"""Reads Parquet and JSON Lines into a grid of strings, whose first row holds the names."""

import json
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from conceptlever.core.errors import LeverError
from conceptlever.data.limits import check_table_size
from conceptlever.data.tables.files.strings import ROW_NUMBERS, Grid, Strings, cell_text
from conceptlever.data.tables.files.text import read_text


def read_parquet(path: Path) -> Grid:
    try:
        with pq.ParquetFile(path) as file:
            check_table_size(path, file.metadata.num_rows, file.metadata.num_columns)
            table = file.read()
        names = [ROW_NUMBERS if n == "__index_level_0__" else n for n in table.column_names]
        return [_with_header(name, cells) for name, cells in zip(names, table.columns, strict=True)]
    except LeverError:
        raise
    except (OSError, ValueError, NotImplementedError) as error:
        raise LeverError(f"Cannot read {path} as Parquet: {error}") from error


def _with_header(name: str, cells: pa.ChunkedArray) -> Strings:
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
        return [Strings.of([key, *(cell_text(r.get(key)) for r in records)]) for key in keys]
    except UnicodeEncodeError as error:
        raise LeverError(f"{path} has half of a character in {error.object[:80]!r}.") from error
