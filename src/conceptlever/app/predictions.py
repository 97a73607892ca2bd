"""A model's output for some cases, before and after their answers."""

from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from conceptlever.app.schemas.answers import ModelOutput, Verdict
from conceptlever.app.schemas.base import Answers
from conceptlever.core.concepts import ConceptSet
from conceptlever.core.errors import LeverError
from conceptlever.models.base import LeverModel
from conceptlever.models.state import State, take
from conceptlever.runtime.devices import reference_tensor


class TopClass(NamedTuple):
    """The class that a model predicts, and its probability."""

    prediction: str
    probability: float


def top_classes(model: LeverModel, logits: Tensor) -> list[TopClass]:
    probabilities, classes = logits.double().softmax(1).max(1)
    names = map(model.classes.__getitem__, classes.tolist())
    return list(map(TopClass, names, probabilities.tolist()))


def edit_tensor(concepts: ConceptSet, answers: Sequence[Answers]) -> Tensor:
    """A row of edits for each case's answers, which have passed `check_answers`."""
    rows = [[torch.nan] * concepts.width for _ in answers]
    for row, given in zip(rows, answers, strict=True):
        for name, value in given.items():
            concept = concepts.by_name[name]
            if value is not None:  # a concept with two values has a column only for the second
                for column, own in zip(concept.columns[::-1], concept.values[::-1], strict=False):
                    row[column] = float(own == value)
    return torch.tensor(rows)


def edited(model: LeverModel, state: State, answers: Answers) -> State:
    """One case's state after the expert's answers. A further edit of it keeps these answers."""
    edits = edit_tensor(model.concept_set, [answers])
    return state if edits.isnan().all() else model.edit(state, edits)


def verdicts(name: str, model: LeverModel, state: State, answers: list[Answers]) -> list[Verdict]:
    """For each case, the output before and after the intervention that its answers make."""
    edits = edit_tensor(model.concept_set, answers).to(reference_tensor(model))
    before = _model_outputs(model, state)
    after = dict(enumerate(before))
    if len(rows := edits.isfinite().any(1).nonzero()[:, 0]):
        outputs = _model_outputs(model, model.edit(take(state, rows), edits[rows]))
        after.update(zip(rows.tolist(), outputs, strict=True))
    return [Verdict(model=name, before=old, after=after[row]) for row, old in enumerate(before)]


def require_finite(logits: Tensor) -> Tensor:
    if not logits.amax(1).isfinite().all():
        raise LeverError("The model gives no answer for this input: a logit is NaN or infinite.")
    return logits


def _model_outputs(model: LeverModel, state: State) -> list[ModelOutput]:
    logits, concepts = require_finite(model.decide(state)), model.concept_set
    readings = map(iter, concepts.to_value_probabilities(model.read(state)).tolist())
    rows = zip(logits.argmax(1).tolist(), logits.softmax(1).tolist(), readings, strict=True)
    return [
        ModelOutput.model_construct(
            prediction=model.classes[top],
            classes=dict(zip(model.classes, classes, strict=True)),
            concepts={c.name: {value: next(reading) for value in c.values} for c in concepts},
        )
        for top, classes, reading in rows
    ]
