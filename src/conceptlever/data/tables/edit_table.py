"""Reads corrections (concept interventions) for many inputs from a table."""

import logging
import unicodedata
from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from conceptlever.core.concepts import ConceptSet
from conceptlever.core.edits import DO_NOT_KNOW, as_edit_tensor, asked_concepts
from conceptlever.core.errors import LeverError, unknown_name
from conceptlever.data.inputs.base import Inputs
from conceptlever.data.tables.columns import Column, folded
from conceptlever.data.tables.files.reading import Table, read_table
from conceptlever.data.tables.files.strings import ROW_NUMBERS

KEY = "input"
# The column in which the page exports the classes that people gave or checked.
CLASS_TITLE = "reviewed class"


def key_title(concepts: ConceptSet, title: str = KEY) -> str:
    """The title of a column that is no concept. " name" is added if a concept is called so."""
    taken = set(map(folded, concepts.by_name))
    while title in taken:
        title += " name"
    return title


def read_edits(path: Path, concepts: ConceptSet, inputs: Inputs) -> Tensor:
    """An edit tensor with a row for each input. A blank cell leaves its concept alone.

    Each column is a concept, except one that names the inputs: `key_title`, or a column of image
    paths. Without it, the table needs a row for every input, in their order. The page's column of
    reviewed classes is passed over.
    """
    return read_edits_and_asked(path, concepts, inputs)[0]


def read_edits_and_asked(path: Path, concepts: ConceptSet, inputs: Inputs) -> tuple[Tensor, Tensor]:
    """`read_edits`, and which concepts were asked (N x Q): those with an edit, or with a "?"."""
    table = read_table(path, keep_empty_rows=True)
    count, names = len(table.numbers), concept_titles(table.columns, concepts)
    columns, key = {}, None
    for column in (column for column in columns_of(table, path) if column.name != ROW_NUMBERS):
        if column.name in names:
            columns[names[column.name]] = column
        elif key is None and (folded(column.name) == key_title(concepts) or column.holds_images):
            key = column
        elif folded(column.name) == key_title(concepts, CLASS_TITLE):
            message = "The column %r of %s is not used here. `learn` trains on those classes."
            logging.getLogger(__name__).warning(message, column.name, path.name)
        else:
            raise unknown_name(f"concept in {path.name}:", column.name, concepts.by_name)
    by_name = edits_by_name(path, columns, concepts)
    lines = as_edit_tensor(by_name, concepts, count)
    asked_in_line = asked_concepts(by_name, lines, concepts)
    given = asked_in_line.any(1).nonzero()[:, 0].tolist()
    if key is not None:
        line_of = _lines_by_row(key, given, inputs)
    elif count >= len(inputs) and max(given, default=0) < len(inputs):
        line_of = {line: line for line in given}
    else:
        raise LeverError(
            f"{path} has {count} rows for {len(inputs)} inputs. Give it a row for each, or "
            f"a column {key_title(concepts)!r} that names the inputs as the predictions do."
        )
    edits = torch.full((len(inputs), concepts.width), torch.nan)
    asked = concepts.known(edits)
    edits[list(line_of)] = lines[list(line_of.values())]
    asked[list(line_of)] = asked_in_line[list(line_of.values())]
    return edits, asked


def columns_of(table: Table, path: Path) -> list[Column]:
    def place(row: int) -> str:
        return f"row {table.numbers[row]} of {path.name}"

    return [Column(title, cells, place) for title, cells in table.columns.items()]


def concept_titles(titles: Iterable[str], concepts: ConceptSet) -> dict[str, str]:
    """Those titles that name a concept, or a column such as `colour=red`, with its exact name."""
    known = [*concepts.column_names, *concepts.by_name]
    names = {spelt(name): name for spelt in (_as_words, folded, str) for name in known}
    found = ((t, names.get(t) or names.get(folded(t)) or names.get(_as_words(t))) for t in titles)
    return {title: name for title, name in found if name is not None}


def _as_words(title: str) -> str:
    return folded(title.replace("_", " "))


def edits_by_name(
    path: Path, columns: Mapping[str, Column], concepts: ConceptSet
) -> dict[str, list[object]]:
    """The cells of these columns, which go by their concepts' exact names, as checked edits."""
    edits = {}
    for name, column in columns.items():
        values = concepts.by_name[name].values if name in concepts.by_name else ()
        column = Column(column.name, column.cells, column.place, (*values, DO_NOT_KNOW))
        edits[name] = _edits(column, name, values, concepts)
    _refuse_overlap(path, edits, concepts)
    return edits


def _refuse_overlap(path: Path, titles: Collection[str], concepts: ConceptSet) -> None:
    """Refuse `colour` beside `colour=red`: one's blanks would erase the other's corrections."""
    for concept in (concept for concept in concepts if concept.name in titles):
        for part in (n for n in concept.column_names if n != concept.name and n in titles):
            raise LeverError(
                f"{path} corrects one concept in two columns, {concept.name!r} and {part!r}. "
                "Keep one of them."
            )


def _edits(
    column: Column, name: str, values: tuple[str, ...], concepts: ConceptSet
) -> list[object]:
    """Each cell as one of the concept's values, or else as a number."""
    # A spelling that fits several values stays as it is written.
    forms = [folded(value) for value in values]
    by_folded = {folded(value): value for value in values if forms.count(folded(value)) == 1}
    # A spreadsheet does not tell 1 from 1.0, so both name the value "1".
    is_name = np.array([f"{number:g}" in values for number in column.numbers], dtype=bool)
    either = is_name & (column.numbers == 1) & (values[:1] == ("1",))
    if either.any() and ((column.numbers > 0) & (column.numbers < 1) & ~is_name).any():
        raise LeverError(
            f"Column {name!r} has probabilities, and {column.cell(either)}, which is also a "
            f"value's name. For probabilities, call the column '{name}={values[-1]}'."
        )
    words: list[object] = []
    for index, (word, number) in enumerate(zip(column.words, column.numbers, strict=True)):
        fallback = f"{number:g}" if is_name[index] else word if np.isnan(number) else float(number)
        words.append(by_folded.get(folded(word), fallback))
        try:
            as_edit_tensor({name: words[-1]}, concepts, 1)
        except LeverError as error:
            cell = column.cell(np.arange(len(column.words)) == index)
            raise LeverError(f"Cannot use {cell}. {error}") from error
    words.append(None)
    return [words[code] for code in column.codes]


def _lines_by_row(key: Column, lines: list[int], inputs: Inputs) -> dict[int, int]:
    """For each corrected input, its line. Inputs that share a name share their corrections."""
    rows = defaultdict(list)
    for row in range(len(inputs)):
        rows[comparable_name(inputs.name(row))].append(row)
    line_of: dict[int, int] = {}
    for line in lines:
        name = comparable_name(key.cells.at(line))
        if name not in rows:
            raise unknown_name(f"input in {key.place(line)}:", name, rows)
        if rows[name][0] in line_of:
            raise LeverError(f"{name!r} is corrected a second time in {key.place(line)}.")
        line_of |= dict.fromkeys(rows[name], line)
    return line_of


def comparable_name(name: str) -> str:
    return unicodedata.normalize("NFC", name).strip().replace("\\", "/").removeprefix("./")
