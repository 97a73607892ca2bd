"""Turns a table's concept columns into one tensor of probabilities."""

import re
from collections import defaultdict
from collections.abc import Sequence
from typing import Any

import numpy as np

from conceptlever.core.concepts import YES_NO, ConceptSet
from conceptlever.core.errors import listed
from conceptlever.core.groups import sums_to_one
from conceptlever.core.schema import Schema
from conceptlever.data.limits import MOST_CELLS, MOST_CONCEPTS, check_limit
from conceptlever.data.tables.coding.concept_values import (
    BLANK,
    MINUS_ONE,
    CodedConcept,
    check_choice,
    code_concept,
)
from conceptlever.data.tables.columns import Column, folded
from conceptlever.data.tables.recoding import advice_on_values, with_unknown


def read_concepts(
    columns: Sequence[Column], rows: int, options: dict[str, Any], schema: Schema | None
) -> tuple[ConceptSet, np.ndarray, list[str]]:
    """The concepts, their labels (N x K), and notes on how they were read."""
    minus_one, blank = options.get("minus_one"), options.get("blank", "unknown")
    check_choice("minus_one", minus_one or "no", MINUS_ONE)
    check_choice("blank", blank, BLANK)
    check_limit("The table", len(columns), "concept columns", MOST_CONCEPTS)
    theirs = {folded(concept.name): concept for concept in schema.concepts} if schema else {}
    coded, width, advice = {}, 0, []
    for written in sorted(columns, key=_reading_order):
        column = with_unknown(written, options.get("unknown", []))
        known = theirs.get(folded(column.name))
        name = known.name if known else column.name
        coded[name] = code_concept(column, minus_one, blank, "concepts" in options, known)
        advice += [] if coded[name].values == YES_NO else advice_on_values(column)
        width += coded[name].labels.shape[1]
        check_limit(f"Up to {name!r}, the table", width, "concept columns", MOST_CONCEPTS)
        check_limit(f"Up to {name!r}, the table", width * rows, "concept labels", MOST_CELLS)
    coded, remarks = _grouped(coded, theirs), defaultdict(list)
    for name, concept in coded.items():
        remarks[concept.remark].append(name)
    notes = [f"{remark}: {listed(names, 20)}." for remark, names in remarks.items() if remark]
    if blank != "unknown":
        notes.append(f"A blank in a yes/no column is read as {blank}.")
    parts = [np.empty((0, rows), dtype=np.float32), *(c.labels.T for c in coded.values())]
    return (
        ConceptSet.from_values((name, concept.values) for name, concept in coded.items()),
        # Stacking whole columns and transposing once is far faster than writing them strided.
        np.ascontiguousarray(np.concatenate(parts).T),
        notes + advice if coded else ["No column holds a concept."],
    )


def _reading_order(column: Column) -> str:
    """Sorts by name, with c2 before c10."""
    return re.sub(r"\d+", lambda digits: digits[0].zfill(20), folded(column.name))


def _grouped(coded: dict[str, CodedConcept], theirs: dict[str, Any]) -> dict[str, CodedConcept]:
    """Makes one concept of columns `colour=red`, `colour=blue`, ... that sum to 1 in every row."""
    stems: dict[str, list[str]] = defaultdict(list)
    for name, concept in coded.items():
        alone = concept.values != YES_NO or folded(name) in theirs
        stems[name if alone else name.partition("=")[0]].append(name)
    grouped: dict[str, CodedConcept] = {}
    for stem, names in stems.items():
        parts = {name: coded[name] for name in names}
        if len(names) > 1 and stem not in coded:
            labels = np.hstack([part.labels for part in parts.values()])
            total = labels.sum(1, keepdims=True)
            if (sums_to_one(total[:, 0]) | np.isnan(labels).all(1)).all():
                values = tuple(name.partition("=")[2] for name in names)
                labels = (labels / total)[:, int(len(names) == 2) :]
                parts = {
                    stem: CodedConcept(
                        values, labels, "A column for each value, scaled to sum to 1"
                    )
                }
        grouped |= parts
    return grouped
