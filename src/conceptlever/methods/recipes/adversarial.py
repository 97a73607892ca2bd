"""Adversarial training and Jacobian regularisation: the methods of `harden` that perturb inputs."""

import math
import re
from collections.abc import Sequence
from contextlib import nullcontext
from dataclasses import dataclass, replace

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
from conceptlever.methods.hardening.defaults import is_pretrained
from conceptlever.methods.hardening.first_layer import damp_first_layer
from conceptlever.methods.hardening.replay import Replay
from conceptlever.methods.losses import calibrated_concept_loss, class_loss
from conceptlever.methods.method import Method
from conceptlever.models.backbones.backbone import Backbone
from conceptlever.models.base import LeverModel
from conceptlever.models.state import State
from conceptlever.runtime.isolation import evaluating, without_cudnn_for_rnns, working_copy

# The margin that `margin_loss` asks for, as a share of √K, the diagonal of the concepts' cube.
MARGIN_SHARE = 0.17
# The noise that the first layer is refitted for, as a multiple of an attack's change of one pixel;
# and at most, as a share of the pixels' standard deviation.
NOISE_MULTIPLE, MOST_NOISE = 30.0, 0.5
# Like a prior, the original features weigh as much as a fixed number of training rows.
ANCHOR_ROWS, MOST_ANCHOR = 1500, 5.0
# The training rows from which the spread of the pixels and of the features is taken.
SAMPLE_ROWS = 128


@dataclass(frozen=True, kw_only=True)
class AdversarialTraining(Method):
    """Trains on inputs that PGD has perturbed against the class (Madry et al., 2018).

    Attributes:
        epsilon: The perturbation's size.
        ramp: The share of the run over which that size rises from 0.
        locked_columns: A table's columns that are not perturbed.
        column_scales: The units of `epsilon` in a table, as in `audit`; by default its own.
        steps: Of PGD on each batch; 0 leaves the batch clean.
        replay: In place of PGD, learn from each row twice: clean, and in the next step
            moved along the gradient that it had.
        on_concepts: PGD raises the concept loss as well as the class loss.
        corrections: Intervene on random concepts in training.
        margin: The weight of `margin_loss`, where the head is affine.
        jacobian: The weight of ε²|J|², where J is the concepts' Jacobian in the input.
        anchor: The weight of the features' squared distance from those that the original network
            gives for the clean input, in units of their variance (FARE, Schlarmann et al., 2024).
        damping: For photographs, begin by damping the first layer's response to faint detail.
    """

    name = "adversarial"
    used_by = ("harden",)

    epsilon: float | None = None
    norm: float = 2
    locked_columns: Sequence[str] = ()
    column_scales: ColumnScales = None
    ramp: float = 1 / 3
    steps: int = 2
    replay: bool = False
    on_concepts: bool = False
    corrections: bool = False
    margin: float = 0.0
    jacobian: float = 0.0
    anchor: float = 0.0
    damping: bool = False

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

    def schedule(self, usual: Schedule, epochs: int | None) -> Schedule:
        if not self.replay:
            return usual
        # Half of a step's rows are new. By default there are as many steps as without the replay.
        schedule = usual.lasting(epochs or math.ceil(usual.epochs / 2))
        return replace(schedule, batch_size=usual.batch_size // 2)

    @property
    def step_cost(self) -> float:
        attack = 1 if self.replay else 0.75 * self.steps
        return 1 + attack + 2 * bool(self.jacobian) + 0.3 * bool(self.anchor)

    def fit(self, model: LeverModel, training: TrainingSet, schedule: Schedule) -> LeverModel:
        inputs = training.data.inputs
        space = InputSpace.of(inputs, self.norm, self.locked_columns, self.column_scales)
        sample = training.inputs(training.train[torch.randperm(len(training.train))[:SAMPLE_ROWS]])
        anchor = _Anchor(model.backbone, training, sample) if self.anchor else None
        if self.damping and inputs.are_photographs:
            per_pixel = (self.epsilon or 0) / math.prod(inputs.shape) ** (1 / self.norm)
            noise = min(NOISE_MULTIPLE * per_pixel, MOST_NOISE * float(sample.std()))
            damp_first_layer(model.backbone, sample, noise)
        replay = Replay(space)

        def loss(new: TrainingBatch) -> Tensor:
            ramp = self.ramp * schedule.epochs
            radius = (self.epsilon or 0) * (min(1, new.epoch / ramp) if ramp else 1)
            if self.replay:
                batch, x = replay.joined(new, radius)
            else:
                batch, x = new, self._perturbed(model, new, space, radius)
            features = training.features_of(x.requires_grad_() if self.jacobian else x)
            total = self._loss_at(model, batch, model.lift(features), x, space, radius)
            if anchor is None:
                return total
            target = anchor.original(new.inputs)["z"]
            target = replay.with_last("features", target) if self.replay else target
            return total + self.anchor * F.mse_loss(features["z"], target) / anchor.variance

        # The penalty takes a second derivative, which the fused kernels for attention lack.
        attention = sdpa_kernel(SDPBackend.MATH) if self.jacobian else nullcontext()
        try:
            with without_cudnn_for_rnns(model), attention:
                fit_model(model, training, loss, schedule, self, resume_state=replay.memory)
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
        if not self.steps:
            return batch.inputs

        def harm(x: Tensor) -> Tensor:
            state = model.lift(batch.training.features_of(x))
            on_class = F.cross_entropy(model.decide(state), batch.labels)
            if not self.on_concepts:
                return on_class
            return on_class + self._concept_loss(model, state, batch)

        with evaluating(model):
            return space.pgd(harm, batch.inputs, radius, self.steps)

    def _concept_loss(self, model: LeverModel, state: State, batch: TrainingBatch) -> Tensor:
        return self.concept_weight * calibrated_concept_loss(model, state, batch, batch.concepts)

    def _loss_at(
        self,
        model: LeverModel,
        batch: TrainingBatch,
        state: State,
        x: Tensor,
        space: InputSpace,
        radius: float,
    ) -> Tensor:
        # An intervention through a probe is slow to solve, and the probe is refitted anyway.
        total = class_loss(model, state, batch, self.corrections and not model.edits_activation)
        total = total + self._concept_loss(model, state, batch)
        if self.margin and (head := model.affine_head(state)) is not None:
            total = total + self.margin * margin_loss(head[0], model.decide(state), batch.labels)
        if self.jacobian:
            slope = jacobian_size(model.read(state), x, self.norm, space.reach.to(x))
            total = total + self.jacobian * radius**2 * slope
        return total


@dataclass(frozen=True, kw_only=True)
class CombinedDefence(AdversarialTraining):
    """Adversarial training on class and concepts, with random interventions and a margin."""

    name = "combined"

    on_concepts: bool = True
    corrections: bool = True
    margin: float = 0.3

    def adapted_to(self, training: TrainingSet) -> "CombinedDefence":
        """A pretrained image network's steps are slow, and its features are worth keeping."""
        if not is_pretrained(training.backbone, training.data.inputs):
            return self
        anchor = round(min(ANCHOR_ROWS / len(training.train), MOST_ANCHOR), 2)
        return replace(self, ramp=0.1, replay=True, anchor=anchor, damping=True)


@dataclass(frozen=True, kw_only=True)
class JacobianPenalty(AdversarialTraining):
    """Clean inputs, and a penalty on how fast the concepts change with them."""

    name = "jacobian"

    steps: int = 0
    corrections: bool = True
    jacobian: float = 1.0


class _Anchor:
    """The original backbone, to whose features of the clean inputs the trained one is held."""

    def __init__(self, backbone: Backbone, training: TrainingSet, sample: Tensor) -> None:
        self.original = working_copy(backbone)
        blocks = training.blocks(torch.arange(len(sample)))
        z = torch.cat([self.original(sample[at])["z"] for at in blocks])
        self.variance = z.var(0, correction=0).mean().clamp(min=1e-12)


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
