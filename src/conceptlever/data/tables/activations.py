"""A table of the concept activations of a model that was trained elsewhere."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np
import torch

from conceptlever.core.errors import LeverError, listed
from conceptlever.data.concept_data import ConceptData
from conceptlever.data.inputs.base import TensorInputs
from conceptlever.data.tables.columns import Column, folded
from conceptlever.data.tables.table_set import TableSet


def read_activations(
    path: Path, label: str, concepts: Sequence[str], classes: Sequence[str], ignore: Sequence[str]
) -> ConceptData:
    """Concept activations and classes, as test rows whose true concepts are unknown.

    Args:
        concepts: The head's, in order. If it names none, all columns but `label` and `ignore`.
        classes: The head's, in order. If it names none, they are sorted as `load_data` sorts them.
    """
    table = TableSet.read([path])
    others = {folded(table[name].name) for name in (label, *ignore)}
    names = concepts or [c.name for key, c in table.columns.items() if key not in others]
    if not names:
        raise LeverError(f"{path} has no columns of concept activations.")
    for name in (label, *names):
        table[name].require_filled("concept activations and classes")
    x = torch.from_numpy(np.stack([table[name].as_numbers() for name in names], axis=1)).float()
    classes, labels = _classes(table[label], classes)
    data = ConceptData.from_tensors(
        x,
        labels,
        torch.full_like(x, torch.nan),
        concept_names=names,
        class_names=classes,
        split=["test"] * len(x),
    )
    note = "The inputs are a model's concept activations, and every row is a test row."
    inputs = TensorInputs(x, columns=tuple(names))
    return replace(data, inputs=inputs, name=path.name, notes=(note,))


def _classes(column: Column, known: Sequence[str]) -> tuple[Sequence[str], list[int]]:
    found, codes = column.as_categories()
    known = known or found
    index = {folded(name): place for place, name in enumerate(known)}
    # A head may spell a class as the cell does, 2.0, or as `load_data` names it, 2.
    cells = zip(column.as_words("classes"), codes, strict=True)
    words = [word if folded(word) in index else found[code] for word, code in cells]
    if odd := sorted({word for word in words if folded(word) not in index}):
        raise LeverError(f"The head has the classes {listed(known)}, but not {listed(odd)}.")
    return known, [index[folded(word)] for word in words]
