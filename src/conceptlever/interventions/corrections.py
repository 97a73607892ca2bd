"""Applies interventions ("corrections") to a state, and picks random concepts to intervene on."""

import torch
from torch import Tensor

from conceptlever.core.concepts import ConceptSet
from conceptlever.models.base import LeverModel
from conceptlever.models.state import State, floats_per_row, take
from conceptlever.runtime.blocks import rows_per_block


def corrected_logits(model: LeverModel, state: State, edits: Tensor) -> Tensor:
    """`model.decide(model.edit(state, edits))`, computed a block of rows at a time."""
    return logits_after_each(model, state, edits[:, None])[:, 0]


def logits_after_each(model: LeverModel, state: State, edits: Tensor) -> Tensor:
    """Try M alternative edits on each row (N x M x K), and return their logits (N x M x C)."""
    rows, options, width = edits.shape
    row_of = torch.arange(rows, device=edits.device).repeat_interleave(options)
    size = rows_per_block(floats_per_row(state) + width)
    blocks = zip(row_of.split(size), edits.flatten(0, 1).split(size), strict=True)
    logits = [model.decide(model.edit(take(state, at), block)) for at, block in blocks]
    return torch.cat(logits).view(rows, options, len(model.classes))


def random_order(concepts: ConceptSet, truth: Tensor) -> Tensor:
    """Each concept's rank in a random order for its row (N x Q). Unlabelled ones come last."""
    known = concepts.known(truth)
    return (torch.rand(known.shape).to(truth.device) + ~known).argsort(1).argsort(1)


def concept_count_at_share(known: Tensor, share: float) -> Tensor:
    """`share` times the number of each row's `known` concepts, rounded down (N x 1)."""
    return (known.sum(1, keepdim=True) * share + 1e-4).floor()


def true_edits_at_share(concepts: ConceptSet, truth: Tensor, order: Tensor, share: float) -> Tensor:
    """The edits that set the first `share` of each row's labelled concepts to their true values."""
    return concepts.reveal(truth, order < concept_count_at_share(concepts.known(truth), share))
