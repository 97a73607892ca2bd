"""Limits far above real use, so that a damaged file gives an error before memory runs out."""

from conceptlever.core.errors import LeverError

MOST_BYTES = 4 * 10**9
MOST_CELLS = 10**9
MOST_SHEET_CELLS = 2 * 10**8
MOST_COLUMNS = 50_000
MOST_CONCEPTS = 10_000
# Just below the size at which Pillow refuses an image itself.
MOST_PIXELS = 175 * 10**6
LARGEST_SIDE = 4096


def check_limit(subject: object, count: int, unit: str, most: int) -> None:
    if count > most:
        raise LeverError(f"{subject} has {count:,} {unit}, and the limit is {most:,}.")


def check_table_size(subject: object, rows: int, columns: int) -> None:
    check_limit(subject, columns, "columns", MOST_COLUMNS)
    check_limit(subject, rows * columns, "cells", MOST_CELLS)


def check_pixels(pixels: int, most: int) -> None:
    """Refuse an image by its header. The caller puts the file's name in front of the message."""
    if pixels > most:
        raise ValueError(f"it has {pixels:,} pixels, and the limit is {most:,}")
