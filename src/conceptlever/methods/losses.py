"""The parts from which the methods' losses are made."""

import torch
import torch.nn.functional as F
from torch import Tensor

from conceptlever.core.concepts import ConceptSet
from conceptlever.fitting.training_set import TrainingBatch
from conceptlever.models.base import LeverModel
from conceptlever.models.state import State


def random_corrections(concepts: ConceptSet, truth: Tensor, share: float | None = None) -> Tensor:
    """Reveal each concept with probability `share`; by default each row draws its own share."""
    chance = torch.rand(len(truth), 1, device=truth.device) if share is None else share
    return concepts.reveal(truth, truth.new_empty(len(truth), len(concepts)).uniform_() < chance)


def class_loss(model: LeverModel, state: State, batch: TrainingBatch, corrections: bool) -> Tensor:
    """The class's cross-entropy.

    With `corrections`, it is averaged with the one after random interventions (RandInt, Espinosa
    Zarlenga et al., 2022), so that the head learns to read 0 and 1 as an expert means them.
    """
    loss = F.cross_entropy(model.decide(state), batch.labels)
    if not corrections:
        return loss
    edited = model.edit(state, random_corrections(model.concept_set, batch.concepts))
    return (loss + F.cross_entropy(model.decide(edited), batch.labels)) / 2


def concept_loss(model: LeverModel, state: State, batch: TrainingBatch) -> Tensor:
    """The mean cross-entropy of the labelled concepts, in which rare values count for more."""
    weights = batch.training.balancing_weights
    return model.concept_set.loss(model.concept_logits(state), batch.concepts, weights)


def calibrated_concept_loss(
    model: LeverModel, state: State, batch: TrainingBatch, targets: Tensor
) -> Tensor:
    """`concept_loss` on these targets (N x K), at whose minimum the readings are calibrated.

    Weighting a value by w multiplies the odds at the minimum by w. So log w is added to the logits
    inside the loss, and the model's own logits stay without it.
    """
    concepts, weights = model.concept_set, batch.training.balancing_weights
    layout, logits = concepts.layout(weights.device), model.concept_logits(state)
    signed = torch.where(layout.answer_negated, -weights.log(), weights.log())
    shift = weights.new_zeros(concepts.width).index_add(0, layout.answer_column, signed)
    return concepts.loss(logits + shift, targets, weights)
