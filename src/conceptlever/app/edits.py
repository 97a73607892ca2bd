"""Serves all the edits that are waiting together: one write to disk, and one pass of each model."""

from collections.abc import Callable
from contextlib import nullcontext
from typing import NamedTuple

from conceptlever.app.cases.cases import Case
from conceptlever.app.log.corrections import Corrections
from conceptlever.app.log.tables import StoreError
from conceptlever.app.predictions import verdicts
from conceptlever.app.schemas.answers import CaseAnswers, Saved, Verdict
from conceptlever.app.workers import Models, together_or_alone
from conceptlever.core.errors import LeverError
from conceptlever.models.state import State, join


class Edit(NamedTuple):
    """A request for a case's answers, after `save` if there is one. `states` are by model."""

    case: Case
    states: dict[str, State]
    author: str
    save: Callable[[], object] | None


def save_and_predict(
    corrections: Corrections, models: Models, edits: list[Edit]
) -> list[CaseAnswers | LeverError]:
    """Each edit's reply, or its own error. A reply shows its case after all of these edits."""
    store = corrections.store
    with store.writing() if any(edit.save for edit in edits) else nullcontext():
        errors = [_error_of(edit) for edit in edits]
    saved = [corrections.saved(edit.case, edit.author) for edit in edits]
    # Edits of one case share a prediction, unless another server changed its answers in between.
    keys = [(edit.case.id, *own.answers.items()) for edit, own in zip(edits, saved, strict=True)]
    distinct = dict(zip(keys, zip(edits, saved, strict=True), strict=True))

    def predict(some: list[tuple[Edit, Saved]]) -> list[list[Verdict]]:
        answers = [own.answers for _, own in some]
        by_model = (
            verdicts(name, model, join([edit.states[name] for edit, _ in some]), answers)
            for name, model in models.items()
        )
        return [list(of_case) for of_case in zip(*by_model, strict=True)]

    found = dict(zip(distinct, together_or_alone(predict, [*distinct.values()]), strict=True))
    outputs = (error or found[key] for error, key in zip(errors, keys, strict=True))
    return [
        output if isinstance(output, LeverError) else CaseAnswers(**dict(own), verdicts=output)
        for own, output in zip(saved, outputs, strict=True)
    ]


def _error_of(edit: Edit) -> LeverError | None:
    """Save the edit. One that is refused has written nothing, so the others can go on."""
    try:
        if edit.save:
            edit.save()
    except StoreError:
        raise
    except LeverError as error:
        return error
    return None
