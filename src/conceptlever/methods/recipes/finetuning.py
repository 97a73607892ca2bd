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
from conceptlever.fitting.training_set import Feed
from conceptlever.methods.recipes.standard import random_corrections
from conceptlever.models.appended import AppendedModel
from conceptlever.models.backbones.backbone import Backbone
from conceptlever.models.base import LeverModel
from conceptlever.models.bottleneck import BottleneckModel
from conceptlever.models.probed import ProbedModel
from conceptlever.models.state import take
from conceptlever.runtime.devices import sample_weight

PUBLISHED = Schedule(epochs=100, rate=1e-4, batch_size=64, optimiser="adam", cosine=False)
# The paper's weight λ of the concept loss. Its scaling of both terms makes our strength 2dλ/K.
LAMBDA = 0.8


def probed_as_published(feed: Feed, schedule: Schedule) -> ProbedModel:
    """The paper's plain black box: the feed's backbone with a fresh probe."""
    strength = 2 * feed.backbone.width * LAMBDA / feed.data.concept_set.width
    model = ProbedModel(feed.data.schema, feed.backbone, strength).to(sample_weight(feed.backbone))
    _fit_probe(model, feed, schedule)
    return model


def _fit_probe(model: ProbedModel | BottleneckModel, feed: Feed, schedule: Schedule) -> None:
    def loss(at: Tensor, epoch: float) -> Tensor:
        return feed.data.concept_set.loss(model.probe(feed.features(at)["z"]), feed.concepts(at))

    by_sgd = replace(schedule, rate=0.01, optimiser="sgd")
    _fit_part(model, "probe", feed, loss, by_sgd)


def _fit_part(model: LeverModel, part: str, feed: Feed, loss: Loss, schedule: Schedule) -> None:
    trained, title = model.get_submodule(part).parameters(), f"Fitting the {part}"
    fit_model(model, feed, loss, feed.labelled(), schedule, part, parameters=trained, title=title)


def finetune_i(model: LeverModel, feed: Feed, schedule: Schedule, beta: float) -> LeverModel:
    """(1 − β) times the loss unedited, plus β times the loss with a random half set.

    With a frozen feed only the network's tail learns. Else its front learns too, through the edit.
    """
    if not 0 <= beta <= 1:
        raise LeverError(f"beta must be from 0 to 1, not {beta}.")
    rows, concepts = feed.labelled(), model.concept_set
    place = torch.zeros(len(feed.rows), dtype=torch.long).index_put(
        (rows,), torch.arange(len(rows))
    )
    place, moved = place.to(feed.labels.device), {}

    def edit_all(epoch: int = 0) -> None:
        # Where front and probe stand still, one large solve an epoch replaces many small ones.
        edits = random_corrections(concepts, feed.concepts(rows), 0.5)
        with torch.no_grad():
            moved["z"] = model.edit(model.lift(feed.features(rows)), edits)["z"]

    def loss(at: Tensor, epoch: float) -> Tensor:
        state, labels = model.lift(feed.features(at)), feed.labels[at]
        if feed.frozen:
            edited = state | take(moved, place[at])
        else:
            edited = model.edit(state, random_corrections(concepts, feed.concepts(at), 0.5))
        total = beta * F.cross_entropy(model.decide(edited), labels)
        return (
            total + (1 - beta) * F.cross_entropy(model.decide(state), labels) if beta < 1 else total
        )

    if feed.frozen:
        edit_all()
    trained = _tail(model.backbone) if feed.frozen else model.backbone.parameters()
    renew = edit_all if feed.frozen else None
    fit_model(model, feed, loss, rows, schedule, ("I", beta), parameters=trained, after_epoch=renew)
    return model


def _tail(backbone: Backbone) -> list[nn.Parameter]:
    if not (parameters := backbone.tail_parameters()):
        raise LeverError("The network has no weights after the probed layer, so none to fine-tune.")
    return parameters


def finetune_mt(model: LeverModel, feed: Feed, schedule: Schedule) -> LeverModel:
    """Network and probe learn class and concepts together. Then comes a fresh probe."""

    def loss(at: Tensor, epoch: float) -> Tensor:
        state = model.lift(feed.features(at))
        concepts = model.concept_set.loss(model.concept_logits(state), feed.concepts(at))
        return F.cross_entropy(model.decide(state), feed.labels[at]) + concepts

    fit_model(model, feed, loss, feed.labelled(), schedule, "MT")
    feed.freeze()
    return probed_as_published(feed, schedule)


def finetune_a(feed: Feed, schedule: Schedule) -> LeverModel:
    """A new head on the activation and a random half of the concepts."""
    model = AppendedModel(feed.data.schema, feed.backbone).to(sample_weight(feed.backbone))

    def loss(at: Tensor, epoch: float) -> Tensor:
        edits = random_corrections(model.concept_set, feed.concepts(at), 0.5)
        state = model.edit(model.lift(feed.features(at)), edits)
        return F.cross_entropy(model.decide(state), feed.labels[at])

    _fit_part(model, "head", feed, loss, schedule)
    return model


def post_hoc_cbm(feed: Feed, schedule: Schedule, residual: bool) -> LeverModel:
    """A probe, a new head on its probabilities, and then perhaps a residual from the activation."""
    model = BottleneckModel(feed.data.schema, feed.backbone, "mlp", residual=residual)
    model.to(sample_weight(feed.backbone)).requires_grad_(False)
    _fit_probe(model, feed, schedule)

    def loss(at: Tensor, epoch: float) -> Tensor:
        return F.cross_entropy(model.decide(model.lift(feed.features(at))), feed.labels[at])

    _fit_part(model, "head", feed, loss, schedule)
    if residual:
        _fit_part(model, "residual", feed, loss, schedule)
    return model
