"""Reads a UTF-8 text file, which may be gzipped."""

import gzip
import re
import zlib
from collections.abc import Iterator
from pathlib import Path

from conceptlever.core.errors import LeverError
from conceptlever.data.limits import MOST_BYTES, check_limit

# How many of a table's first rows show its layout.
SAMPLE_ROWS = 100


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


def lines_of(text: str) -> Iterator[str]:
    """The lines one by one, without a copy of the whole text."""
    return (match.group() for match in re.finditer(r".*\n|.+", text))
