"""All that one server holds: the models, the cases, the corrections, and who works on what."""

import asyncio
from collections.abc import Callable
from pathlib import Path
from typing import TypeVar

import torch

from conceptlever.app.cases.background_reader import BackgroundReader
from conceptlever.app.cases.cases import Case, Cases
from conceptlever.app.cases.uploads import MOST_BYTES
from conceptlever.app.corrections import Corrections
from conceptlever.app.predictions import verdict
from conceptlever.app.schemas import About, Answers, ConceptInfo, ModelInfo, Standing, Verdict
from conceptlever.app.store import Store
from conceptlever.app.workers import Models, Worker
from conceptlever.core.errors import LeverError, listed, unknown_name
from conceptlever.data.dataset import ConceptData
from conceptlever.data.inputs.base import Inputs
from conceptlever.models.base import LeverModel
from conceptlever.models.state import State
from conceptlever.runtime.isolation import working_copy

T = TypeVar("T")

RECENT_CASES = 64


class Workspace:
    """Starts reading the cases at once, in the background. Close it when done.

    Args:
        data: Inputs alone, if they have no labels.
        corrections: The SQLite file, which is made if it does not exist.
    """

    def __init__(self, models: Models, data: ConceptData | Inputs, corrections: Path) -> None:
        _check_alike(models)
        self._models = {name: working_copy(model) for name, model in models.items()}
        self.schema = schema = next(iter(models.values())).schema
        self._data = data.fitted_to(schema) if isinstance(data, ConceptData) else None
        self.store = Store(corrections)
        self.cases = Cases(self._data or data, schema, self.store)
        for model in models.values():
            self.cases.inputs.fitted_to(model.schema.input_shape, model.schema.input_columns)
        self.corrections = Corrections(self.store, self.cases, schema.concepts)
        self.warnings = self.corrections.check()
        # Long jobs leave a core to the edits.
        spare = max(1, torch.get_num_threads() - 1)
        self._editing, self._opening, self.advising = (Worker(self._models) for _ in range(3))
        self.attacking, self._surveying = (Worker(self._models, spare) for _ in range(2))
        self._surveys = {
            n: BackgroundReader(n, self._surveying, self.cases, self._data) for n in models
        }
        self._recent: dict[str, dict[str, State]] = {}
        for survey in self._surveys.values():
            survey.start()

    def close(self) -> None:
        for lane in (self._surveying, self.attacking, self.advising, self._opening, self._editing):
            lane.close()
        self.store.close()

    def survey(self, model: str | None) -> BackgroundReader:
        """By default the first model's."""
        if model is not None and model not in self._surveys:
            raise unknown_name("model", model, self._surveys)
        return self._surveys[next(iter(self._surveys)) if model is None else model]

    def about(self) -> About:
        return About(
            data=self._data.name if self._data else "Unlabelled cases",
            notes=list(self._data.notes if self._data else ()),
            warnings=self.warnings,
            kind=self.cases.kind,
            columns=self.cases.form.columns,
            labelled=any(case.label is not None for case in self.cases.rows),
            classes=list(self.schema.classes),
            concepts=[
                ConceptInfo(name=concept.name, family=concept.family, values=list(concept.values))
                for concept in self.schema.concepts
            ],
            models=[
                ModelInfo(name=n, reads_concepts=m.reads_concepts, unreliable=s.unreliable)
                for (n, m), s in zip(self._models.items(), self._surveys.values(), strict=True)
            ],
            upload_bytes=MOST_BYTES,
        )

    async def standing(
        self, case: Case, author: str, change: Callable[[], None] = lambda: None
    ) -> Standing:
        """Make a change to the store, and then ask every model about the case."""

        def consult_store() -> tuple[Answers, bool]:
            change()
            return self.corrections.of(case), self.store.can_undo(case.key, author)

        def consult(models: Models) -> list[Verdict]:
            return [verdict(name, model, states[name], answers) for name, model in models.items()]

        # First, so that nothing is saved for a case that cannot be read.
        states = await self._states(case)
        answers, can_undo = await asyncio.to_thread(consult_store)
        verdicts = await self._editing.run(consult)
        return Standing(answers=answers, can_undo=can_undo, verdicts=verdicts)

    async def advice(
        self, case: Case, model: str | None, ask: Callable[[LeverModel, State, Answers], T]
    ) -> T:
        name = self.survey(model).name
        state = (await self._states(case))[name]
        answers = await asyncio.to_thread(self.corrections.of, case)
        return await self.advising.run(lambda models: ask(models[name], state, answers))

    async def _states(self, case: Case) -> dict[str, State]:
        """From the surveys, or else by a pass of the backbones, which is kept for a while."""

        def encode(models: Models) -> dict[str, State]:
            return {name: m.encode(case.input_for(m.schema)) for name, m in models.items()}

        if all(case.id in survey.states for survey in self._surveys.values()):
            return {name: survey.states[case.id] for name, survey in self._surveys.items()}
        states = self._recent.pop(case.id, None) or await self._opening.run(encode)
        self._recent[case.id] = states
        if len(self._recent) > RECENT_CASES:
            del self._recent[next(iter(self._recent))]
        return states


def _check_alike(models: Models) -> None:
    """One list of answers has to serve them all. The order may differ."""

    def words(model: LeverModel) -> set[str]:
        return {*(f"{c}={v}" for c, v in model.concept_set.answers), *model.classes}

    (first, model), *others = models.items()
    for name, other in others:
        if differing := sorted(words(model) ^ words(other)):
            raise LeverError(
                f"The models {first!r} and {name!r} cannot share a page, as their concepts or "
                f"classes differ: {listed(differing)}."
            )
