"""All that one server holds: the models, the cases, the corrections and the worker threads."""

import asyncio
from collections.abc import Callable
from functools import partial
from itertools import product
from pathlib import Path
from typing import TypeVar

import torch

from conceptlever.app.attacks import Attacker
from conceptlever.app.cases.background_reader import BackgroundReader
from conceptlever.app.cases.cases import Case, Cases
from conceptlever.app.cases.states import States
from conceptlever.app.cases.uploads import MAX_UPLOAD_BYTES
from conceptlever.app.edits import Edit, save_and_predict
from conceptlever.app.explanations.explainer import Explainer
from conceptlever.app.log.corrections import Corrections
from conceptlever.app.log.store import Store
from conceptlever.app.queue.outcomes import Outcomes
from conceptlever.app.queue.planner import Planner
from conceptlever.app.queue.review_queue import ReviewQueue
from conceptlever.app.schemas.about import About, ConceptInfo, ModelInfo, TableColumn
from conceptlever.app.schemas.answers import CaseAnswers
from conceptlever.app.schemas.attacks import Attack
from conceptlever.app.schemas.base import Answers
from conceptlever.app.workers import Batcher, Models, Worker
from conceptlever.core.errors import LeverError, listed, unknown_name
from conceptlever.core.schema import Schema
from conceptlever.data.concept_data import ConceptData
from conceptlever.data.inputs.base import Inputs
from conceptlever.models.base import LeverModel
from conceptlever.models.state import State
from conceptlever.runtime.isolation import working_copy

T = TypeVar("T")


class Workspace:
    """What the routes work on. It starts reading the cases in the background; close it when done.

    Args:
        data: Labelled data, or inputs alone.
        corrections: The SQLite file, which is created if it does not exist.
        plan: The file of a triage plan, for one of the models.
        cases: The inputs to review, if they are not the data's.
    """

    def __init__(
        self,
        models: Models,
        data: ConceptData | Inputs,
        corrections: Path,
        plan: Path | None = None,
        cases: Inputs | None = None,
    ) -> None:
        _check_alike(models)
        self._models = {name: working_copy(model) for name, model in models.items()}
        self.schema = schema = next(iter(models.values())).schema
        self._data = data.aligned_to(schema) if isinstance(data, ConceptData) else None
        planner = Planner(self._models, self._data, plan)
        self.store = Store(corrections, upgrade_now=False)
        self.cases = Cases(self._data or data, schema, self.store, cases)
        for model, inputs in product(models.values(), self.cases.sources):
            inputs.for_model(model.schema)  # raises if the model cannot take these inputs
        self.corrections = Corrections(self.store, self.cases, schema)
        with self.store.upgrading():
            self.warnings = self.corrections.check()
        # Each kind of job has its own worker. The slow kinds leave one core free for the edits.
        spare = max(1, torch.get_num_threads() - 1)
        self._edit_worker = Worker(self._models)
        self._encode_worker = Worker(self._models)
        self._advice_worker = Worker(self._models)
        self._queue_worker = Worker(self._models)
        self._attack_worker = Worker(self._models, spare)
        self._background_worker = Worker(self._models, spare)
        self._readers = self._start_reading(self.cases.rows, self._data if cases is None else None)
        labelled_readers = (
            self._readers if cases is None else self._start_reading(self.cases.labelled, self._data)
        )
        self._explain_worker = Worker(self._models)
        self._explainers = {
            name: Explainer(
                reader, self.cases, self._data, self._explain_worker, self._background_worker
            )
            for name, reader in labelled_readers.items()
        }
        self._attacker = Attacker(self.cases)
        self._states = States(self._readers)
        self._edits = Batcher(self._edit_worker, partial(save_and_predict, self.corrections))
        outcomes = Outcomes(self._queue_worker, self._states, planner)
        self.queue = ReviewQueue(
            self.cases, self._readers, planner, outcomes, self._background_worker
        )
        if cases is not None:  # they are there to be reviewed
            self.queue.open()

    def _start_reading(
        self, rows: list[Case], data: ConceptData | None
    ) -> dict[str, BackgroundReader]:
        worker = self._background_worker
        readers = {name: BackgroundReader(name, worker, rows, data) for name in self._models}
        for reader in readers.values():
            reader.start()
        return readers

    def close(self) -> None:
        for worker in (
            self._background_worker,
            self._attack_worker,
            self._queue_worker,
            self._advice_worker,
            self._explain_worker,
            self._encode_worker,
            self._edit_worker,
        ):
            worker.close()
        self.store.close()

    def reader(self, model: str | None) -> BackgroundReader:
        """The background reader of the model with this name; by default the first model's."""
        if model is not None and model not in self._readers:
            raise unknown_name("model", model, self._readers)
        return self._readers[next(iter(self._readers)) if model is None else model]

    def schema_of(self, model: str | None) -> Schema:
        return self._models[self.reader(model).name].schema

    def explainer(self, model: str | None) -> Explainer:
        return self._explainers[self.reader(model).name]

    def about(self) -> About:
        listed_data = self._data if self.cases.labelled is self.cases.rows else None
        return About(
            data=listed_data.name if listed_data else "Unlabelled cases",
            notes=list(self._data.notes if self._data else ()),
            warnings=self.warnings,
            kind=self.cases.kind,
            columns=self.cases.form.columns,
            table_columns=[
                TableColumn(name=rule.name, values=list(rule.values))
                for rule in self.cases.form.coding
            ],
            labelled=any(case.label is not None for case in self.cases.rows),
            has_examples=self._data is not None,
            classes=list(self.schema.classes),
            concepts=[
                ConceptInfo(name=concept.name, family=concept.family, values=list(concept.values))
                for concept in self.schema.concepts
            ],
            models=[
                ModelInfo(
                    name=name,
                    reads_concepts=model.reads_concepts,
                    unreliable=self._explainers[name].reader.unreliable,
                )
                for name, model in self._models.items()
            ],
            upload_bytes=MAX_UPLOAD_BYTES,
        )

    async def answers(
        self, case: Case, author: str, save: Callable[[], object] | None = None
    ) -> CaseAnswers:
        """Call `save`; then give the case's answers and every model's output."""
        # Encoding comes first, so that nothing is saved for a case that cannot be read.
        edit = Edit(case, await self._states_of(case), author, save)
        return await asyncio.wrap_future(self._edits.submit(edit))

    async def advise(
        self, case: Case, model: str | None, ask: Callable[[LeverModel, State, Answers], T]
    ) -> T:
        """Run `ask` on one model, with its state for the case and the agreed answers."""
        name = self.reader(model).name
        state = (await self._states_of(case))[name]
        review, _ = await asyncio.to_thread(self.corrections.for_case, case)
        return await self._advice_worker.run(lambda m: ask(m[name], state, review.answers))

    async def attack(self, case: Case, model: str | None) -> Attack:
        job = partial(self._attacker.attack, name=self.reader(model).name, case=case)
        return await self._attack_worker.run(job)

    async def _states_of(self, case: Case) -> dict[str, State]:
        encode = partial(self._states.of, case=case)
        return self._states.known(case) or await self._encode_worker.run(encode)


def _check_alike(models: Models) -> None:
    """All models get the same answers and pixels. Their names must agree, in any order."""

    def names(model: LeverModel) -> set[str]:
        return {*(f"{c}={v}" for c, v in model.concept_set.answers), *model.classes}

    (first, model), *others = models.items()
    for name, other in others:
        if differing := sorted(names(model) ^ names(other)):
            raise LeverError(
                f"The models {first!r} and {name!r} cannot share a page, as their concepts or "
                f"classes differ: {listed(differing)}."
            )
        if model.schema.white_level != other.schema.white_level:
            raise LeverError(
                f"The models {first!r} and {name!r} cannot share a page, as they read images at "
                "different white levels."
            )
