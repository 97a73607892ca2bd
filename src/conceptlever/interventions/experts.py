"""Simulated experts: the answers that they give."""

import torch
from torch import Tensor

from conceptlever.core.concepts import ConceptSet


def mistaken(concepts: ConceptSet, truth: Tensor, rate: float | Tensor) -> Tensor:
    """A fallible expert's answers: each is, with probability `rate`, another value at random."""
    chances = concepts.to_answers(truth).nan_to_num()
    _, right = concepts.best_answers(chances)
    _, wrong = concepts.best_answers(torch.rand_like(chances).scatter(1, right, -1))
    errs = concepts.known(truth) & (torch.rand_like(right, dtype=truth.dtype) < rate)
    errors = concepts.reveal(concepts.from_answers(wrong).to(truth), errs)
    return torch.where(errors.isnan(), truth, errors)
