"""Experts, who give a model its answers: simulated from the true concepts, or from a table."""

import logging
from collections.abc import Callable
from dataclasses import dataclass
from typing import TypeAlias

import torch
from torch import Tensor

from conceptlever.core.concepts import ConceptSet
from conceptlever.core.edits import Edits, as_edit_tensor
from conceptlever.core.errors import LeverError
from conceptlever.data.concept_data import ConceptData, any_known
from conceptlever.data.tables.expert_table.reading import ExpertSource, ExpertTable, read_expert
from conceptlever.runtime.isolation import isolated

# Takes the true concepts of all rows (N x K, NaN where unlabelled), and returns the answers in any
# form that edits may have. An answer of NaN means "I do not know", and leaves the concept alone.
Expert = Callable[[Tensor], Edits]
# What users pass as `expert=`: such a function, a table of real answers, or None for the truth.
GivenExpert: TypeAlias = Expert | ExpertSource | None
SIMULATED = "simulated"


@dataclass(frozen=True)
class Answers:
    """An expert's answers (`values`, M x K) for those M of some rows that they cover (`covered`).

    Attributes:
        expert: SIMULATED, or the name of the table.
    """

    expert: str
    covered: Tensor
    values: Tensor


def checked_expert(expert: GivenExpert, data: ConceptData) -> Expert | ExpertTable | None:
    """Read a table, for data that is aligned to the model. Its notes are logged."""
    if expert is None or callable(expert):
        return expert
    table = read_expert(expert, data)
    if table.notes:
        logging.getLogger(__name__).warning("%s: %s", table.name, " ".join(table.notes))
    return table


def answers_for(expert: Expert | ExpertTable | None, data: ConceptData, rows: Tensor) -> Answers:
    """A table covers the `rows` that it names, and a simulated expert those that have labels."""
    if isinstance(expert, ExpertTable):
        covered = torch.isin(rows, expert.rows)
        values = expert.answers[torch.searchsorted(expert.rows, rows[covered])]
        return Answers(expert.name, covered, values)
    values = data.concepts[rows]
    covered = any_known(values)
    if expert is not None and covered.any():
        values = answers_of(expert, data.concept_set, values)
    return Answers(SIMULATED, covered, values[covered])


def answers_of(expert: Expert, concepts: ConceptSet, truth: Tensor) -> Tensor:
    """The expert's answers (N x K) for the concepts that `truth` has a label for, checked."""
    # Its own random numbers, so that the choice of expert does not alter any other draw.
    with isolated(torch.initial_seed() ^ 1):
        returned = expert(truth.to("cpu", copy=True))
    try:
        answers = as_edit_tensor(returned, concepts, len(truth))
    except LeverError as error:
        raise LeverError(f"The expert's answers are not valid edits. {error}") from error
    answers = concepts.reveal(answers.detach().to(truth), concepts.known(truth))
    if answers.isnan().all():
        raise LeverError("All of the expert's answers are NaN, so nothing would be corrected.")
    for concept in concepts:
        missing = answers[:, concept.columns].isnan()
        if (missing.any(1) != missing.all(1)).any():
            raise LeverError(
                f"An answer of the expert is NaN for only some values of {concept.name!r}. Give "
                'all of its columns, or make them all NaN for "I do not know".'
            )
    return answers


def mistaken(concepts: ConceptSet, truth: Tensor, rate: float | Tensor) -> Tensor:
    """A fallible expert's answers: with probability `rate`, each is a random wrong value."""
    chances = concepts.to_value_probabilities(truth).nan_to_num()
    _, right = concepts.best_answers(chances)
    _, wrong = concepts.best_answers(torch.rand_like(chances).scatter(1, right, -1))
    errs = concepts.known(truth) & (torch.rand_like(right, dtype=truth.dtype) < rate)
    errors = concepts.reveal(concepts.from_value_indices(wrong).to(truth), errs)
    return torch.where(errors.isnan(), truth, errors)
