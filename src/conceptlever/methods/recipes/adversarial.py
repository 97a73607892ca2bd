"""Adversarial training and Jacobian regularisation: the methods of `harden` that perturb inputs."""

import math
import re
from collections.abc import Sequence
from contextlib import nullcontext
from dataclasses import dataclass

import torch
import torch.nn.functional as F
from torch import Tensor
from torch.nn.attention import SDPBackend, sdpa_kernel

from conceptlever.attacks.spaces.columns import ColumnScales
from conceptlever.attacks.spaces.input_space import InputSpace
from conceptlever.core.errors import LeverError
from conceptlever.data.concept_data import ConceptData
from conceptlever.fitting.loop import fit_model
from conceptlever.fitting.schedule import Schedule
from conceptlever.fitting.training_set import TrainingBatch, TrainingSet
from conceptlever.methods.losses import class_loss, concept_loss
from conceptlever.methods.method import Method
from conceptlever.models.base import LeverModel
from conceptlever.runtime.isolation import evaluating, without_cudnn_for_rnns

# The margin that `margin_loss` asks for, as a share of √K, the diagonal of the concepts' cube.
MARGIN_SHARE = 0.17


@dataclass(frozen=True, kw_only=True)
class AdversarialTraining(Method):
    """Trains on inputs that PGD has perturbed against the class (Madry et al., 2018).

    Attributes:
        epsilon: The perturbation's size. It rises from 0 over the first third of the epochs.
        locked_columns: A table's columns that are not perturbed.
        column_scales: The units of `epsilon` in a table, as in `audit`; by default its own.
        steps: Of PGD on each batch; 0 leaves the batch clean.
        on_concepts: PGD raises the concept loss as well as the class loss.
        corrections: Intervene on random concepts in training.
        margin: The weight of `margin_loss`, where the head is affine.
        jacobian: The weight of ε²|J|², where J is the concepts' Jacobian in the input.
    """

    name = "adversarial"
    used_by = ("harden",)

    epsilon: float | None = None
    norm: float = 2
    locked_columns: Sequence[str] = ()
    column_scales: ColumnScales = None
    steps: int = 2
    on_concepts: bool = False
    corrections: bool = False
    margin: float = 0.0
    jacobian: float = 0.0

    def check(self, model: LeverModel, data: ConceptData) -> None:
        if self.jacobian and not model.reads_concepts:
            raise LeverError(
                "'jacobian' penalises the concepts' slope in the input, but this model predicts no "
                "concepts. Use 'combined' or 'adversarial'."
            )
        if not data.inputs.are_continuous:
            raise LeverError(
                f"{self.name!r} changes inputs by small amounts, so it needs real numbers."
            )

    def fit(self, model: LeverModel, training: TrainingSet, schedule: Schedule) -> LeverModel:
        inputs = training.data.inputs
        space = InputSpace.of(inputs, self.norm, self.locked_columns, self.column_scales)

        def loss(batch: TrainingBatch) -> Tensor:
            radius = (self.epsilon or 0) * min(1, 3 * batch.epoch / schedule.epochs)
            x = self._perturbed(model, batch, space, radius) if self.steps else batch.inputs
            return self._loss_at(model, batch, x, space, radius)

        # The penalty takes a second derivative, which the fused kernels for attention lack.
        attention = sdpa_kernel(SDPBackend.MATH) if self.jacobian else nullcontext()
        try:
            with without_cudnn_for_rnns(model), attention:
                fit_model(model, training, loss, schedule, self)
        except RuntimeError as error:
            if not (self.jacobian and re.search("derivative for .* not implemented", str(error))):
                raise
            raise LeverError(
                f"'jacobian' needs second derivatives, which torch lacks here: {error}. "
                "Use 'combined' or 'adversarial'."
            ) from error
        return model

    def _perturbed(
        self, model: LeverModel, batch: TrainingBatch, space: InputSpace, radius: float
    ) -> Tensor:
        def harm(x: Tensor) -> Tensor:
            state = model.lift(batch.training.features_of(x))
            on_class = F.cross_entropy(model.decide(state), batch.labels)
            if not self.on_concepts:
                return on_class
            return on_class + self.concept_weight * concept_loss(model, state, batch)

        with evaluating(model):
            return space.pgd(harm, batch.inputs, radius, self.steps)

    def _loss_at(
        self, model: LeverModel, batch: TrainingBatch, x: Tensor, space: InputSpace, radius: float
    ) -> Tensor:
        state = model.lift(batch.training.features_of(x.requires_grad_(self.jacobian > 0)))
        # An intervention through a probe is slow to solve, and the probe is refitted anyway.
        total = class_loss(model, state, batch, self.corrections and not model.edits_activation)
        total = total + self.concept_weight * concept_loss(model, state, batch)
        if self.margin and (head := model.affine_head(state)) is not None:
            total = total + self.margin * margin_loss(head[0], model.decide(state), batch.labels)
        if self.jacobian:
            slope = jacobian_size(model.read(state), x, self.norm, space.reach.to(x))
            total = total + self.jacobian * radius**2 * slope
        return total


@dataclass(frozen=True, kw_only=True)
class CombinedDefence(AdversarialTraining):
    """Adversarial training on class and concepts, with a concept margin and interventions."""

    name = "combined"

    on_concepts: bool = True
    corrections: bool = True
    margin: float = 0.3


@dataclass(frozen=True, kw_only=True)
class JacobianPenalty(AdversarialTraining):
    """Clean inputs, and a penalty on how fast the concepts change with them."""

    name = "jacobian"

    steps: int = 0
    corrections: bool = True
    jacobian: float = 1.0


def margin_loss(weight: Tensor, logits: Tensor, labels: Tensor) -> Tensor:
    """A soft hinge on each row's distance, in concepts, to the nearest decision boundary.

    Unlike SPECTRA's, the distance has a sign, so a row on the wrong side is drawn back; and the
    loss is bounded below, so that nothing is gained by merging two classes' weights.
    """
    lead = logits.gather(1, labels[:, None]) - logits
    weight_gaps = torch.cdist(weight[labels], weight).clamp(min=1e-6)
    distance = (lead / weight_gaps).scatter(1, labels[:, None], math.inf).amin(1)
    return F.softplus(3 * (1 - distance / (MARGIN_SHARE * weight.shape[1] ** 0.5))).mean()


def jacobian_size(concepts: Tensor, x: Tensor, norm: float, scale: Tensor | float = 1) -> Tensor:
    """Hutchinson's estimate of the Jacobian's mean squared norm; for L2, the Frobenius norm.

    The Jacobian is taken in x / `scale`.
    """
    signs = torch.randn_like(concepts).sign()
    (gradient,) = torch.autograd.grad((concepts * signs).sum(), x, create_graph=True)
    dual = 2 if norm == 2 else 1
    return torch.linalg.vector_norm((gradient * scale).flatten(1), dual, dim=1).square().mean()
