"""The models of Laguna et al. (2024), with the paper's networks and schedules."""

from dataclasses import dataclass, field, replace
from functools import cached_property

import torch
from torch import Tensor

from conceptlever.data.concept_data import ConceptData
from conceptlever.data.datasets.synthetic import synthetic_data
from conceptlever.fitting.schedule import Schedule, epochs_for
from conceptlever.fitting.training_set import TrainingBatch, TrainingSet
from conceptlever.methods.losses import class_loss
from conceptlever.methods.method import Method
from conceptlever.methods.recipes.finetuning import PUBLISHED, probed_as_published
from conceptlever.methods.recipes.standard import BlackBox
from conceptlever.methods.tune import tune
from conceptlever.models.backbones.named import new_backbone
from conceptlever.models.base import LeverModel
from conceptlever.models.kinds.bottleneck import BottleneckModel
from conceptlever.models.kinds.probed import ProbedModel
from conceptlever.runtime.devices import work_device
from conceptlever.runtime.isolation import isolated

RECIPES = {
    "post hoc CBM": "posthoc-cbm",
    "fine-tuned A": "finetune-a",
    "fine-tuned MT": "finetune-mt",
    "fine-tuned I": "finetune-i",
}


@dataclass(frozen=True)
class _PublishedBottleneck(Method):
    """The paper's joint loss: no interventions in training, and the concepts' losses summed."""

    def loss(self, model: LeverModel, batch: TrainingBatch) -> Tensor:
        state, concepts = model.lift(batch.features), model.concept_set
        on_concepts = len(concepts) * concepts.loss(model.concept_logits(state), batch.concepts)
        return class_loss(model, state, batch, corrections=False) + on_concepts


@dataclass
class PublishedModels:
    """One seed's models. Nothing is made until it is needed.

    Attributes:
        source: Data, or a generator's name.
        size: The generator's arguments.
        fewest_steps: A fit to few rows gets more epochs than the schedule's, to take so many steps.
    """

    source: ConceptData | str
    seed: int
    size: dict[str, int] = field(default_factory=dict)
    schedule: Schedule = PUBLISHED
    fewest_steps: int = 0

    @cached_property
    def data(self) -> ConceptData:
        if isinstance(self.source, str):
            return synthetic_data(self.source, self.seed, **self.size)
        return self.source

    @cached_property
    def few_labels(self) -> ConceptData:
        """As in the paper, only the bottleneck model gets the training rows' concepts."""
        concepts = self.data.concepts.index_fill(0, self.data.rows("train"), torch.nan)
        return replace(self.data, concepts=concepts)

    @cached_property
    def black_box(self) -> ProbedModel:
        with isolated(self.seed):
            training = TrainingSet(
                self.few_labels, new_backbone(self.data, "mlp", "mlp"), frozen=False
            )
            model = ProbedModel(self.data.schema, training.backbone).to(work_device())
            BlackBox().fit(model, training, self._schedule_on("train"))
            training.freeze()
            return probed_as_published(training, self._schedule_on("val"))

    def bottleneck(self) -> LeverModel:
        with isolated(self.seed):
            training = TrainingSet(self.data, new_backbone(self.data, "mlp"), frozen=False)
            model = BottleneckModel(self.data.schema, training.backbone, "mlp").to(work_device())
            schedule = self.schedule.lasting(self._schedule_on("train").epochs * 3 // 2)
            return _PublishedBottleneck().fit(model, training, schedule)

    def make(self, name: str) -> LeverModel:
        if name in RECIPES:
            epochs = self._schedule_on("val").epochs
            return tune(
                self.black_box, self.few_labels, RECIPES[name], epochs=epochs, seed=self.seed
            )
        if name.startswith("tune"):
            labels = self.data if name == "tune, all labels" else self.few_labels
            return tune(self.black_box, labels, seed=self.seed)
        return self.bottleneck() if name == "CBM" else self.black_box

    def _schedule_on(self, split: str) -> Schedule:
        rows, usual = len(self.data.rows(split)), self.schedule
        return usual.lasting(epochs_for(self.fewest_steps, rows, usual.batch_size, usual.epochs))
