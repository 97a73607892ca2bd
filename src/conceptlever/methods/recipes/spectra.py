"""SPECTRA (Sridhar's Algorithm 2): a loss that pushes rows away from the head's boundaries."""

import math
from dataclasses import dataclass
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from conceptlever.core.errors import LeverError, unknown_name
from conceptlever.fitting.loop import fit_model
from conceptlever.fitting.monitor import validation_scores
from conceptlever.fitting.schedule import Schedule
from conceptlever.fitting.training_set import TrainingBatch, TrainingSet
from conceptlever.methods.method import Method
from conceptlever.models.base import LeverModel
from conceptlever.solvers.flip.closed_forms import weight_distances

# The paper names no optimiser.
PAPER_SCHEDULE = Schedule(
    epochs=50, learning_rate=1e-3, batch_size=32, weight_decay=1e-4, optimiser="adam", warmup=5
)
VARIANTS = ("true", "predicted")
# Added to |w_t − w_y|², which the loss drives to 0. Its square is still a normal float32.
LEAST_SQUARE = 1e-16


@dataclass(frozen=True)
class Spectra(Method):
    """SPECTRA, as a method for `train` or `harden`. The defaults are the published ones.

    Its stability loss is −log(1 + ρ²), where ρ is a row's distance, in concepts, to the nearest
    decision boundary of the linear head.

    Attributes:
        strength: λ_s, the weight of the stability loss.
        variant: "true", as in the paper, measures ρ at the concept labels, so only the head gets
            a gradient from it. "predicted" measures ρ at the predicted concepts, where an attack
            starts, so the concept predictor gets one too.
        warmup: The epochs over which λ_s rises from 0, of the paper's 50. A run of another length
            spends the same share of its epochs on it.
        sparsity: λ_r, which the paper does not define: here, a weight on the head's mean |W|.
        accuracy_budget: If given, λ_s is halved after each epoch that ends more than this below
            the best validation accuracy so far, and otherwise grows back by a quarter.
    """

    name = "spectra"
    used_by = ("train", "harden")

    strength: float = 0.083
    variant: str = "true"
    warmup: float = 5.0
    concept_weight: float = 1.0
    class_weight: float = 1.0
    sparsity: float = 0.0
    accuracy_budget: float | None = None

    def __post_init__(self) -> None:
        if self.variant not in VARIANTS:
            raise unknown_name("variant", self.variant, VARIANTS)
        for name, value in vars(self).items():
            if isinstance(value, int | float) and not 0 <= value < math.inf:
                raise LeverError(f"SPECTRA's {name} must be finite and at least 0, not {value}.")

    def schedule(self, usual: Schedule, epochs: int | None) -> Schedule:
        return PAPER_SCHEDULE.lasting(epochs)

    def initialise(self, model: LeverModel, training: TrainingSet) -> None:
        """The paper does not standardise the features."""

    def fit(self, model: LeverModel, training: TrainingSet, schedule: Schedule) -> LeverModel:
        if self.accuracy_budget is not None and not len(training.val):
            raise LeverError("Adjusting SPECTRA's strength needs validation rows. There are none.")
        resume_state: dict[str, Any] = {"strength": self.strength, "best": 0.0}
        warmup = self.warmup * schedule.epochs / PAPER_SCHEDULE.epochs

        def loss(batch: TrainingBatch) -> Tensor:
            ramp = min(1.0, batch.epoch / warmup) if warmup else 1.0
            return self._loss(model, batch, resume_state["strength"] * ramp)

        def adjust_strength() -> None:
            if self.accuracy_budget is not None:
                _, accuracy = validation_scores(model, training, training.val)
                best = resume_state["best"] = max(resume_state["best"], accuracy)
                factor = 0.5 if accuracy < best - self.accuracy_budget else 1.25
                resume_state["strength"] = min(self.strength, factor * resume_state["strength"])

        fit_model(
            model,
            training,
            loss,
            schedule,
            self,
            after_epoch=adjust_strength,
            resume_state=resume_state,
        )
        return model

    def _loss(self, model: LeverModel, batch: TrainingBatch, strength: float) -> Tensor:
        state, labels, truth = model.lift(batch.features), batch.labels, batch.concepts
        if (head := model.affine_head(state)) is None:
            raise LeverError("SPECTRA needs a bottleneck model with a linear head.")
        weight, bias = head
        on_concepts = model.concept_set.loss(model.concept_logits(state), truth)
        total = self.class_weight * F.cross_entropy(model.decide(state), labels)
        total = total + self.concept_weight * on_concepts
        if self.sparsity:
            total = total + self.sparsity * weight.abs().mean()
        if not strength:
            return total
        point = model.read(state)
        if self.variant == "true":  # the prediction stands in for an unknown label
            point = torch.where(truth.isnan(), point.detach(), truth)
        return total + strength * stability_loss(weight, bias, point, labels)


def stability_loss(weight: Tensor, bias: Tensor, concepts: Tensor, labels: Tensor) -> Tensor:
    """The mean of −log(1 + ρ²), with ρ from the single-constraint attack (Equation 5)."""
    logits, own = concepts @ weight.T + bias, labels[:, None]
    logit_gaps = logits - logits.gather(1, own)
    with torch.no_grad():
        distances = logit_gaps.abs() / (weight_distances(weight)[labels] + LEAST_SQUARE**0.5)
        target = distances.scatter_(1, own, math.inf).argmin(1)
    normals = weight.index_select(0, target) - weight.index_select(0, labels)
    squares = logit_gaps.gather(1, target[:, None])[:, 0].square()
    return -(squares / (normals.square().sum(1) + LEAST_SQUARE)).log1p().mean()
