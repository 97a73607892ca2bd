"""What one answer does: the logits after each answer alone, tried or worked out."""

from collections.abc import Callable

import torch
from torch import Tensor

from conceptlever.core.concepts import ConceptSet
from conceptlever.interventions.corrections import corrected_logits
from conceptlever.models.base import LeverModel
from conceptlever.models.kinds.bottleneck import overwriting_effects
from conceptlever.models.spilling import spilled
from conceptlever.models.state import State, length, row_blocks, take
from conceptlever.runtime.blocks import rows_per_block


def additive_effects(model: LeverModel, state: State) -> Tensor | None:
    """Each answer's change of the logits (N x A x C), if the model states that these add up."""
    if (stated := model.answer_effects(state)) is not None:
        return stated
    if not model.head_takes_concepts or (head := model.affine_head(state)) is None:
        return None
    return overwriting_effects(model.concept_set, head[0], model.read(state))


def effects_add_up(model: LeverModel, state: State) -> bool:
    return additive_effects(model, take(state, slice(1))) is not None


def logits_after_answers(model: LeverModel, state: State) -> Tensor:
    """The logits after each possible answer alone (N x A x C)."""
    concepts, logits = model.concept_set, model.decide(state)
    if (effects := additive_effects(model, state)) is not None:
        return logits[:, None] + effects
    shape, unset = (len(logits), len(concepts.answers)), logits.new_full((1,), torch.nan)
    pairs = torch.arange(shape[0] * shape[1], device=logits.device)
    after = [
        corrected_logits(model, state, with_answer(concepts, unset, at % shape[1]), at // shape[1])
        for at in pairs.split(rows_per_block(concepts.width))
    ]
    return torch.cat(after).view(*shape, logits.shape[1])


def map_answer_blocks(work: Callable[[Tensor], Tensor], model: LeverModel, state: State) -> Tensor:
    """Apply `work` to blocks of row indices whose `logits_after_answers` fit in memory."""
    blocks = row_blocks(state, len(model.concept_set.answers) * len(model.classes))
    return spilled(map(work, blocks), length(state))


def with_answer(concepts: ConceptSet, edits: Tensor, answer: Tensor) -> Tensor:
    """`edits` (... x K) with one more `answer` (...), which replaces any to the same concept."""
    layout, answer = concepts.layout(edits.device), answer[..., None]
    columns = torch.arange(concepts.width, device=edits.device)
    on = (columns == layout.answer_column[answer]) & ~layout.answer_negated[answer]
    return torch.where(layout.column_concept == layout.answer_concept[answer], on.to(edits), edits)
