"""How a data set was understood, as JSON and as text."""

from collections.abc import Sequence
from dataclasses import asdict
from typing import Any

import numpy as np
import torch

from conceptlever.core.concepts import YES_NO, Concept
from conceptlever.core.errors import listed
from conceptlever.data.concept_data import ConceptData
from conceptlever.data.inputs.base import Inputs
from conceptlever.data.inputs.numeric_columns import NumericColumn
from conceptlever.data.splits import SPLITS

MOST_COLUMNS_SHOWN = 20


def summarise(data: ConceptData) -> dict[str, Any]:
    """Counts of everything in the data, in types that strict JSON can hold."""
    unlabelled, *counts = torch.bincount(data.labels + 1, minlength=len(data.classes) + 1).tolist()
    # Columns are far quicker to count once each lies in one piece.
    columns = data.concepts.T.contiguous().numpy()
    return {
        "name": data.name,
        "rows": len(data),
        "splits": {split: int((data.split == split).sum()) for split in SPLITS},
        "inputs": _inputs(data.inputs),
        "input_columns": [asdict(column) for column in data.inputs.numeric_columns],
        "classes": dict(zip(data.classes, counts, strict=True)),
        "rows_without_class": unlabelled,
        "concepts": {c.name: _concept(c, columns[list(c.columns)]) for c in data.concept_set},
        "notes": list(data.notes),
    }


def describe(data: ConceptData) -> str:
    """The summary, for a person."""
    summary = summarise(data)
    concepts = summary["concepts"]
    lines = [
        f"{summary['name']}: {summary['rows']} rows ({_counts(summary['splits'])})",
        f"Inputs: {_inputs_line(summary['inputs'])}",
        *_column_lines(data.inputs.numeric_columns),
        "",
        f"Classes ({len(data.classes)})",
        *_aligned({name: str(count) for name, count in summary["classes"].items()}),
        "",
        f"Concepts ({len(concepts)})",
        *_aligned({name: _concept_line(concept) for name, concept in concepts.items()}),
    ]
    if data.notes:
        lines += ["", "Notes", *(f"  {note}" for note in data.notes)]
    return "\n".join(lines)


def describe_briefly(data: ConceptData) -> str:
    """The sizes and the notes: what a person should see before a model is made from the data."""
    splits = _counts({split: int((data.split == split).sum()) for split in SPLITS})
    sizes = f"{len(data.classes)} classes, {len(data.concept_set)} concepts"
    return "\n  ".join([f"Read {data.name}: {len(data)} rows ({splits}), {sizes}", *data.notes])


def _inputs(inputs: Inputs) -> dict[str, Any]:
    return {
        "kind": inputs.kind,
        "shape": list(inputs.shape),
        "bounds": None if inputs.are_text else list(inputs.bounds),
        "columns": list(inputs.columns),
    }


def _inputs_line(inputs: dict[str, Any]) -> str:
    if inputs["bounds"] is None:
        return inputs["kind"]
    low, high = inputs["bounds"]
    columns = f" ({listed(inputs['columns'])})" if inputs["columns"] else ""
    shape = " x ".join(map(str, inputs["shape"]))
    return f"{inputs['kind']}, {shape}{columns}, from {low:g} to {high:g}"


def _column_lines(columns: Sequence[NumericColumn]) -> list[str]:
    shown = {
        c.name: f"{c.type:<10}  from {c.low:g} to {c.high:g}, standard deviation {c.scale:.3g}"
        for c in columns[:MOST_COLUMNS_SHOWN]
    }
    more = len(columns) - len(shown)
    return _aligned(shown) + ([f"  and {more} more"] if more else [])


def _concept(concept: Concept, columns: np.ndarray) -> dict[str, Any]:
    """A soft label counts towards its likeliest value."""
    known = ~np.isnan(columns[0])
    if concept.is_group:
        counts = np.bincount(columns.argmax(0)[known], minlength=len(columns)).tolist()
    else:
        counts = [int((columns < 0.5).sum()), int((columns >= 0.5).sum())]
    if concept.is_group:
        kind = "categorical"
    elif ((columns > 0) & (columns < 1)).any():
        kind = "probability"
    else:
        kind = "yes/no" if concept.values == YES_NO else "two-valued"
    return {
        "kind": kind,
        "counts": dict(zip(concept.values, counts, strict=True)),
        "unknown": int((~known).sum()),
    }


def _concept_line(concept: dict[str, Any]) -> str:
    unknown = f"; unknown {concept['unknown']}" if concept["unknown"] else ""
    return f"{concept['kind']:<11}  {_counts(concept['counts'])}{unknown}"


def _counts(counts: dict[str, int]) -> str:
    return ", ".join(f"{name}: {count}" for name, count in counts.items())


def _aligned(rows: dict[str, str]) -> list[str]:
    width = max(map(len, rows), default=0)
    return [f"  {name:<{width}}  {text}" for name, text in rows.items()]
