"""One model's pass over all the cases, which runs in the background while the page is in use."""

import logging
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from conceptlever.app.cases.cases import Case, Cases
from conceptlever.app.schemas import Progress
from conceptlever.app.workers import Models, Worker
from conceptlever.attacks.concepts.wrong_answers import fewest_wrong_answers
from conceptlever.core.errors import LeverError
from conceptlever.data.dataset import ConceptData
from conceptlever.metrics.concepts import concept_quality
from conceptlever.models.base import LeverModel
from conceptlever.models.encoding import Encoder
from conceptlever.models.state import State, join, take

FIRST_ROWS = 32
ROWS_AT_ONCE = 256
RANKED_AT_ONCE = 32
# States beyond so many floats are not kept, but computed again when they are needed.
KEPT_FLOATS = 2**27


class Reading(NamedTuple):
    prediction: str
    probability: float


class BackgroundReader:
    """Only the lane's thread writes here. Others read what there is so far. All go by case id.

    Attributes:
        flips: The fewest answers found that change the class; inf where none were.
        unreliable: The concepts that the model reads badly, once the validation rows are read.
    """

    def __init__(self, name: str, lane: Worker, cases: Cases, data: ConceptData | None) -> None:
        self.name, self._lane, self._cases, self._data = name, lane, cases, data
        self.readings: dict[str, Reading] = {}
        self.flips: dict[str, float] = {}
        self.states: dict[str, State] = {}
        self.unreliable: list[str] | None = None
        self.problem: str | None = None
        self._read = self._ranked = self._kept_floats = 0
        self._ranking = self._failed = False
        self._work: Iterator[None] | None = None
        self._encoder: Encoder | None = None

    def start(self) -> None:
        self._lane.submit(self._step)

    def rank(self) -> None:
        """Go on to count the answers that flip each case. It is costly, so it waits to be asked."""
        if not self._ranking:
            self._ranking = True
            self.start()

    def progress(self, ranking: bool) -> Progress | None:
        total = len(self._cases.rows)
        if self._failed:
            return None
        if self._read < total or self.unreliable is None:
            return Progress(task="reading", done=self._read, total=total)
        if ranking and self._ranked < total:
            return Progress(task="ranking", done=self._ranked, total=total)
        return None

    def _step(self, models: Models) -> None:
        """Do one batch and queue up again, so that the surveys of several models take turns."""
        if self.progress(self._ranking) is None:
            return
        self._work = self._work or self._all_work(models[self.name])
        try:
            next(self._work)
        except Exception as error:  # nobody waits for this thread, so nobody else would tell
            logging.getLogger(__name__).exception("Reading the cases failed")
            self.problem, self._failed = f"Reading the cases failed: {error}", True
        self.start()

    def _all_work(self, model: LeverModel) -> Iterator[None]:
        """The first screenful, the validation rows and the rest; then the ranking."""
        rows = self._cases.rows
        first, rest = rows[:FIRST_ROWS], rows[FIRST_ROWS:]
        readings: dict[int, Tensor] = {}
        for batch in [first, *_batches([c for c in rest if c.split == "val"], ROWS_AT_ONCE)]:
            readings |= self._read_batch(model, batch)
            yield
        self.unreliable = self._unreliable(model, readings)
        yield
        for batch in _batches([c for c in rest if c.split != "val"], ROWS_AT_ONCE):
            self._read_batch(model, batch)
            yield
        for batch in _batches(rows, RANKED_AT_ONCE):
            if readable := [case for case in batch if case.id in self.readings]:
                counts = fewest_wrong_answers(model, self._state(model, readable)).count.tolist()
                self.flips.update(zip((case.id for case in readable), counts, strict=True))
            self._ranked += len(batch)
            yield

    def _read_batch(self, model: LeverModel, batch: Sequence[Case]) -> dict[int, Tensor]:
        """Note what the model says. Returns the concepts that it reads in validation rows."""
        try:
            state = self._state(model, batch)
        except LeverError as error:
            # One damaged file must not cost the others their place in the lists.
            if len(batch) > 1:
                return {k: v for case in batch for k, v in self._read_batch(model, [case]).items()}
            self.problem, self._read = str(error), self._read + 1
            return {}
        chances, classes = model.decide(state).double().softmax(1).max(1)
        self._kept_floats += sum(value.numel() for value in state.values())
        for i, (case, k, p) in enumerate(
            zip(batch, classes.tolist(), chances.tolist(), strict=True)
        ):
            self.readings[case.id] = Reading(model.classes[k], p)
            if self._kept_floats <= KEPT_FLOATS:
                self.states[case.id] = take(state, slice(i, i + 1))
        self._read += len(batch)
        concepts = zip(batch, model.read(state).cpu(), strict=True)
        return {case.row: reading for case, reading in concepts if case.split == "val"}

    def _state(self, model: LeverModel, batch: Sequence[Case]) -> State:
        if all(case.id in self.states for case in batch):
            return join([self.states[case.id] for case in batch])
        if len(batch) == 1:  # past the cache, which opens only if the data's first file is sound
            return model.encode(batch[0].input_for(model.schema))
        if self._encoder is None:
            schema = model.schema
            inputs = self._cases.inputs.fitted_to(schema.input_shape, schema.input_columns)
            self._encoder = Encoder(model, inputs)
        return self._encoder.state(torch.tensor([case.row for case in batch]))

    def _unreliable(self, model: LeverModel, readings: dict[int, Tensor]) -> list[str]:
        if self._data is None or not readings or not model.reads_concepts:
            return []
        truth = self._data.fitted_to(model.schema).concepts[list(readings)]
        quality = concept_quality(model.concept_set, torch.stack([*readings.values()]), truth)
        flags = zip(model.concept_set, quality.unreadable.tolist(), strict=True)
        return [concept.name for concept, unreadable in flags if unreadable]


def _batches(cases: Sequence[Case], size: int) -> list[Sequence[Case]]:
    return [cases[start : start + size] for start in range(0, len(cases), size)]
