"""Reads a table whose cells are separated by runs of spaces, as CelebA's and R's are."""

import re
from collections import Counter
from collections.abc import Iterable, Iterator
from itertools import islice
from pathlib import Path

from conceptlever.core.errors import LeverError
from conceptlever.data.inputs.images import IMAGE_SUFFIXES
from conceptlever.data.limits import check_table_size
from conceptlever.data.tables.files.strings import ROW_NUMBERS, Grid, Strings
from conceptlever.data.tables.files.text import SAMPLE_ROWS, lines_of

NUMBER = re.compile(r"[+-]?[\d.]+")


def read_spaced(path: Path, text: str) -> Grid | None:
    """The grid, or None if the text is no such table."""
    sample = list(_split_at_spaces(islice(lines_of(text), SAMPLE_ROWS)))
    widths = Counter(len(row) for row in sample if row)
    width, count = max(widths.items(), key=lambda item: item[::-1], default=(0, 0))
    # A title, a count of the rows and the header may have other widths, and so may a few mistakes.
    if width < 2 or count < max(2, widths.total() / 2, 0.9 * (widths.total() - 3)):
        return None
    top = next(n for n, row in enumerate(sample, 1) if len(row) in (width, max(width - 1, 2)))
    if _is_one_column(path, [row for row in sample[:top] if row], sample[top:], width):
        return None
    if top > 1 and len(sample[top - 2]) > 1 and any(map(NUMBER.fullmatch, sample[top - 1])):
        raise LeverError(
            f"Spaces separate the cells of {path}, but its header (row {top - 1}) has "
            f"{len(sample[top - 2])} names for {width} columns. Quote a name that has spaces."
        )
    check_table_size(path, text.count("\n"), width)
    rows = list(_split_at_spaces(lines_of(text)))
    for number, row in enumerate(rows[top:], top + 1):
        if len(row) not in (0, width):
            raise LeverError(
                f"Spaces separate the cells of {path}, but row {number} has {len(row)} cells "
                f"where most have {width}. Write NA for a blank, and quote a cell that has spaces."
            )
    # Here `top` counts from 1. The header may have no name for the first column.
    header = [ROW_NUMBERS, *rows[top - 1]][-width:]
    blank = [""] * width
    rows = [*[blank] * (top - 1), header, *(row or blank for row in rows[top:])]
    return [Strings.of(column) for column in zip(*rows, strict=True)]


def _is_one_column(path: Path, head: list[list[str]], rows: list[list[str]], width: int) -> bool:
    """Whether these are more likely phrases or paths that all have the same number of words.

    Args:
        head: The rows down to the one that would be the header.
    """
    if len(head) > 1 and len(head[-2]) == 1:
        # One word above them is their own header, unless it counts the rows.
        return not head[-2][0].isdigit()
    if width > 2 and len(head[-1]) == width:
        return False
    are_paths = all(row[-1].lower().endswith(IMAGE_SUFFIXES) for row in rows if row)
    return are_paths or path.suffix.lower() != ".txt"


def _split_at_spaces(lines: Iterable[str]) -> Iterator[list[str]]:
    for line in lines:
        cells = re.findall(r'"([^"]*)"|(\S+)', line) if '"' in line else None
        yield line.split() if cells is None else [quoted or bare for quoted, bare in cells]
