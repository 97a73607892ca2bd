"""The recipes of Laguna et al. (2024) for a trained black box, as published.

Each learns from the rows that have concept labels, changes nothing but its own copy of the model,
and takes its schedule from the caller. Activations are in raw units, as in the paper.
"""

from dataclasses import replace

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from conceptlever.core.errors import LeverError
from conceptlever.fitting.loop import Loss, Schedule, fit_model
from conceptlever.fitting.training_set import TrainingSet
from conceptlever.methods.recipes.standard import random_corrections
from conceptlever.models.appended import AppendedModel
from conceptlever.models.backbones.backbone import Backbone
from conceptlever.models.base import LeverModel
from conceptlever.models.bottleneck import BottleneckModel
from conceptlever.models.probed import ProbedModel
from conceptlever.models.state import take
from conceptlever.runtime.devices import reference_tensor

PUBLISHED = Schedule(epochs=100, rate=1e-4, batch_size=64, optimiser="adam", cosine=False)
# The paper's weight λ of the concept loss. Its scaling of both terms makes our strength 2dλ/K.
LAMBDA = 0.8


def probed_as_published(training: TrainingSet, schedule: Schedule) -> ProbedModel:
    """The paper's plain black box: the training set's backbone with a fresh probe."""
    strength = 2 * training.backbone.width * LAMBDA / training.data.concept_set.width
    model = ProbedModel(training.data.schema, training.backbone, strength).to(
        reference_tensor(training.backbone)
    )
    _fit_probe(model, training, schedule)
    return model


def _fit_probe(
    model: ProbedModel | BottleneckModel, training: TrainingSet, schedule: Schedule
) -> None:
    def loss(at: Tensor, epoch: float) -> Tensor:
        return training.data.concept_set.loss(
            model.probe(training.features(at)["z"]), training.concepts(at)
        )

    by_sgd = replace(schedule, rate=0.01, optimiser="sgd")
    _fit_part(model, "probe", training, loss, by_sgd)


def _fit_part(
    model: LeverModel, part: str, training: TrainingSet, loss: Loss, schedule: Schedule
) -> None:
    trained, title = model.get_submodule(part).parameters(), f"Fitting the {part}"
    fit_model(
        model, training, loss, training.labelled(), schedule, part, parameters=trained, title=title
    )


def finetune_i(
    model: LeverModel, training: TrainingSet, schedule: Schedule, beta: float
) -> LeverModel:
    """(1 − β) times the loss unedited, plus β times the loss with a random half set.

    With a frozen backbone only the layers after the probe learn. Otherwise all do.
    """
    if not 0 <= beta <= 1:
        raise LeverError(f"beta must be from 0 to 1, not {beta}.")
    rows, concepts = training.labelled(), model.concept_set
    place = torch.zeros(len(training.rows), dtype=torch.long).index_put(
        (rows,), torch.arange(len(rows))
    )
    place, moved = place.to(training.labels.device), {}

    def edit_all(epoch: int = 0) -> None:
        # Where front and probe stand still, one large solve an epoch replaces many small ones.
        edits = random_corrections(concepts, training.concepts(rows), 0.5)
        with torch.no_grad():
            moved["z"] = model.edit(model.lift(training.features(rows)), edits)["z"]

    def loss(at: Tensor, epoch: float) -> Tensor:
        state, labels = model.lift(training.features(at)), training.labels[at]
        if training.frozen:
            edited = state | take(moved, place[at])
        else:
            edited = model.edit(state, random_corrections(concepts, training.concepts(at), 0.5))
        total = beta * F.cross_entropy(model.decide(edited), labels)
        return (
            total + (1 - beta) * F.cross_entropy(model.decide(state), labels) if beta < 1 else total
        )

    if training.frozen:
        edit_all()
    trained = _tail(model.backbone) if training.frozen else model.backbone.parameters()
    renew = edit_all if training.frozen else None
    fit_model(
        model, training, loss, rows, schedule, ("I", beta), parameters=trained, after_epoch=renew
    )
    return model


def _tail(backbone: Backbone) -> list[nn.Parameter]:
    if not (parameters := backbone.tail_parameters()):
        raise LeverError("The network has no weights after the probed layer, so none to fine-tune.")
    return parameters


def finetune_mt(model: LeverModel, training: TrainingSet, schedule: Schedule) -> LeverModel:
    """Network and probe learn class and concepts together. Then comes a fresh probe."""

    def loss(at: Tensor, epoch: float) -> Tensor:
        state = model.lift(training.features(at))
        concepts = model.concept_set.loss(model.concept_logits(state), training.concepts(at))
        return F.cross_entropy(model.decide(state), training.labels[at]) + concepts

    fit_model(model, training, loss, training.labelled(), schedule, "MT")
    training.freeze()
    return probed_as_published(training, schedule)


def finetune_a(training: TrainingSet, schedule: Schedule) -> LeverModel:
    """A new head on the activation and a random half of the concepts."""
    model = AppendedModel(training.data.schema, training.backbone).to(
        reference_tensor(training.backbone)
    )

    def loss(at: Tensor, epoch: float) -> Tensor:
        edits = random_corrections(model.concept_set, training.concepts(at), 0.5)
        state = model.edit(model.lift(training.features(at)), edits)
        return F.cross_entropy(model.decide(state), training.labels[at])

    _fit_part(model, "head", training, loss, schedule)
    return model


def post_hoc_cbm(training: TrainingSet, schedule: Schedule, residual: bool) -> LeverModel:
    """A probe, a new head on its probabilities, and then perhaps a residual from the activation."""
    model = BottleneckModel(training.data.schema, training.backbone, "mlp", residual=residual)
    model.to(reference_tensor(training.backbone)).requires_grad_(False)
    _fit_probe(model, training, schedule)

    def loss(at: Tensor, epoch: float) -> Tensor:
        return F.cross_entropy(model.decide(model.lift(training.features(at))), training.labels[at])

    _fit_part(model, "head", training, loss, schedule)
    if residual:
        _fit_part(model, "residual", training, loss, schedule)
    return model
