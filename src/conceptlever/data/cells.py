"""Reads a CSV or TSV file into a frame of strings, without asking what they mean."""

import csv
import io
import re
from collections import Counter
from itertools import islice
from pathlib import Path

import numpy as np
import pandas as pd

from conceptlever.errors import LeverError, listed

TABLE_SUFFIXES = (".csv", ".tsv", ".tab", ".txt")
# In a tie the earlier wins: a comma is the likeliest to stand inside a value.
SEPARATORS = "\t;|,"
# The name given to the nameless first column in which pandas and R save their row numbers.
ROW_NUMBERS = "(row numbers)"
SAMPLE_ROWS = 100


def read_table(path: str | Path, *, keep_empty_rows: bool = False) -> pd.DataFrame:
    """The cells under the header, as stripped strings; an empty cell is "".

    The columns are categorical, and the index is the row number that a spreadsheet would show.

    Args:
        keep_empty_rows: For files whose rows go by position, where an empty one counts.
    """
    path = Path(path)
    text = _text(path)
    try:
        samples = {separator: _sample(text, separator) for separator in SEPARATORS}
        separator = max(SEPARATORS, key=lambda separator: _regularity(samples[separator]))
        sample = samples[separator]
        top = _header_row(path, sample)
        # One column more than any line of the sample has makes sure that none is cut off.
        width = max(map(len, sample)) + 1
        raw = pd.read_csv(
            io.BytesIO(text.encode()),
            sep=separator,
            names=range(width),
            dtype=object,
            na_filter=False,
            skip_blank_lines=False,
            skipinitialspace=True,
        )
    except (csv.Error, pd.errors.ParserError) as error:
        cause = str(error).rpartition("error: ")[2].strip()
        raise LeverError(
            f"{path} is not a regular table ({cause}). Look for a stray quote or separator."
        ) from error
    header = [" ".join(cell.split()) for cell in raw.iloc[top]]
    frame = pd.DataFrame({k: _stripped(raw[k].to_numpy()[top + 1 :]) for k in range(width)})
    frame.index += top + 2
    frame = _named(path, frame, header)
    if not keep_empty_rows:
        frame = _without(frame, [""] * frame.shape[1])
    # Files that were joined end to end repeat their header.
    frame = _without(frame, ["" if name == ROW_NUMBERS else name for name in frame.columns])
    if frame.empty:
        raise LeverError(f"{path} has a header, but no rows.")
    return frame


def _text(path: Path) -> str:
    advice = f"{path} is not UTF-8 text. Save it as CSV with the UTF-8 encoding."
    try:
        text = path.read_text(encoding="utf-8-sig")
    except UnicodeDecodeError as error:
        raise LeverError(advice) from error
    except OSError as error:
        raise LeverError(f"Cannot read {path}: {error.strerror}.") from error
    if "\0" in text:
        raise LeverError(advice)
    return text


def _sample(text: str, separator: str) -> list[list[str]]:
    lines = (match.group() for match in re.finditer(r".*\n|.+", text))
    rows = csv.reader(lines, delimiter=separator, skipinitialspace=True)
    return list(islice(rows, SAMPLE_ROWS))


def _regularity(rows: list[list[str]]) -> int:
    """How many rows a separator splits at all, plus how many of them to the same width."""
    widths = Counter(len(row) for row in rows if len(row) > 1)
    return widths.total() + max(widths.values(), default=0)


def _header_row(path: Path, rows: list[list[str]]) -> int:
    """The first row that is more than half full. Titles and remarks fill a cell or two."""
    cells = [[bool(cell.strip()) for cell in row] for row in rows]
    # Above row numbers the header is empty, which must not count against it.
    filled = [len(row) if row[1:] and all(row[1:]) else sum(row) for row in cells]
    if not any(filled):
        raise LeverError(f"{path} is empty.")
    return next(row for row, count in enumerate(filled) if 2 * count > max(filled))


def _stripped(cells: np.ndarray) -> pd.Categorical:
    codes, words = pd.factorize(cells)
    merged, words = pd.factorize(np.array([word.strip() for word in words], dtype=object))
    return pd.Categorical.from_codes(merged[codes], pd.Index(words, dtype=object))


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
