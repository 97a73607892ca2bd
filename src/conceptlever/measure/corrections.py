"""What an expert gains by setting concepts to their true values."""

from dataclasses import dataclass

import torch
from torch import Tensor

from conceptlever.concepts import ConceptSet
from conceptlever.models.base import LeverModel
from conceptlever.models.state import State, chunk_size, take
from conceptlever.progress import track

SHARES = (0.0, 0.1, 0.2, 0.3, 0.4, 0.5, 0.6, 0.8, 1.0)


@dataclass(frozen=True)
class Curve:
    """Logits (S x N x C) after each of S shares of a row's labelled concepts has been set."""

    shares: tuple[float, ...]
    logits: Tensor


def corrected_logits(model: LeverModel, state: State, edits: Tensor) -> Tensor:
    return logits_after_each(model, state, edits[:, None])[:, 0]


def logits_after_each(model: LeverModel, state: State, edits: Tensor) -> Tensor:
    """Each row's logits after each of its M edits (N x M x K): N x M x C."""
    rows, options, width = edits.shape
    owner = torch.arange(rows, device=edits.device).repeat_interleave(options)
    edits = edits.flatten(0, 1)
    size = chunk_size(state, width)
    pairs = zip(owner.split(size), edits.split(size), strict=True)
    logits = [model.decide(model.edit(take(state, at), part)) for at, part in pairs]
    return torch.cat(logits).view(rows, options, len(model.classes))


def random_order(concepts: ConceptSet, truth: Tensor) -> Tensor:
    """Each concept's place in a random queue (N x Q). Unlabelled ones come last."""
    known = concepts.known(truth)
    return (torch.rand(known.shape).to(truth.device) + ~known).argsort(1).argsort(1)


def revealed(concepts: ConceptSet, truth: Tensor, order: Tensor, share: float) -> Tensor:
    """The edits that set the first `share` of each row's labelled concepts, rounded down."""
    count = (concepts.known(truth).sum(1, keepdim=True) * share + 1e-4).floor()
    return concepts.reveal(truth, order < count)


@torch.no_grad()
def correction_curve(
    model: LeverModel, state: State, truth: Tensor, shares: tuple[float, ...] = SHARES
) -> Curve:
    order = random_order(model.concept_set, truth)
    logits = [
        corrected_logits(model, state, revealed(model.concept_set, truth, order, share))
        for share in track(shares, "Correcting concepts")
    ]
    return Curve(shares, torch.stack(logits))
