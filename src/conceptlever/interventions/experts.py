"""Simulated experts, who turn the true concepts into the answers that a model is given."""

from collections.abc import Callable

import torch
from torch import Tensor

from conceptlever.core.concepts import ConceptSet
from conceptlever.core.edits import Edits, as_edit_tensor
from conceptlever.core.errors import LeverError

# Takes the true concepts of all rows (N x K, NaN where unlabelled), and returns the answers in any
# form that edits may have. An answer of NaN means "I do not know", and leaves the concept alone.
Expert = Callable[[Tensor], Edits]


def answers_of(expert: Expert, concepts: ConceptSet, truth: Tensor) -> Tensor:
    """The expert's answers (N x K) for the concepts that `truth` has a label for, checked."""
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
