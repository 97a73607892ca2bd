"""Reads a list of phrases, each of which becomes a yes/no concept."""

import os
import unicodedata
from collections.abc import Sequence
from pathlib import Path

from conceptlever.core.errors import LeverError
from conceptlever.data.limits import MOST_CONCEPTS, check_limit
from conceptlever.data.tables.column_roles import LABEL_NAMES, LABELLED_BY
from conceptlever.data.tables.columns import folded
from conceptlever.data.tables.files.text import read_text

Phrases = str | os.PathLike[str] | Sequence[str]

PATH = "path"
RESERVED = (PATH, "split", LABELLED_BY, *LABEL_NAMES)


def read_phrases(source: Phrases) -> list[str]:
    """From a list, or from a text file with a phrase on each line and `#` before remarks."""
    if isinstance(source, str | os.PathLike):
        where, lines = str(source), read_text(Path(source).expanduser()).split("\n")
    else:
        where, lines = "the list", list(source)
    phrases: dict[str, str] = {}
    for number, line in enumerate(lines, 1):
        phrase = " ".join(unicodedata.normalize("NFC", line).split())
        if not phrase or phrase.startswith("#"):
            continue
        if folded(phrase) in phrases:
            raise LeverError(f"Line {number} of {where} repeats the phrase {phrase!r}.")
        if folded(phrase) in RESERVED:
            raise LeverError(
                f"Line {number} of {where} is {phrase!r}, which the table needs as the name of "
                f"another column. Say it in other words, such as 'a {phrase}'."
            )
        phrases[folded(phrase)] = phrase
    if not phrases:
        raise LeverError(f"There is no phrase in {where}.")
    check_limit(where, len(phrases), "phrases", MOST_CONCEPTS)
    return list(phrases.values())
