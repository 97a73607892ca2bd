"""Corrections as an expert would give them, and the logits that follow."""

import torch
from torch import Tensor

from conceptlever.core.concepts import ConceptSet
from conceptlever.models.base import LeverModel
from conceptlever.models.state import State, floats_per_row, take
from conceptlever.runtime.blocks import rows_per_block


def corrected_logits(model: LeverModel, state: State, edits: Tensor) -> Tensor:
    return logits_after_each(model, state, edits[:, None])[:, 0]


def logits_after_each(model: LeverModel, state: State, edits: Tensor) -> Tensor:
    """Each row's logits after each of its M edits (N x M x K): N x M x C."""
    rows, options, width = edits.shape
    owner = torch.arange(rows, device=edits.device).repeat_interleave(options)
    edits = edits.flatten(0, 1)
    size = rows_per_block(floats_per_row(state) + width)
    pairs = zip(owner.split(size), edits.split(size), strict=True)
    logits = [model.decide(model.edit(take(state, at), part)) for at, part in pairs]
    return torch.cat(logits).view(rows, options, len(model.classes))


def random_order(concepts: ConceptSet, truth: Tensor) -> Tensor:
    """Each concept's place in a random queue (N x Q). Unlabelled ones come last."""
    known = concepts.known(truth)
    return (torch.rand(known.shape).to(truth.device) + ~known).argsort(1).argsort(1)


def count_for(known: Tensor, share: float) -> Tensor:
    """How many questions (N x 1) make that share of each row's `known` ones, rounded down."""
    return (known.sum(1, keepdim=True) * share + 1e-4).floor()


def revealed(concepts: ConceptSet, truth: Tensor, order: Tensor, share: float) -> Tensor:
    """The edits that set the first `share` of each row's labelled concepts, rounded down."""
    return concepts.reveal(truth, order < count_for(concepts.known(truth), share))
