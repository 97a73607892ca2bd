"""Concept labels as noisy observations: what a concept predictor should learn from them.

A label is its class's mean label, plus a departure from that mean. The departure may be real, as
when this bird has a red wing and most of its species do not. Or it is the annotator's slip, which a
network can only memorise. So the target is Kelley's estimate from classical test theory:

    target = class mean + reliability * (label - class mean)

Each concept has its own reliability. It rises to 1, where the target is the label itself, as far as
validation rows show that the model predicts the departures from the input.
"""

from functools import reduce

import torch
from torch import Tensor

from conceptlever.core.concepts import ConceptSet
from conceptlever.fitting.probes import FEWEST_ROWS
from conceptlever.fitting.training_set import TrainingBatch, TrainingSet
from conceptlever.models.base import LeverModel
from conceptlever.runtime.blocks import BLOCK_ROWS
from conceptlever.runtime.isolation import evaluating

# Training starts here, as noise that is learnt early is never quite unlearnt. Above 0, so that a
# concept can still show that its departures are real.
LEAST_RELIABILITY = 0.15
# Labels whose departures correlate this well with the readings' are taken to be clean.
CLEAN = 0.7
MOST_ROWS = 2000


class LabelNoise:
    """The class means of a training set's labels, and the held-out rows that judge them.

    Attributes:
        class_means: C x K. Each class's mean label on the training rows; NaN if it has none.
        frequencies: K. The mean label over all classes, smoothed so that it is never 0 or 1.
        held_out: Validation rows with concept labels, which the model is not fitted to.
    """

    def __init__(self, training: TrainingSet) -> None:
        self.training, concepts = training, training.data.concept_set
        parts = (
            _class_totals(training.concepts(at), training.labels[at], len(training.data.classes))
            for at in training.fit_positions.split(BLOCK_ROWS)
        )
        total, count = reduce(torch.add, parts)
        self.class_means = total / count
        even = concepts.activate(torch.zeros_like(total[:1]))[0]
        self.frequencies = (total.sum(0) + even) / (count.sum(0) + 1)
        self.held_out = held_out_rows(training)

    def targets(self, batch: TrainingBatch, reliability: Tensor) -> Tensor:
        """N x K, from each column's `reliability`. NaN where a concept is not labelled."""
        means = self.class_means[batch.labels]
        # A validation row may have a label that no training row of its class has.
        departures = (batch.concepts - means).nan_to_num()
        return batch.concepts - (1 - reliability.to(means)) * departures

    @torch.no_grad()
    def reliability(self, model: LeverModel, so_far: Tensor) -> Tensor:
        """K. How far the labels' departures are real, as far as the model can tell by now."""
        training, at = self.training, self.held_out
        with evaluating(model):
            readings = [model.read(model.lift(training.features(b))) for b in training.blocks(at)]
        return reliability_of(
            model.concept_set,
            torch.cat(readings),
            training.concepts(at),
            training.labels[at],
            so_far,
        )


def held_out_rows(training: TrainingSet) -> Tensor:
    """Validation rows with concept labels that are not trained on. Empty if they are too few."""
    at = training.with_concept_labels(training.val)
    at = at[~torch.isin(at, training.fit_positions)]
    return at[:0] if len(at) < FEWEST_ROWS else at[:: 1 + (len(at) - 1) // MOST_ROWS]


def reliability_of(
    concepts: ConceptSet, readings: Tensor, truth: Tensor, labels: Tensor, so_far: Tensor
) -> Tensor:
    """For each column, from how held-out labels follow the readings within classes.

    The readings' departures grow in proportion to the reliability that was used `so_far`. So that
    times the slope of labels on readings is the reliability at which they are calibrated. The slope
    is shrunk by 1 - 1/z², for z standard errors. Early in training it is too cautious, so a high
    correlation also counts. A concept whose labels are too few to tell, or never depart, gets 1.
    """
    classes = int(labels.max()) + 1
    readings = readings.where(~truth.isnan(), torch.nan)

    def centred(values: Tensor) -> Tensor:
        total, count = _class_totals(values, labels, classes)
        return (values - (total / count)[labels]).nan_to_num()

    read, labelled = centred(readings), centred(truth)
    products = torch.stack([read * labelled, read.square(), labelled.square()]).sum(1)
    covariance, read_variance, label_variance = concepts.concept_totals(products)
    correlation = covariance / (read_variance * label_variance).sqrt().clamp(min=1e-12)
    freedom = (_class_totals(truth, labels, classes)[1] - 1).clamp(min=0).sum(0)
    z = correlation.clamp(min=0) * freedom.sqrt()
    can_tell = (freedom >= FEWEST_ROWS // 2) & (label_variance > 1e-6)
    slope = covariance / read_variance.clamp(min=1e-12) * (1 - z.clamp(min=1) ** -2)
    found = torch.maximum(so_far.to(slope) * slope, (correlation.clamp(min=0) / CLEAN).square())
    return found.clamp(LEAST_RELIABILITY, 1).where(can_tell, 1)


def _class_totals(values: Tensor, labels: Tensor, classes: int) -> Tensor:
    """2 x C x K: the sum of each class's known values, and their number."""
    known = torch.stack([values.nan_to_num(), values.isfinite().to(values)])
    return known.new_zeros(2, classes, values.shape[1]).index_add(1, labels, known)
