"""Matches the lines of an expert's table to the rows of the data."""

import re
import zlib
from collections import defaultdict
from pathlib import Path, PurePosixPath

import numpy as np

from conceptlever.core.errors import LeverError, listed
from conceptlever.data.concept_data import ConceptData
from conceptlever.data.inputs.base import Inputs
from conceptlever.data.tables.columns import Column, folded
from conceptlever.data.tables.edit_table import comparable_name, key_title
from conceptlever.data.tables.files.strings import ROW_NUMBERS

CASE_TITLE = re.compile(r"(input|case|image|img|file|path|id|name)([ _-]?(id|name))?")


def key_column(
    path: Path, spare: list[Column], data: ConceptData
) -> tuple[Column, list[tuple[int, ...]]]:
    """The column that names most of the data's rows, and the rows that each of its words names."""
    title, find = key_title(data.concept_set), _RowFinder(data.inputs)
    candidates = [
        (column, [find(word) for word in column.words])
        for column in spare
        if folded(column.name) in (title, ROW_NUMBERS)
        or CASE_TITLE.fullmatch(folded(column.name))
        or column.holds_images
    ]

    def matches(candidate: tuple[Column, list[set[str]]]) -> int:
        return sum(len(names) == 1 for names in candidate[1])

    if not candidates or not any(any(found) for _, found in candidates):
        seen = [f"{c.name!r} has {c.words[0]!r}" for c, _ in candidates if len(c.words)]
        raise LeverError(
            f"{path.name} names no row of the data{''.join(f'; {text}' for text in seen)}. It "
            f"needs a column {title!r}, with names such as {data.inputs.name(0)!r}."
        )
    key, found = max(candidates, key=matches)
    if (ambiguous := np.array([len(names) > 1 for names in found])).any():
        raise LeverError(
            f"{key.cell(ambiguous)} could be any of {listed(sorted(found[ambiguous.argmax()]))}. "
            "Give the whole path."
        )
    return key, [tuple(row for name in names for row in find.rows[name]) for names in found]


class _RowFinder:
    """Finds the data's names by themselves, by the end of a path, or without their suffix."""

    def __init__(self, inputs: Inputs) -> None:
        self.rows: dict[str, list[int]] = defaultdict(list)
        self._by_file: dict[str, list[str]] = defaultdict(list)
        for row in range(len(inputs)):
            self.rows[comparable_name(inputs.name(row))].append(row)
        for name in self.rows:
            for file in {PurePosixPath(name).name, PurePosixPath(name).stem}:
                self._by_file[file].append(name)

    def __call__(self, word: str) -> set[str]:
        if (word := comparable_name(word)) in self.rows:
            return {word}
        *folders, file = word.split("/")
        # The folders must agree as far as both paths have any: a/1.png is not b/1.png.
        return {
            name
            for name in self._by_file.get(file, ())
            if all(a == b for a, b in zip(folders[::-1], name.split("/")[-2::-1], strict=False))
        }


def lines_of_each_case(
    key: Column, rows_of_word: list[tuple[int, ...]], person: Column | None, inputs: Inputs
) -> tuple[dict[tuple[int, ...], list[int]], list[str]]:
    """One person's lines for each case, which goes by its rows in the data; and notes."""
    people = np.zeros_like(key.codes) if person is None else person.as_categories()[1]
    lines: dict[tuple[int, ...], dict[int, list[int]]] = defaultdict(lambda: defaultdict(list))
    for line, word in enumerate(key.codes):
        if word >= 0 and rows_of_word[word]:
            lines[rows_of_word[word]][people[line]].append(line)
    notes = []
    if outside := sum(not rows for rows in rows_of_word):
        notes.append(f"Ignored, as not in the data: {outside:,} of its {len(key.words):,} cases.")
    if nameless := int((key.codes < 0).sum()):
        notes.append(f"Ignored, as {key.name!r} is blank: {nameless:,} of its lines.")
    if shared := sum(len(by_person) > 1 for by_person in lines.values()):
        notes.append(
            f"Several people answered {shared:,} of the cases. Each gets the answers of one of "
            "them, drawn at random."
        )
    chosen = {}
    for rows, by_person in lines.items():
        # Seeded by the case's name, so that neither the model nor the order of lines matters.
        draw = np.random.default_rng(zlib.crc32(inputs.name(rows[0]).encode(errors="replace")))
        chosen[rows] = by_person[sorted(by_person)[draw.integers(len(by_person))]]
    return chosen, notes
