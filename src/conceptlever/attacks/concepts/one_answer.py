"""Which rows one answer can flip, from an attacker who answers alone or alters an expert's."""

import torch
from torch import Tensor

from conceptlever.interventions.effects import logits_after_answers, map_answer_blocks
from conceptlever.models.base import LeverModel
from conceptlever.models.state import State, take


@torch.no_grad()
def flipped_by_one_answer(model: LeverModel, state: State, edits: Tensor | None = None) -> Tensor:
    """For each row, whether setting one concept to some value changes its class. All are tried.

    Args:
        edits: N x K. An expert's answers, which are given first. The attacker's answer then
            replaces the expert's to that concept, and the class to change is the corrected one.
    """

    def flipped(at: Tensor) -> Tensor:
        block = take(state, at) if edits is None else model.edit(take(state, at), edits[at])
        before = model.decide(block).argmax(1, keepdim=True)
        return (logits_after_answers(model, block).argmax(2) != before).any(1)

    return map_answer_blocks(flipped, model, state)
