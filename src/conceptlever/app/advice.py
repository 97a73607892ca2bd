"""For one case and its answers: the concepts to check next, and what would give another class."""

import torch
from torch import Tensor

from conceptlever.app.names import check_answers
from conceptlever.app.predictions import edited, verdicts
from conceptlever.app.schemas.advice import Nudge, ProposedAnswer, Suggestion, WhatIf
from conceptlever.app.schemas.answers import ModelOutput
from conceptlever.app.schemas.base import Answers, Move
from conceptlever.attacks.concepts.access import Access
from conceptlever.attacks.concepts.arguments import class_index
from conceptlever.attacks.concepts.distance import concept_flip
from conceptlever.attacks.concepts.wrong_answers import fewest_wrong_answers
from conceptlever.auditing.sections.examples import moves_between
from conceptlever.core.status import Status
from conceptlever.interventions.policies import expected_change
from conceptlever.models.base import LeverModel
from conceptlever.models.state import State

SUGGESTIONS = 3
# A smaller expected change counts as none. With some probes, no single answer moves the class.
NEGLIGIBLE_CHANGE = 1e-4


def suggestions(model: LeverModel, state: State, answers: Answers) -> list[Suggestion]:
    """The unanswered concepts that the "expected-change" intervention policy would ask first.

    Ties go to the concept of which the model is least sure.
    """
    state, concepts = edited(model, state, answers), model.concept_set
    expected = expected_change(model, state)[0]
    changes = expected.where(expected >= NEGLIGIBLE_CHANGE, 0).tolist()
    confidence = concepts.confidence(model.read(state))[0].tolist()
    ranked = sorted(
        zip(changes, confidence, concepts.by_name, strict=True), key=lambda q: (-q[0], q[1])
    )
    return [
        Suggestion(concept=name, expected_change=change)
        for change, _, name in ranked
        if name not in answers
    ][:SUGGESTIONS]


def what_if(
    model: LeverModel, state: State, answers: Answers, target: str, keep: bool = False
) -> WhatIf:
    """The fewest further answers found that give `target`. With `keep`, none overrules another."""
    state, concepts = edited(model, state, answers), model.concept_set
    access = Access(locked=[c for c, value in answers.items() if keep and value is not None])
    found = fewest_wrong_answers(model, state, target, access)
    current, given = concepts.to_value_probabilities(
        torch.cat([model.read(state), found.edits])
    ).tolist()
    proposed = [
        ProposedAnswer(concept=concept, value=value, was=was, overrules=answers.get(concept))
        for (concept, value), was, chosen in zip(concepts.answers, current, given, strict=True)
        if chosen == 1 and answers.get(concept) != value
    ]
    after = model.decide(model.edit(state, found.edits)).softmax(1)
    return WhatIf(
        status=found.status[0].item(),
        answers=sorted(proposed, key=lambda answer: answer.was),
        probability=float(after[0, class_index(model, target)]),
        nudge=_nudge(model, state, target, access),
    )


def preview(model: LeverModel, state: State, answers: Answers, further: Answers) -> ModelOutput:
    """The model's output if these further answers were saved."""
    check_answers(further, model.concept_set)
    return verdicts("", model, state, [answers | further])[0].after


def _nudge(model: LeverModel, state: State, target: str, access: Access) -> Nudge | None:
    """The smallest change of the concept probabilities that gives `target`, if there is one."""
    flip = concept_flip(model, state, target, access=access)
    if flip is None or flip.status[0] != Status.SOLVED:
        return None
    readings = model.read(state)[0]
    moves = largest_moves(model.concept_names, readings, readings + flip.delta[0])
    return Nudge(distance=float(flip.distance[0]), moves=moves)


def largest_moves(names: list[str], before: Tensor, after: Tensor) -> list[Move]:
    """The entries that differ between two vectors, the largest difference first."""
    moves = moves_between(before, after)
    return [Move(name=names[k], before=old, after=new) for k, old, new in moves]
