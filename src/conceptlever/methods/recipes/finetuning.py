"""The fine-tuning methods of Laguna et al. (2024) for a trained black box, as published.

Each learns from the rows that have concept labels. Activations are in raw units, as in the paper.
"""

from dataclasses import dataclass, replace

import torch
import torch.nn.functional as F
from torch import Tensor

from conceptlever.core.errors import LeverError, argument
from conceptlever.data.concept_data import ConceptData
from conceptlever.fitting.loop import Loss, fit_model
from conceptlever.fitting.schedule import Schedule
from conceptlever.fitting.training_set import TrainingBatch, TrainingSet
from conceptlever.methods.losses import random_corrections
from conceptlever.methods.method import Method
from conceptlever.models.base import LeverModel
from conceptlever.models.kinds.appended import AppendedModel
from conceptlever.models.kinds.bottleneck import BottleneckModel
from conceptlever.models.kinds.probed import ProbedModel
from conceptlever.models.state import take
from conceptlever.runtime.devices import reference_tensor

PUBLISHED = Schedule(epochs=100, learning_rate=1e-4, batch_size=64, optimiser="adam", cosine=False)
# The paper's weight λ of the concept loss. With d units and K concepts, it averages the two terms
# of an edit's objective where we sum them, so our edit strength is 2dλ/K.
LAMBDA = 0.8


class _OfBlackBox(Method):
    """A method that trains the probed network itself."""

    used_by = ("tune",)

    def check(self, model: LeverModel, data: ConceptData) -> None:
        if not model.edits_activation:
            raise LeverError(
                f"{self.name!r} fine-tunes a probed black box, and this is a {model.kind} model."
            )


@dataclass(frozen=True, kw_only=True)
class FinetuneForIntervenability(_OfBlackBox):
    """Minimises (1 − β) CE(unedited) + β CE(after intervening on a random half of the concepts).

    Unless `train_backbone` is set, only the layers after the probe learn.
    """

    name = "finetune-i"

    beta: float = 1.0
    train_backbone: bool = False

    def check(self, model: LeverModel, data: ConceptData) -> None:
        super().check(model, data)
        if not 0 <= self.beta <= 1:
            raise LeverError(f"{argument('beta', self.beta)} must be from 0 to 1.")
        if not (self.train_backbone or model.backbone.tail_parameters()):
            raise LeverError("The network has no weights after the probed layer to fine-tune.")

    def fit(self, model: LeverModel, training: TrainingSet, schedule: Schedule) -> LeverModel:
        rows, concepts, beta = training.with_concept_labels(), model.concept_set, self.beta
        place = torch.zeros(len(training.rows), dtype=torch.long)
        place = place.index_put((rows,), torch.arange(len(rows))).to(training.labels.device)
        edited_all = {}

        def edit_all() -> None:
            # While backbone and probe are fixed, one large solve replaces an epoch's small ones.
            edits = random_corrections(concepts, training.concepts(rows), 0.5)
            with torch.no_grad():
                edited_all["z"] = model.edit(model.lift(training.features(rows)), edits)["z"]

        def loss(batch: TrainingBatch) -> Tensor:
            state = model.lift(batch.features)
            if training.frozen:
                edited = state | take(edited_all, place[batch.at])
            else:
                edited = model.edit(state, random_corrections(concepts, batch.concepts, 0.5))
            total = beta * F.cross_entropy(model.decide(edited), batch.labels)
            if beta == 1:
                return total
            return total + (1 - beta) * F.cross_entropy(model.decide(state), batch.labels)

        backbone = model.backbone
        fit_model(
            model,
            training,
            loss,
            schedule,
            self,
            rows=rows,
            parameters=backbone.tail_parameters() if training.frozen else backbone.parameters(),
            before_epoch=edit_all if training.frozen else None,
        )
        return model


class FinetuneMultitask(_OfBlackBox):
    """The network and its probe learn class and concepts together. Then a new probe is fitted."""

    name = "finetune-mt"
    train_backbone = True

    def fit(self, model: LeverModel, training: TrainingSet, schedule: Schedule) -> LeverModel:
        def loss(batch: TrainingBatch) -> Tensor:
            state = model.lift(batch.features)
            on_concepts = model.concept_set.loss(model.concept_logits(state), batch.concepts)
            return F.cross_entropy(model.decide(state), batch.labels) + on_concepts

        fit_model(model, training, loss, schedule, self.name, rows=training.with_concept_labels())
        training.freeze()
        return probed_as_published(training, schedule)


class FinetuneAppended(Method):
    """A new head on the activation, with a random half of the concepts appended to it."""

    name = "finetune-a"
    used_by = ("tune",)

    def fit(self, model: LeverModel, training: TrainingSet, schedule: Schedule) -> LeverModel:
        new = AppendedModel(training.data.schema, training.backbone).to(reference_tensor(model))

        def loss(batch: TrainingBatch) -> Tensor:
            edits = random_corrections(new.concept_set, batch.concepts, 0.5)
            state = new.edit(new.lift(batch.features), edits)
            return F.cross_entropy(new.decide(state), batch.labels)

        _fit_part(new, "head", training, loss, schedule)
        return new


class PostHocBottleneck(Method):
    """A post hoc CBM (Yuksekgonul et al., 2023): a probe, and a new head on its probabilities."""

    name = "posthoc-cbm"
    used_by = ("tune",)
    residual = False

    def fit(self, model: LeverModel, training: TrainingSet, schedule: Schedule) -> LeverModel:
        new = BottleneckModel(
            training.data.schema, training.backbone, "mlp", residual=self.residual
        )
        new.to(reference_tensor(model)).requires_grad_(False)
        _fit_probe(new, training, schedule)

        def loss(batch: TrainingBatch) -> Tensor:
            return F.cross_entropy(new.decide(new.lift(batch.features)), batch.labels)

        _fit_part(new, "head", training, loss, schedule)
        if self.residual:
            _fit_part(new, "residual", training, loss, schedule)
        return new


class PostHocResidualBottleneck(PostHocBottleneck):
    """A post hoc CBM, and then a linear path from the activation to the logits."""

    name = "posthoc-cbm-residual"
    residual = True


def probed_as_published(training: TrainingSet, schedule: Schedule) -> ProbedModel:
    """The paper's plain black box: the training set's backbone with a new probe."""
    strength = 2 * training.backbone.width * LAMBDA / training.data.concept_set.width
    model = ProbedModel(training.data.schema, training.backbone, strength)
    _fit_probe(model.to(reference_tensor(training.backbone)), training, schedule)
    return model


def _fit_probe(
    model: ProbedModel | BottleneckModel, training: TrainingSet, schedule: Schedule
) -> None:
    def loss(batch: TrainingBatch) -> Tensor:
        return model.concept_set.loss(model.probe(batch.features["z"]), batch.concepts)

    by_sgd = replace(schedule, learning_rate=0.01, optimiser="sgd")
    _fit_part(model, "probe", training, loss, by_sgd)


def _fit_part(
    model: LeverModel, part: str, training: TrainingSet, loss: Loss, schedule: Schedule
) -> None:
    trained, rows = model.get_submodule(part).parameters(), training.with_concept_labels()
    fit_model(
        model, training, loss, schedule, "published", stage=part, rows=rows, parameters=trained
    )
