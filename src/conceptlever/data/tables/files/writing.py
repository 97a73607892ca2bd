"""Writes CSV that is safe against formula injection, and undoes the escaping on reading."""

import csv
import io
import re
from collections.abc import Iterable

# A cell that a spreadsheet would run. Leading apostrophes are matched too, so that a text which
# starts with one is escaped again, and removing one always restores the text.
FORMULA = re.compile(r"'*(\s*[=+\-@]|[\t\r])")
SIGNED_NUMBER = re.compile(r"[+-]\d+(\.\d+)?")


def escape_formula(cell: str) -> str:
    """Keep a spreadsheet from running the cell as a formula."""
    return f"'{cell}" if FORMULA.match(cell) and not SIGNED_NUMBER.fullmatch(cell) else cell


def unescape_formula(cell: str) -> str:
    """Undo `escape_formula`."""
    return cell[1:] if cell.startswith("'") and FORMULA.match(cell) else cell


def csv_text(rows: Iterable[Iterable[object]]) -> str:
    """Rows as CSV, with every string escaped."""
    text = io.StringIO()
    # With any other line end, the writer leaves a lone carriage return in a cell unquoted.
    csv.writer(text, lineterminator="\r\n").writerows(
        [escape_formula(cell) if isinstance(cell, str) else cell for cell in row] for row in rows
    )
    return text.getvalue()
