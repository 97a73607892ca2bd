"""Runs one model's explanations on a worker thread, and keeps what they share."""

from concurrent.futures import Future
from dataclasses import dataclass
from functools import cache, cached_property, partial

from torch import Tensor

from conceptlever.app.cases.background_reader import BackgroundReader
from conceptlever.app.cases.cases import Case, Cases
from conceptlever.app.explanations.concept_maps import concept_map, features_and_map
from conceptlever.app.explanations.contributions import ReadingParts, usual_values, why
from conceptlever.app.explanations.examples import NeighbourIndex, examples_of, reference_cases
from conceptlever.app.explanations.lever_check import check_lever
from conceptlever.app.explanations.texts import read_part
from conceptlever.app.names import concept_named
from conceptlever.app.schemas.base import Answers
from conceptlever.app.schemas.explanations import (
    ConceptMap,
    LeverCheck,
    ReadPart,
    SimilarCases,
    ValueExamples,
    Why,
)
from conceptlever.app.workers import Models, Worker
from conceptlever.data.concept_data import ConceptData
from conceptlever.models.backbones.features import Features
from conceptlever.models.base import LeverModel
from conceptlever.models.state import State

RECENT_CASES = 32


@dataclass
class Encoded:
    """What one pass of the backbone gave for a case, and what has been worked out from it."""

    features: State
    feature_map: Tensor | None
    readings: ReadingParts | None = None


class Explainer:
    """One model's explanations.

    Args:
        reader: The model's reader of the labelled rows. Without labels, that of the listed rows.
        worker: Runs them. Only its thread touches the caches.
        background: Runs the check of the lever, which may take many seconds.
    """

    def __init__(
        self,
        reader: BackgroundReader,
        cases: Cases,
        data: ConceptData | None,
        worker: Worker,
        background: Worker,
    ) -> None:
        self._name, self.reader, self._cases, self._data = reader.name, reader, cases, data
        self._worker, self._background = worker, background
        self._recent: dict[str, Encoded] = {}
        self._usual_values = cache(partial(usual_values, data=data))
        self._index: NeighbourIndex | None = None
        self._lever: Future[LeverCheck] | None = None

    async def why(self, case: Case, answers: Answers) -> Why:
        def job(models: Models) -> Why:
            model = models[self._name]
            usual, encoded = self._usual_values(model), self._encoded(model, case)
            encoded.readings = encoded.readings or ReadingParts.of(model, encoded.features, usual)
            state = model.lift(encoded.features)
            return why(model, state, encoded.readings, answers, labelled=usual is not None)

        return await self._worker.run(job)

    async def similar(self, case: Case) -> SimilarCases:
        def job(models: Models) -> SimilarCases:
            model, reading = models[self._name], self._is_reading()
            if self._index is None:
                features = Features(
                    model.backbone, self.reader.rows[0].inputs.for_model(model.schema)
                )
                self._index = NeighbourIndex(features, self._references, self._is_read)
            return self._index.nearest(self._encoded(model, case).features["z"][0], case, reading)

        return await self._worker.run(job)

    async def where(self, case: Case, concept: str) -> ConceptMap | None:
        def job(models: Models) -> ConceptMap | None:
            model = models[self._name]
            chosen, encoded = concept_named(concept, model.concept_set), self._encoded(model, case)
            return concept_map(model, encoded.features, encoded.feature_map, chosen)

        return await self._worker.run(job)

    async def read_part(self, case: Case) -> ReadPart | None:
        text = case.text or ""
        return await self._worker.run(lambda m: read_part(m[self._name].backbone.tokeniser, text))

    def examples(self, case: Case, concept: str) -> list[ValueExamples]:
        chosen = concept_named(concept, self._cases.form.schema.concepts)
        if self._data is None:
            return [ValueExamples(value=value, cases=[]) for value in chosen.values]
        return examples_of(chosen, self._data, self._references, case)

    def lever(self) -> LeverCheck:
        """The check starts when it is first asked for after the validation cases have been read."""
        if (data := self._data) is None:
            return LeverCheck(status="unmeasured")
        if self._lever is None:
            if self.reader.unreliable is None:
                return LeverCheck(status="pending" if self._is_reading() else "unmeasured")
            rows = [case.row for case in self._references if self._is_read(case)]
            self._lever = self._background.submit(lambda m: check_lever(m[self._name], data, rows))
        return self._lever.result() if self._lever.done() else LeverCheck(status="pending")

    @cached_property
    def _references(self) -> list[Case]:
        return reference_cases(self._cases.labelled)

    def _is_read(self, case: Case) -> bool:
        return case.id in self.reader.predicted

    def _is_reading(self) -> bool:
        return self.reader.progress(ranking=False) is not None

    def _encoded(self, model: LeverModel, case: Case) -> Encoded:
        if (encoded := self._recent.pop(case.id, None)) is None:
            x = case.input_for(model.schema)
            if self._cases.kind == "image":
                encoded = Encoded(*features_and_map(model.backbone, x))
            else:
                encoded = Encoded(model.backbone(x), None)
        self._recent[case.id] = encoded
        if len(self._recent) > RECENT_CASES:
            del self._recent[next(iter(self._recent))]
        return encoded
