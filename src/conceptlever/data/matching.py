"""Matches a data set's concepts and classes to a model's, by name."""

from collections.abc import Sequence
from dataclasses import replace

import torch
from torch import Tensor

from conceptlever.core.concepts import Concept, ConceptSet
from conceptlever.core.errors import LeverError, listed


def matched_concepts(labels: Tensor, of_data: ConceptSet, of_model: ConceptSet) -> Tensor:
    """The data's concept labels (N x K), in the columns that the model uses."""
    theirs = of_model.by_name
    ours = {_name_in(of_model, concept): concept for concept in of_data}
    if ours.keys() != theirs.keys() or len(ours) < len(of_data):
        raise LeverError(
            "The model and the data have different concepts. Only in the model: "
            f"{listed(sorted(theirs.keys() - ours.keys())) or 'none'}. Only in the data: "
            f"{listed(sorted(ours.keys() - theirs.keys())) or 'none'}."
        )
    if ours == theirs:
        return labels
    matched = torch.empty(len(labels), of_model.width)
    for name, concept in theirs.items():
        matched[:, concept.columns] = _recoded(labels, ours[name], concept)
    return matched


def _name_in(theirs: ConceptSet, concept: Concept) -> str:
    """The model's name for this concept.

    The two-valued concept `size`, with the column `size=small`, matches a yes/no concept that is
    itself called `size=small`.
    """
    if concept.name in theirs.by_name:
        return concept.name
    same = (other.name for other in theirs if other.column_names == concept.column_names)
    return next(same, concept.name)


def positions_in(ours: Sequence[str], theirs: Sequence[str], what: str) -> list[int]:
    """The index in `theirs` of each of `ours`. Case is ignored if no name matches exactly."""
    index = {name.casefold(): i for i, name in enumerate(theirs)}
    index |= {name: i for i, name in enumerate(theirs)}
    found = [index.get(name, index.get(name.casefold(), -1)) for name in ours]
    if extra := [name for name, i in zip(ours, found, strict=True) if i < 0]:
        raise LeverError(
            f"The data has {what} that the model does not know: {listed(extra)}. "
            f"The model has {listed(theirs)}."
        )
    return found


def _recoded(concepts: Tensor, ours: Concept, theirs: Concept) -> Tensor:
    """One concept's columns in the model's coding, which may have more values."""
    part = concepts[:, ours.columns]
    if ours.name != theirs.name or (ours.values, ours.is_group) == (theirs.values, theirs.is_group):
        return part
    if len(ours.values) == len(theirs.values) == 2:
        ours, theirs = _with_other_named(ours, theirs), _with_other_named(theirs, ours)
    if len(ours.values) > len(ours.columns):
        part = torch.cat([1 - part, part], dim=1)
    # A value that no row takes, such as the "yes" of a blank column, need not be known.
    used = [v for v in range(len(ours.values)) if (part[:, v] > 0).any()]
    order = positions_in([ours.values[v] for v in used], theirs.values, f"values of {ours.name!r}")
    recoded = torch.zeros(len(part), len(theirs.values))
    recoded[:, order] = part[:, used]
    recoded[part[:, 0].isnan()] = torch.nan
    return recoded[:, -len(theirs.columns) :]


def _with_other_named(concept: Concept, like: Concept) -> Concept:
    """Take the first value's name from `like`: ("not small", "small") -> ("big", "small")."""
    other, value = concept.values
    if other != f"not {value}" or value not in like.values:
        return concept
    return replace(concept, values=(like.values[1 - like.values.index(value)], value))
