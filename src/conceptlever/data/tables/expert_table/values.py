"""Recodes the cells of an expert's table as those of the data were recoded."""

from pathlib import Path
from typing import Any

import numpy as np

from conceptlever.core.concepts import YES_NO, Concept
from conceptlever.core.schema import Schema
from conceptlever.data.concept_data import ConceptData
from conceptlever.data.tables.coding.concept_values import code_concept
from conceptlever.data.tables.columns import Column, folded
from conceptlever.data.tables.edit_table import concept_titles
from conceptlever.data.tables.files.strings import Strings
from conceptlever.data.tables.recoding import binned, with_lists_split, with_unknown
from conceptlever.data.tables.table_set import TableSet

# Beside the blanks of any table, these say "I do not know", unless a concept has such a value.
UNSURE = (
    "unknown",
    "unsure",
    "not sure",
    "don't know",
    "i don't know",
    "i do not know",
    "can't tell",
)


def recoded_answers(path: Path, columns: list[Column], data: ConceptData) -> list[Column]:
    """The columns, read with the options that the data's own labels were read with."""
    concepts, options = data.concept_set, data.options
    named = concept_titles([column.name for column in columns], concepts)
    recoded: list[Column] = []
    bins = {folded(name): edges for name, edges in options.get("bins", {}).items()}
    # `with_lists_split` takes only the concepts and the options from a schema.
    schema = Schema(concepts, data.classes, (), options=options)
    families = {folded(concept.family) for concept in concepts}
    for column in columns:
        concept, key = concepts.by_name.get(named.get(column.name, "")), folded(column.name)
        values = concept.values if concept else ()
        unknown = {*UNSURE, *options.get("unknown", [])} - set(map(folded, values))
        column = with_unknown(Column(column.name, column.cells, column.place, values), [*unknown])
        table = TableSet((path,), np.zeros(len(column.codes), int), {key: column})
        if key in bins and column.is_numeric:
            table = binned(table, {"bins": {key: bins[key]}}, None)
        elif concept is None and key in families:
            table, _ = with_lists_split(table, options, schema)
        elif values == YES_NO and (options.get("minus_one") or options.get("blank") == "no"):
            table.columns[key] = _with_codes_read(
                column, concepts.by_name[named[column.name]], options
            )
        recoded += table.columns.values()
    return recoded


def _with_codes_read(column: Column, concept: Concept, options: dict[str, Any]) -> Column:
    """A yes/no column whose marks, blanks and -1 have become probabilities."""
    minus_one = options.get("minus_one")
    minus_one = "unknown" if minus_one == "drop" else minus_one
    coded = code_concept(column, minus_one, options.get("blank", "unknown"), True, concept)
    if coded.values != YES_NO:  # it has some other word, which reading it as edits will name
        return column
    return Column(column.name, Strings.of(coded.labels[:, 0].astype(str)), column.place)
