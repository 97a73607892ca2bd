"""The methods that train a model from the start: concept bottlenecks, CEM and a black box."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import ClassVar, cast

import torch.nn.functional as F
from torch import Tensor

from conceptlever.core.errors import LeverError, argument
from conceptlever.core.schema import Schema
from conceptlever.fitting.loop import fit_model
from conceptlever.fitting.schedule import Schedule, epochs_for
from conceptlever.fitting.training_set import TrainingBatch, TrainingSet
from conceptlever.methods.losses import class_loss, concept_loss
from conceptlever.methods.method import Method, training_features
from conceptlever.models.backbones.backbone import Backbone
from conceptlever.models.base import LeverModel
from conceptlever.models.kinds.bottleneck import BottleneckModel
from conceptlever.models.kinds.embedding import EmbeddingModel
from conceptlever.models.kinds.probed import ProbedModel
from conceptlever.models.layers import Standardise

HEAD_STEPS, HEAD_LEARNING_RATE = 600, 2e-2


@dataclass(frozen=True, kw_only=True)
class _Joint(Method):
    """Learns class and concepts together, by the default loss."""

    used_by = ("train",)

    concept_weight: float = Method.concept_weight
    corrections: bool = True

    def __post_init__(self) -> None:
        if not 0 <= (weight := self.concept_weight) < math.inf:
            raise LeverError(f"{argument('concept_weight', weight)} must be finite and at least 0.")


@dataclass(frozen=True, kw_only=True)
class JointBottleneck(_Joint):
    """The joint concept bottleneck model of Koh et al. (2020)."""

    name = "cbm-joint"

    head: str = "linear"
    hard: bool = False

    def build(self, schema: Schema, backbone: Backbone) -> LeverModel:
        return BottleneckModel(schema, backbone, self.head, hard=self.hard)


@dataclass(frozen=True, kw_only=True)
class SequentialBottleneck(Method):
    """The concept predictor first, and then the head on its predictions."""

    name = "cbm-sequential"
    used_by = ("train",)
    head_sees_truth: ClassVar[bool] = False

    head: str = "linear"
    hard: bool = False
    corrections: bool = True

    def build(self, schema: Schema, backbone: Backbone) -> LeverModel:
        return BottleneckModel(schema, backbone, self.head, hard=self.hard)

    def fit(self, model: LeverModel, training: TrainingSet, schedule: Schedule) -> LeverModel:
        def head_loss(batch: TrainingBatch) -> Tensor:
            state = model.lift(batch.features)
            if self.head_sees_truth:
                return class_loss(model, model.edit(state, batch.concepts), batch, False)
            return class_loss(model, state, batch, self.corrections)

        rows = training.fit_positions
        fit_model(
            model,
            training,
            lambda batch: concept_loss(model, model.lift(batch.features), batch),
            schedule,
            self,
            stage="concept predictor",
            rows=training.with_concept_labels(rows),
            validation_rows=training.with_concept_labels(training.val),
        )
        training.freeze()
        epochs, head = epochs_for(HEAD_STEPS, len(rows)), model.get_submodule("head").parameters()
        schedule = Schedule(epochs, HEAD_LEARNING_RATE, weight_decay=0.01, monitor=schedule.monitor)
        fit_model(model, training, head_loss, schedule, self, stage="head", parameters=head)
        return model


class IndependentBottleneck(SequentialBottleneck):
    """The head learns from the true concepts, wherever they are known."""

    name = "cbm-independent"
    head_sees_truth = True


@dataclass(frozen=True, kw_only=True)
class ConceptEmbedding(_Joint):
    """The concept embedding model (CEM) of Espinosa Zarlenga et al. (2022)."""

    name = "cem"

    head: str = "linear"

    def build(self, schema: Schema, backbone: Backbone) -> LeverModel:
        return EmbeddingModel(schema, backbone, self.head)


@dataclass(frozen=True, kw_only=True)
class BlackBox(Method):
    """A plain classifier, which sees no concept label. Its probe is fitted afterwards."""

    name = "blackbox"
    used_by = ("train",)

    head: str = "linear"

    @property
    def network_head(self) -> str:
        return self.head

    def build(self, schema: Schema, backbone: Backbone) -> LeverModel:
        return ProbedModel(schema, backbone)

    def initialise(self, model: LeverModel, training: TrainingSet) -> None:
        if training.frozen:
            first_layer = cast(Standardise, model.backbone.network.get_submodule("head.0"))
            first_layer.fit(training_features(training))

    def fit(self, model: LeverModel, training: TrainingSet, schedule: Schedule) -> LeverModel:
        def loss(batch: TrainingBatch) -> Tensor:
            return F.cross_entropy(model.decide(batch.features), batch.labels)

        fixed = training.fixed_parameters()
        network = [p for p in model.backbone.parameters() if p not in fixed]
        fit_model(model, training, loss, schedule, self, rows=training.train, parameters=network)
        return model


@dataclass(frozen=True, kw_only=True)
class _UsersOwn(_Joint):
    """Joint training with a user's model class, a user's loss, or both."""

    name = "your own model class"

    own_build: Callable[[Schema, Backbone], LeverModel]
    own_loss: Callable[[LeverModel, TrainingBatch], Tensor] | None = None

    def build(self, schema: Schema, backbone: Backbone) -> LeverModel:
        return self.own_build(schema, backbone)

    def loss(self, model: LeverModel, batch: TrainingBatch) -> Tensor:
        return (self.own_loss or super().loss)(model, batch)


def for_model_class(build: Callable[[Schema, Backbone], LeverModel]) -> Method:
    return _UsersOwn(own_build=build)


def with_loss(method: Method, loss: Callable[[LeverModel, TrainingBatch], Tensor]) -> Method:
    if not callable(loss):
        raise LeverError(
            f"{argument('loss')} takes a function of a model and a batch. A Method goes in place "
            "of the model class, which its `build` then makes."
        )
    if type(method).fit is not Method.fit and not isinstance(method, JointBottleneck):
        raise LeverError(
            f"The method {method.name!r} is defined by its own losses, so it takes no "
            f"{argument('loss')}. Use 'cbm', 'cem' or a model class."
        )
    return _UsersOwn(own_build=method.build, own_loss=loss)
