"""The logits after each single answer: in closed form for an affine head, else by editing."""

from collections.abc import Iterator

import torch
from torch import Tensor

from conceptlever.models.base import LeverModel
from conceptlever.models.state import State, floats_per_row, length, row_blocks, take
from conceptlever.runtime.blocks import rows_per_block


def is_affine(model: LeverModel, state: State) -> bool:
    return model.head_takes_concepts and model.affine_head(take(state, slice(1))) is not None


def try_answers(
    model: LeverModel, state: State, answers: Tensor
) -> Iterator[tuple[Tensor, Tensor]]:
    """For each block of rows, its logits (N x C) and those after each answer alone (N x M x C)."""
    try_on = _affine_logits if is_affine(model, state) else _edited_logits
    for at in row_blocks(state, 4 * len(answers) * len(model.classes)):
        block = take(state, at)
        now = model.decide(block)
        yield now, try_on(model, block, now, answers.to(now.device))


def _affine_logits(model: LeverModel, state: State, now: Tensor, answers: Tensor) -> Tensor:
    """An answer takes its concept's term out of the logits, and puts its own weights in."""
    layout, head = model.concept_set.layout(now.device), model.affine_head(state)
    assert head is not None
    weights, owners = head[0].T, layout.answer_concept[answers]
    tried, position = owners.unique(return_inverse=True)
    columns = torch.isin(layout.column_concept, tried)
    terms = now.new_zeros(len(now), len(tried), now.shape[1]).index_add_(
        1,
        torch.searchsorted(tried, layout.column_concept[columns]),
        model.read(state)[:, columns, None] * weights[columns],
    )
    own = weights[layout.answer_column[answers]] * ~layout.answer_negated[answers, None]
    return now[:, None] + (own - terms[:, position])


def _edited_logits(model: LeverModel, state: State, now: Tensor, answers: Tensor) -> Tensor:
    """Edits are made for a block of (row, answer) pairs at a time, as all could be gigabytes."""
    layout, logits = model.concept_set.layout(now.device), []
    columns = torch.arange(model.concept_set.width, device=now.device)
    pairs = torch.cartesian_prod(torch.arange(length(state), device=now.device), answers)
    for block in pairs.split(rows_per_block(floats_per_row(state) + len(columns))):
        row, answer = block[:, 0], block[:, 1:]
        on = (columns == layout.answer_column[answer]) & ~layout.answer_negated[answer]
        edits = on.to(now).where(layout.column_concept == layout.answer_concept[answer], torch.nan)
        logits.append(model.decide(model.with_readings(take(state, row), edits)))
    return torch.cat(logits).view(len(now), len(answers), -1)
