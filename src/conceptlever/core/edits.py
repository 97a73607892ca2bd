"""Turns edits (concept interventions), given by name or as a tensor, into an N x K tensor."""

import logging
import math
from collections.abc import Mapping
from typing import Any

import numpy as np
import torch
from torch import Tensor

from conceptlever.core.arguments import as_list, as_tensor
from conceptlever.core.concepts import YES_NO, Concept, ConceptSet
from conceptlever.core.errors import LeverError, unknown_name
from conceptlever.core.groups import SUM_NOISE, sums_to_one

Edits = Mapping[str, Any] | Tensor | np.ndarray

# Spellings of yes and no, in lower case, for tables and edits alike.
TRUTH_WORDS = {"yes": 1.0, "y": 1.0, "true": 1.0, "no": 0.0, "n": 0.0, "false": 0.0}
# In edits by name, the answer "I do not know". It leaves the concept alone, but counts as asked.
DO_NOT_KNOW = "?"


def as_edit_tensor(edits: Edits, concepts: ConceptSet, rows: int) -> Tensor:
    """Check `edits`, and return them as probabilities, with NaN for "leave alone"."""
    if hasattr(edits, "items"):  # a dict, a DataFrame, or a Series by concept
        tensor = _from_names(dict(edits.items()), concepts, rows)
    else:
        tensor = as_tensor(edits, "edits")
        tensor = tensor if tensor.is_floating_point() else tensor.float()
    if concepts.given_columns and tensor.shape == (rows, len(concepts.given_columns)):
        tensor = from_given_columns(tensor, concepts)
    if tensor.shape != (rows, concepts.width):
        raise LeverError(
            f"Edits must have a row for each input and a column for each concept value, "
            f"{rows} x {concepts.width}, but their shape is {tuple(tensor.shape)}."
        )
    return checked_probabilities(tensor, concepts)


def asked_concepts(edits: Edits, tensor: Tensor, concepts: ConceptSet) -> Tensor:
    """Which concepts (N x Q) have any column set in `tensor`, or `DO_NOT_KNOW` in its `edits`."""
    is_set = ~tensor.isnan()
    for name, given in edits.items() if hasattr(edits, "items") else ():
        unknown = [str(value).strip() == DO_NOT_KNOW for value in as_list(given)]
        is_set[:, _find(name, concepts).columns[0]] |= is_set.new_tensor(unknown)
    first_columns = concepts.layout(tensor.device).first_column
    return concepts.concept_totals(is_set.float())[:, first_columns] > 0


def from_given_columns(values: Tensor, concepts: ConceptSet) -> Tensor:
    """Check values that are laid out as `concepts.given_columns`, and drop the spare columns."""
    given = ConceptSet.from_columns(concepts.given_columns)
    values = checked_probabilities(values, given)
    kept = [concepts.given_columns.index(name) for name in concepts.column_names]
    whole = given.complete(values, values.new_ones(1, given.width))
    # Only two-valued concepts are filled in here. Larger groups are completed later, from a model's
    # predicted probabilities.
    return values[:, kept].where(concepts.layout(values.device).grouped, whole[:, kept])


def checked_probabilities(values: Tensor, concepts: ConceptSet) -> Tensor:
    """Refuse values outside [0, 1], and groups far from a sum of 1. Rescale those near it."""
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
        # In a partly set group, the unset values make up for a sum below 1.
        must_be_one = ~part.isnan().any(1) | (total > 1)
        if (wrong := must_be_one & ~sums_to_one(total)).any():
            row = int(wrong.nonzero()[0])
            raise LeverError(
                f"The values of {concept.name!r} exclude each other and must sum to 1, "
                f"but in row {row} they sum to {total[row].item():g}."
            )
        if (inexact := must_be_one & ((total - 1).abs() > SUM_NOISE)).any():
            values = values.clone()
            values[:, concept.columns] /= total.detach().where(inexact, 1)[:, None]
    return values


def _from_names(edits: Mapping[str, Any], concepts: ConceptSet, rows: int) -> Tensor:
    tensor = torch.full((rows, concepts.width), torch.nan)
    for name, given in edits.items():
        concept, values = _find(name, concepts), as_list(given)
        if len(values) not in (1, rows):
            raise LeverError(f"The edit of {name!r} has {len(values)} values for {rows} rows.")
        values = _with_named_floats(concept, values)
        tensor[:, concept.columns] = torch.tensor([_encode(concept, value) for value in values])
    return tensor


def _with_named_floats(concept: Concept, values: list[Any]) -> list[Any]:
    """Replace the floats that stand for a value's name, such as 2.0 for "2", by that name.

    For a concept with two values, a float from 0 to 1 is a probability. It is taken as a name only
    if another float in the list cannot be a probability, as in a pandas column of 1.0 and 2.0.
    """
    floats = {value for value in values if isinstance(value, float) and not math.isnan(value)}
    names = {value: f"{value:g}" for value in floats if f"{value:g}" in concept.values}
    if concept.is_group or any(not 0 <= value <= 1 for value in names):
        return [names.get(value, value) if isinstance(value, float) else value for value in values]
    for value, name in names.items():
        if concept.values.index(name) != value and floats <= {0.0, 1.0}:
            logging.getLogger(__name__).warning(
                "The edit %r of %r is read as the probability of the value %r. For the value %r, "
                "give it as a string.",
                *(value, concept.name, concept.values[1], name),
            )
    return values


def _find(name: str, concepts: ConceptSet) -> Concept:
    """The concept of that name. One column, such as `colour=red`, counts as a yes/no concept."""
    if name in concepts.by_name:
        return concepts.by_name[name]
    if name in concepts.column_names:
        return Concept(name, YES_NO, (concepts.column_names.index(name),))
    raise unknown_name("concept", name, concepts.by_name)


def _encode(concept: Concept, value: object) -> list[float]:
    """The concept's columns for one value: a name, a word for yes or no, or a probability."""
    width = len(concept.columns)
    word = str(value).strip().casefold()
    # Case counts only where it tells two values apart, as in the genotypes "Aa" and "aa".
    named = [name for name in concept.values if name.casefold() == word]
    named = named if len(named) < 2 else [name for name in named if name == str(value).strip()]
    if value is not None and not isinstance(value, float) and named:
        return [float(name in named) for name in concept.values][-width:]
    if value is None or word in ("", "nan", "<na>", DO_NOT_KNOW):
        return [torch.nan] * width
    if concept.values == YES_NO and word in TRUTH_WORDS:
        return [TRUTH_WORDS[word]]
    try:
        number = float(word)
    except ValueError:
        number = torch.nan
    if width == 1 and 0 <= number <= 1:
        return [number]
    raise unknown_name(f"value of {concept.name!r}:", value, concept.values)
