"""Reads CSV and its kin into a grid of strings, without looking for the header."""

import csv
import re
from collections import Counter
from collections.abc import Iterable
from contextlib import suppress
from itertools import dropwhile, islice
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv as arrow_csv

from conceptlever.core.errors import LeverError
from conceptlever.data.limits import check_table_size
from conceptlever.data.tables.files.spaced import read_spaced
from conceptlever.data.tables.files.strings import Grid, Strings
from conceptlever.data.tables.files.text import SAMPLE_ROWS, lines_of, read_text

# In a tie the earlier wins: a comma is the likeliest to stand inside a value.
SEPARATORS = "\t;|,"
# A sentinel that starts an extra last row. If it is missing after parsing, an unclosed quote has
# swallowed it.
END = "\0"


def read_delimited(path: Path) -> Grid:
    text = read_text(path)
    try:
        widths = {separator: _sample_widths(text, separator) for separator in SEPARATORS}
        separator = max(SEPARATORS, key=lambda separator: _regularity(widths[separator]))
        # A title may hold a separator that the table does not use.
        if widths[separator].total() < 2 and (spaced := read_spaced(path, text)):
            return spaced
        width = max(widths[separator], key=widths[separator].__getitem__, default=1)
        check_table_size(path, text.count("\n"), width)
        regular, others = _parsed(text, separator, width)
        rows = len(regular) + len(others)
        if regular[0][-1].as_py() != END:
            raise csv.Error("a quote is never closed")
        check_table_size(path, rows, widest := max([width, *map(len, others.values())]))
        # Where each row of the file stands, once the irregular ones are put after the others.
        order = np.concatenate([np.delete(np.arange(rows), list(others)), list(others)]).argsort()
        grid = []
        for place in range(widest):
            most = regular[place].chunks if place < width else [[""] * len(regular)]
            rest = [row[place] if place < len(row) else "" for row in others.values()]
            cells = _unquoted(Strings.of(pa.chunked_array([*most, rest], pa.string())))
            grid.append(cells[order[:-1] if others else slice(-1)])
    except (csv.Error, pa.ArrowInvalid) as error:
        raise LeverError(
            f"{path} is not a regular table ({error}). Look for a stray quote or separator."
        ) from error
    return grid


def _parsed(text: str, separator: str, width: int) -> tuple[pa.Table, dict[int, list[str]]]:
    """The rows that have this many cells; and the others, such as titles, by row index."""
    others: dict[int, str] = {}

    def set_aside(row: Any) -> str:
        others[row.number - 1] = row.text
        return "skip"

    names = list(map(str, range(width)))
    last = ("" if text.endswith("\n") else "\n") + END + separator * (width - 1) + "\n"
    regular = arrow_csv.read_csv(
        pa.BufferReader((text + last).encode()),
        # Arrow numbers the rows only when it runs on one thread.
        arrow_csv.ReadOptions(column_names=names, use_threads=False, block_size=2**23),
        arrow_csv.ParseOptions(
            delimiter=separator,
            newlines_in_values=True,
            ignore_empty_lines=False,
            invalid_row_handler=set_aside,
        ),
        arrow_csv.ConvertOptions(column_types=dict.fromkeys(names, pa.string()), check_utf8=False),
    )
    for row in others.values():
        if END in row or (row.count('"') % 2 and re.search(rf'{re.escape(separator)} +"', row)):
            raise csv.Error(f"a quote is never closed in {row[:60]!r}")
    return regular, {place: next(_rows([row], separator), []) for place, row in others.items()}


def _unquoted(cells: Strings) -> Strings:
    """People type a space between separator and quote, which Arrow takes for part of the cell."""
    if not pc.any(pc.starts_with(cells.words, " ")).as_py():
        return cells
    words = cells.words.to_pylist()
    for index, word in enumerate(words):
        if quoted := re.fullmatch(r' +"((?:[^"]|"")*)" *', word):
            words[index] = quoted[1].replace('""', '"')
        elif re.fullmatch(r' +"[^"]*', word):
            raise csv.Error(f"a quote is never closed in {word[:60]!r}")
    return Strings.of(words)[cells.codes]


def _rows(lines: Iterable[str], separator: str) -> Any:
    return csv.reader(lines, delimiter=separator, skipinitialspace=True)


def _sample_widths(text: str, separator: str) -> Counter[int]:
    """How many of the first rows the separator splits into each number of cells, above one."""
    lines = lines_of(text)
    widths: list[int] = []
    # A cell beyond the length that the csv module allows just ends the sample.
    with suppress(csv.Error):
        widths.extend(len(row) for row in islice(_rows(lines, separator), SAMPLE_ROWS) if row)
    below_titles = list(dropwhile(lambda width: width == 1, widths))
    # In a table of one column, a separator may stand in a cell here and there.
    if widths[:1] == [1] and 2 * below_titles.count(1) >= len(below_titles):
        return Counter()
    return Counter(width for width in widths if width > 1)


def _regularity(widths: Counter[int]) -> int:
    """How many rows a separator splits at all, plus how many of them to the same width."""
    return widths.total() + max(widths.values(), default=0)
