"""Text in the tables that we write: never a formula, and read back as it was meant."""

import csv
import io
import re
from collections.abc import Iterable

# Apostrophes that the text itself starts with count too, so that taking one off is always right.
FORMULA = re.compile(r"'*(\s*[=+\-@]|[\t\r])")
SIGNED_NUMBER = re.compile(r"[+-]\d+(\.\d+)?")


def as_text(cell: str) -> str:
    """Keep a spreadsheet from running the cell as a formula."""
    return f"'{cell}" if FORMULA.match(cell) and not SIGNED_NUMBER.fullmatch(cell) else cell


def as_meant(cell: str) -> str:
    """Undo `as_text`."""
    return cell[1:] if cell.startswith("'") and FORMULA.match(cell) else cell


def csv_text(rows: Iterable[Iterable[object]]) -> str:
    """Rows as CSV, with every string guarded."""
    text = io.StringIO()
    # With any other line end, the writer leaves a lone carriage return in a cell unquoted.
    csv.writer(text, lineterminator="\r\n").writerows(
        [as_text(cell) if isinstance(cell, str) else cell for cell in row] for row in rows
    )
    return text.getvalue()
