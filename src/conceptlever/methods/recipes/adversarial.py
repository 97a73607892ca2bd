"""Recipes that make a model's concepts and class hold under small changes of its input."""

import math
from dataclasses import dataclass

import torch
import torch.nn.functional as F
from torch import Tensor

from conceptlever.attacks.inputs.pgd import pgd
from conceptlever.fitting.loop import Schedule, fit_model
from conceptlever.fitting.training_set import TrainingSet
from conceptlever.methods.recipes.standard import CONCEPT_WEIGHT, class_loss, learning_rows
from conceptlever.models.base import LeverModel
from conceptlever.models.state import State
from conceptlever.runtime.isolation import differentiable, evaluating

# The margin that is asked for, as a share of the longest way across the concepts' cube.
MARGIN_SHARE = 0.17


@dataclass(frozen=True)
class Defence:
    """What is added to the usual loss. The defaults give plain adversarial training.

    Attributes:
        steps: Of the attack on each batch; 0 leaves the batch clean.
        on_concepts: The attack raises the concept loss as well as the class loss.
        corrections: Set random concepts to the truth in training.
        margin: The weight of the signed and bounded concept margin, where the head is affine.
        jacobian: The weight of ε²|J|², where J is the concepts' Jacobian in the input.
    """

    steps: int = 2
    on_concepts: bool = False
    corrections: bool = False
    margin: float = 0.0
    jacobian: float = 0.0


def fit_robustly(
    model: LeverModel,
    training: TrainingSet,
    schedule: Schedule,
    defence: Defence,
    epsilon: float,
    norm: float,
) -> None:
    concepts, rows, bounds = model.concept_set, learning_rows(training), training.data.inputs.bounds
    weights = training.balancing_weights(rows)
    # A probe's edits are solved for, which is slow, and its lever is fitted afresh afterwards.
    corrections = defence.corrections and not model.edits_activation

    def misread(state: State, truth: Tensor) -> Tensor:
        return CONCEPT_WEIGHT * concepts.loss(model.concept_logits(state), truth, weights)

    def loss(at: Tensor, epoch: float) -> Tensor:
        x, labels, truth = training.inputs(at), training.labels[at], training.concepts(at)
        radius = epsilon * min(1, 3 * epoch / schedule.epochs)

        def harm(changed: Tensor) -> Tensor:
            state = model.lift(training.run(changed))
            lost = F.cross_entropy(model.decide(state), labels)
            return lost + misread(state, truth) if defence.on_concepts else lost

        if defence.steps:
            with evaluating(model):
                step_sizes = [1.5 * radius / defence.steps] * defence.steps
                x = pgd(harm, x, radius, norm, bounds, step_sizes)
        state = model.lift(training.run(x.requires_grad_(defence.jacobian > 0)))
        total = class_loss(model, state, labels, truth, corrections) + misread(state, truth)
        if defence.margin and (head := model.affine_head(state)) is not None:
            total = total + defence.margin * margin_loss(head[0], model.decide(state), labels)
        if defence.jacobian:
            slope = jacobian_size(model.read(state), x, norm)
            total = total + defence.jacobian * radius**2 * slope
        return total

    with differentiable(model):
        fit_model(
            model, training, loss, rows, schedule, (defence, epsilon, norm), title="Hardening"
        )


def margin_loss(weight: Tensor, logits: Tensor, labels: Tensor) -> Tensor:
    """Asks for a distance, in concepts, from the nearest boundary, and for no more than that.

    Unlike SPECTRA's, the distance has a sign, so a row on the wrong side is drawn back; and the
    loss is bounded below, so that nothing is gained by merging two classes' weights.
    """
    lead = logits.gather(1, labels[:, None]) - logits
    gaps = torch.cdist(weight[labels], weight).clamp(min=1e-6)
    distance = (lead / gaps).scatter(1, labels[:, None], math.inf).amin(1)
    return F.softplus(3 * (1 - distance / (MARGIN_SHARE * weight.shape[1] ** 0.5))).mean()


def jacobian_size(concepts: Tensor, x: Tensor, norm: float) -> Tensor:
    """For L2, an unbiased estimate of the mean squared Frobenius norm, which bounds L²."""
    signs = torch.randn_like(concepts).sign()
    (gradient,) = torch.autograd.grad((concepts * signs).sum(), x, create_graph=True)
    dual = 2 if norm == 2 else 1
    return torch.linalg.vector_norm(gradient.flatten(1), dual, dim=1).square().mean()
