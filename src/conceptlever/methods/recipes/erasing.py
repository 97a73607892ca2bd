"""The fits behind `erase`: the eraser, the layers after it, and the training without a mark."""

import copy
import logging
import math
from collections.abc import Sequence
from dataclasses import replace

import torch
from torch import Tensor

from conceptlever.core.concepts import Concept
from conceptlever.core.errors import LeverError
from conceptlever.fitting.augmentation import random_shift
from conceptlever.fitting.erasure import disagreeing_rows, fit_eraser, group_weights, value_indices
from conceptlever.fitting.loop import fit_model, minimise
from conceptlever.fitting.marks import Mark
from conceptlever.fitting.schedule import Schedule
from conceptlever.fitting.training_set import TrainingBatch, TrainingSet
from conceptlever.methods.further_training import SCHEDULE, further_loss, train_further
from conceptlever.metrics.classes import brier
from conceptlever.models.kinds.erased import ErasedModel, Eraser
from conceptlever.models.state import State
from conceptlever.runtime.blocks import rows_per_pass
from conceptlever.runtime.isolation import isolated

FEWEST_DISAGREEING = 10
# The learning rates of the layers after the eraser. They are tried in turn, for as long as the
# validation rows gain.
RATES = (3e-4, 3e-3, 3e-2)
# The erased concepts' probe is fitted to so many drawn rows, with this L2 penalty.
PROBE_ROWS, PROBE_PENALTY = 4000, 1e-3
# Training without a mark, for a small and for a large network: steps, learning rate, batch size.
UNMARKING = {False: (400, 3e-3, 64), True: (300, 2e-4, 32)}
UNMARKING_EPOCHS = 10


def erased_concepts(model: ErasedModel) -> list[Concept]:
    return [model.concept_set.by_name[name] for name in model.erased]


def check_erasable(concepts: Sequence[Concept], training: TrainingSet) -> None:
    """Refuse a concept that the training rows cannot tell apart from the class."""
    at = training.fit_positions
    truth, labels = training.concepts(at), training.labels[at]
    for concept in concepts:
        values = value_indices(concept, truth)
        if (count := disagreeing_rows(values, labels)) < FEWEST_DISAGREEING:
            raise LeverError(
                f"{concept.name!r} cannot be told apart from the class, so it cannot be erased. "
                f"It is labelled in {int((values >= 0).sum())} training rows, and in {count} of "
                f"them it has another value than is usual in their class. Erasing needs "
                f"{FEWEST_DISAGREEING} such rows. Label or collect more."
            )


def fit_erased_model(model: ErasedModel, training: TrainingSet) -> TrainingSet:
    """Fit the eraser and all that follows it, in place. Returns the rows as the base sees them."""
    training, concepts = training.sample(), erased_concepts(model)
    try:
        check_erasable(concepts, training)
    except LeverError as error:
        # `erase` refuses such rows at the start. This is a refit after training, which is kept.
        message = "The model was trained further, and may rely on an erased concept again. %s"
        logging.getLogger(__name__).warning(message, error)
        return _ErasedRows(training, model.eraser)
    at = training.fit_positions
    z, truth, labels = _z(training, at), training.concepts(at), training.labels[at]
    fit_eraser(model.eraser, concepts, z, truth, labels)
    model.constants.copy_(truth.nanmean(0).nan_to_num())
    weights = z.new_zeros(len(training.rows))
    weights[at] = group_weights(concepts, truth, labels).to(z)
    with torch.enable_grad():
        _train_at_best_rate(model, training, weights)
    _fit_probe(model, training)
    return _ErasedRows(training, model.eraser)


@torch.no_grad()
def group_loss(model: ErasedModel, training: TrainingSet) -> float:
    """The Brier score on validation rows, with groups of class and value weighted equally."""
    at = training.val if len(training.val) else training.train
    logits = torch.cat(
        [model.decide(model.lift(training.features(part))) for part in training.blocks(at)]
    )
    labels = training.labels[at]
    weights = group_weights(erased_concepts(model), training.concepts(at), labels)
    return float((brier(logits.softmax(1), labels) * weights).sum())


def train_without_marks(model: ErasedModel, training: TrainingSet, marks: Sequence[Mark]) -> None:
    """Train the whole network in place, on rows whose marks are dealt out at random.

    The concept loss gets the dealt values, so the features go on showing the marks to the probe.
    Classes are drawn equally often. Images are shifted a little, or a network that has memorised
    them would have nothing left to learn.
    """
    if not len(at := _labelled(training, training.fit_positions, marks)):
        return
    are_images, labels = training.data.inputs.are_images, training.labels[at].cpu()

    def loss(batch: TrainingBatch) -> Tensor:
        x, batch.concepts = _dealt(training, batch.at, marks)
        batch.features = training.features_of(random_shift(x) if are_images else x)
        return further_loss(model, batch)

    _fit_probe(model, TrainingSet(training.data, model.backbone, frozen=True).sample())
    steps, rate, batch_size = UNMARKING[model.backbone.is_large]
    schedule = Schedule(UNMARKING_EPOCHS, rate, batch_size, 0.05, warmup=UNMARKING_EPOCHS / 10)
    drawn = at.new_zeros(steps * batch_size // schedule.epochs)

    def draw() -> None:
        drawn.copy_(at[torch.multinomial(1 / labels.bincount()[labels], len(drawn), True)])

    fit_model(
        model, training, loss, schedule, "unmarked", stage="network", rows=drawn, before_epoch=draw
    )


def dealt_loss(model: ErasedModel, training: TrainingSet, marks: Sequence[Mark]) -> float:
    """The Brier score on validation rows whose marks are dealt out at random, alike for any model.

    They show a shortcut better than the few rows in which concept and class disagree by themselves.
    """
    if not len(at := _labelled(training, training.val, marks)):
        return 0.0
    parts = at.split(rows_per_pass(training.data.inputs.shape, training.labels.device))
    with isolated(), torch.no_grad():
        logits = torch.cat([model(_dealt(training, part, marks)[0]) for part in parts])
    return float(brier(logits.softmax(1), training.labels[at]).mean())


def _labelled(training: TrainingSet, at: Tensor, marks: Sequence[Mark]) -> Tensor:
    """Those of these positions of which it is known what marks they bear."""
    known = [value_indices(mark.concept, training.concepts(at)) >= 0 for mark in marks]
    return at[torch.stack(known).all(0).cpu()]


def _dealt(training: TrainingSet, at: Tensor, marks: Sequence[Mark]) -> tuple[Tensor, Tensor]:
    x, truth = training.inputs(at), training.concepts(at)
    for mark in marks:
        x, truth = mark.dealt_at_random(x, truth)
    return x.clamp(*training.data.inputs.bounds), truth


def _train_at_best_rate(model: ErasedModel, training: TrainingSet, weights: Tensor) -> None:
    fixed = training.fixed_parameters()
    trained = [parameter for parameter in model.parameters() if parameter not in fixed]

    def copied() -> list[Tensor]:
        return [parameter.detach().clone() for parameter in trained]

    @torch.no_grad()
    def restore(values: list[Tensor]) -> None:
        for parameter, value in zip(trained, values, strict=True):
            parameter.copy_(value)

    # A checkpoint's name leaves out the row weights, so a fit could resume from the wrong one.
    training = copy.copy(training)
    training.resumable = False
    start = best = copied()
    least = math.inf
    for rate in RATES:
        restore(start)
        train_further(model, training, weights, schedule=replace(SCHEDULE, learning_rate=rate))
        if not (loss := group_loss(model, training)) < least:
            break
        best, least = copied(), loss
    restore(best)


def _fit_probe(model: ErasedModel, training: TrainingSet) -> None:
    """The probe that reads the erased concepts. Unless groups count alike, it reads the class."""
    at, concepts, probe = training.fit_positions, model.concept_set, model.probe
    z, truth = _z(training, at), training.concepts(at)
    weights = group_weights(erased_concepts(model), truth, training.labels[at])
    drawn = torch.multinomial(weights, PROBE_ROWS, replacement=True)
    probe.standardise.fit(z)
    u = probe.standardise(z[drawn])
    own = truth[drawn].where(model.without_erased(truth[drawn].nan_to_num()).isnan(), torch.nan)
    weight = probe.net.get_parameter("weight")
    with torch.no_grad():
        weight.zero_()

    def loss() -> Tensor:
        fit = len(model.erased) * concepts.loss(probe.net(u), own)
        return fit + PROBE_PENALTY * weight.square().sum()

    minimise(probe.net.parameters(), loss, steps=50)


def _z(training: TrainingSet, at: Tensor) -> Tensor:
    return torch.cat([training.features(part)["z"] for part in training.blocks(at)])


class _ErasedRows(TrainingSet):
    """The same rows, with their features after the eraser. `training` must be its own `sample`."""

    def __init__(self, training: TrainingSet, eraser: Eraser) -> None:
        vars(self).update(vars(training))
        self._eraser = eraser

    def features(self, at: Tensor) -> State:
        return self._eraser(super().features(at))
