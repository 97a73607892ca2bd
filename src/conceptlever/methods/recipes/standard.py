"""Recipes for models that are trained from the start: each a loss and a set of trainable parts."""

import torch
import torch.nn.functional as F
from torch import Tensor

from conceptlever.core.concepts import ConceptSet
from conceptlever.fitting.loop import Schedule, epochs_for, fit, fit_model
from conceptlever.fitting.training_set import TrainingSet
from conceptlever.models.base import LeverModel
from conceptlever.models.probed import ProbedModel
from conceptlever.models.state import State

# The weight of the mean concept loss, beside the class loss.
CONCEPT_WEIGHT = 5.0
HEAD_STEPS, HEAD_RATE = 600, 2e-2


def random_corrections(concepts: ConceptSet, truth: Tensor, share: float | None = None) -> Tensor:
    """Reveal each concept with probability `share`; by default each row draws its own."""
    chance = torch.rand(len(truth), 1, device=truth.device) if share is None else share
    return concepts.reveal(truth, truth.new_empty(len(truth), len(concepts)).uniform_() < chance)


def class_loss(
    model: LeverModel, state: State, labels: Tensor, truth: Tensor, corrections: bool
) -> Tensor:
    """With `corrections`, half of the loss is taken after random true concepts are set, so that
    the head learns to read 0 and 1 as an expert means them."""
    loss = F.cross_entropy(model.decide(state), labels)
    if not corrections:
        return loss
    edited = model.edit(state, random_corrections(model.concept_set, truth))
    return (loss + F.cross_entropy(model.decide(edited), labels)) / 2


def fit_jointly(
    model: LeverModel,
    training: TrainingSet,
    schedule: Schedule,
    concept_weight: float,
    corrections: bool,
    balanced: bool = True,
) -> None:
    """The class loss and the mean concept loss together."""
    concepts, rows = model.concept_set, learning_rows(training)
    weights = training.balancing_weights(rows) if balanced else None

    def loss(at: Tensor, epoch: float) -> Tensor:
        state, truth = model.lift(training.features(at)), training.concepts(at)
        misread = concepts.loss(model.concept_logits(state), truth, weights)
        return (
            class_loss(model, state, training.labels[at], truth, corrections)
            + concept_weight * misread
        )

    fit_model(
        model, training, loss, rows, schedule, ("joint", concept_weight, corrections, balanced)
    )


def fit_in_stages(
    model: LeverModel,
    training: TrainingSet,
    schedule: Schedule,
    independent: bool,
    corrections: bool,
) -> None:
    """The concept predictor first, then the head: on its readings, or if `independent` on the true
    concepts wherever they are known."""
    concepts, rows = model.concept_set, learning_rows(training)
    weights = training.balancing_weights(rows)

    def concept_loss(at: Tensor, epoch: float) -> Tensor:
        logits = model.concept_logits(model.lift(training.features(at)))
        return concepts.loss(logits, training.concepts(at), weights)

    fit_model(model, training, concept_loss, training.labelled(rows), schedule, "concepts")
    training.freeze()

    def head_loss(at: Tensor, epoch: float) -> Tensor:
        state, truth = model.lift(training.features(at)), training.concepts(at)
        state = model.edit(state, truth) if independent else state
        return class_loss(model, state, training.labels[at], truth, corrections and not independent)

    by_itself = Schedule(epochs_for(HEAD_STEPS, len(rows)), HEAD_RATE, weight_decay=0.01)
    fit(
        model.get_submodule("head").parameters(),
        head_loss,
        rows,
        by_itself,
        title="Learning the head",
    )


def learning_rows(training: TrainingSet) -> Tensor:
    """The training rows; and the validation rows too if only they have concept labels."""
    return (
        training.train
        if training.has_concepts[training.train].any()
        else torch.cat([training.train, training.val])
    )


def fit_black_box(model: ProbedModel, training: TrainingSet, schedule: Schedule) -> None:
    """The class loss alone. No concept label is seen."""

    def loss(at: Tensor, epoch: float) -> Tensor:
        return F.cross_entropy(model.decide(training.features(at)), training.labels[at])

    trained = model.backbone.tail_parameters() if training.frozen else model.backbone.parameters()
    fit_model(model, training, loss, training.train, schedule, "black box", parameters=trained)
