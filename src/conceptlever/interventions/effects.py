"""What one answer does: the logits after each answer alone, tried or worked out."""

import torch
from torch import Tensor

from conceptlever.core.concepts import ConceptSet
from conceptlever.interventions.corrections import corrected_logits
from conceptlever.models.base import LeverModel
from conceptlever.models.state import State, length, take
from conceptlever.runtime.blocks import rows_per_block


def additive_effects(model: LeverModel, state: State) -> Tensor | None:
    """Each answer's change of the logits (N x A x C), if the model states that these add up."""
    if (stated := getattr(model, "answer_effects", lambda _: None)(state)) is not None:
        return stated
    if not model.head_takes_concepts or (head := model.affine_head(state)) is None:
        return None
    weight, readings = head[0].T, model.read(state)
    layout = model.concept_set.layout(readings.device)
    # An answer replaces its concept's part of the logits by its own column's weights, or by none.
    parts = readings.new_zeros(len(readings), len(model.concept_set), weight.shape[1])
    parts = parts.index_add(1, layout.column_concept, readings[..., None] * weight)
    own = weight[layout.answer_column] * ~layout.answer_negated[:, None]
    return own - parts[:, layout.answer_concept]


def effects_add_up(model: LeverModel, state: State) -> bool:
    return additive_effects(model, take(state, slice(1))) is not None


def logits_after_answers(model: LeverModel, state: State, answers: Tensor | None = None) -> Tensor:
    """The logits after each of a row's M `answers` (N x M; by default all) alone: N x M x C."""
    concepts, logits = model.concept_set, model.decide(state)
    if answers is None:
        answers = torch.arange(len(concepts.answers), device=logits.device).expand(len(logits), -1)
    if (effects := additive_effects(model, state)) is not None:
        return logits[:, None] + effects.take_along_dim(answers[..., None], 1)
    rows = torch.arange(length(state), device=logits.device).repeat_interleave(answers.shape[1])
    size, unset = rows_per_block(concepts.width), logits.new_full((concepts.width,), torch.nan)
    after = [
        corrected_logits(model, state, with_answer(concepts, unset, given), at)
        for at, given in zip(rows.split(size), answers.flatten().split(size), strict=True)
    ]
    return torch.cat(after).view(*answers.shape, logits.shape[1])


def with_answer(concepts: ConceptSet, edits: Tensor, answer: Tensor) -> Tensor:
    """`edits` (... x K) with one more `answer` (...), which replaces any to the same concept."""
    layout, answer = concepts.layout(edits.device), answer[..., None]
    columns = torch.arange(concepts.width, device=edits.device)
    on = (columns == layout.answer_column[answer]) & ~layout.answer_negated[answer]
    return torch.where(layout.column_concept == layout.answer_concept[answer], on.to(edits), edits)
