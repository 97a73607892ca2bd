"""Turns edits as people give them, by name or as a tensor, into an N x K tensor."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import torch
from torch import Tensor

from conceptlever.concepts import YES_NO, Concept, ConceptSet
from conceptlever.errors import LeverError, unknown_name

Edits = Mapping[str, Any] | Tensor | np.ndarray

# Spellings of yes and no, in lower case, for tables and edits alike.
TRUTH_WORDS = {"yes": 1.0, "y": 1.0, "true": 1.0, "no": 0.0, "n": 0.0, "false": 0.0}


def as_edit_tensor(edits: Edits, concepts: ConceptSet, rows: int) -> Tensor:
    """Check `edits`, and return them as probabilities, with NaN for "leave alone"."""
    if isinstance(edits, Mapping):
        tensor = _from_names(edits, concepts, rows)
    else:
        tensor = torch.as_tensor(edits)
        tensor = tensor if tensor.is_floating_point() else tensor.float()
    if tensor.shape != (rows, concepts.width):
        raise LeverError(
            f"Edits must have a row for each input and a column for each concept value, "
            f"{rows} x {concepts.width}, but their shape is {tuple(tensor.shape)}."
        )
    check_probabilities(tensor, concepts)
    return tensor


def check_probabilities(values: Tensor, concepts: ConceptSet) -> None:
    """Refuse values outside [0, 1], and groups that cannot sum to 1."""
    outside = (values < 0) | (values > 1)
    if outside.any():
        row, column = outside.nonzero()[0].tolist()
        raise LeverError(
            f"Concept {concepts.column_names[column]!r} is {values[row, column].item():g} in row "
            f"{row}, but must be a probability from 0 to 1, or NaN for unknown."
        )
    for concept in (c for c in concepts if c.is_group):
        part = values[:, concept.columns].float()
        total = part.nansum(1)
        wrong = (total > 1.01) | (~part.isnan().any(1) & (total < 0.99))
        if wrong.any():
            row = int(wrong.nonzero()[0])
            raise LeverError(
                f"The values of {concept.name!r} exclude each other and must sum to 1, "
                f"but in row {row} they sum to {total[row].item():g}."
            )


def _from_names(edits: Mapping[str, Any], concepts: ConceptSet, rows: int) -> Tensor:
    tensor = torch.full((rows, concepts.width), torch.nan)
    for name, given in edits.items():
        concept = _find(name, concepts)
        values = given.tolist() if hasattr(given, "tolist") else given
        values = values if isinstance(values, list | tuple) else [values]
        if len(values) not in (1, rows):
            raise LeverError(f"The edit of {name!r} has {len(values)} values for {rows} rows.")
        tensor[:, concept.columns] = torch.tensor([_encode(concept, value) for value in values])
    return tensor


def _find(name: str, concepts: ConceptSet) -> Concept:
    """The concept of that name. One column, such as `colour=red`, counts as a yes/no concept."""
    if name in concepts.by_name:
        return concepts.by_name[name]
    if name in concepts.column_names:
        return Concept(name, YES_NO, (concepts.column_names.index(name),))
    raise unknown_name("concept", name, concepts.by_name)


def _encode(concept: Concept, value: object) -> list[float]:
    width = len(concept.columns)
    word = (f"{value:g}" if isinstance(value, float) else str(value)).strip().casefold()
    words = [name.casefold() for name in concept.values]
    if value is not None and word in words:
        return [float(word == other) for other in words][-width:]
    if value is None or word in ("", "nan"):
        return [torch.nan] * width
    if concept.values == YES_NO and word in TRUTH_WORDS:
        return [TRUTH_WORDS[word]]
    try:
        number = float(value if isinstance(value, float) else word)
    except ValueError:
        number = torch.nan
    if width == 1 and 0 <= number <= 1:
        return [number]
    raise unknown_name(f"value of {concept.name!r}:", value, concept.values)
