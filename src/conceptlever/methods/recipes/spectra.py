"""SPECTRA (Sridhar's Algorithm 2): a loss that pushes rows away from the head's boundaries."""

import math
from dataclasses import dataclass
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from conceptlever.core.errors import LeverError, unknown_name
from conceptlever.fitting.loop import Schedule, fit_model
from conceptlever.fitting.training_set import TrainingSet
from conceptlever.methods.recipes.standard import learning_rows
from conceptlever.models.base import LeverModel
from conceptlever.models.state import State
from conceptlever.runtime.isolation import evaluating
from conceptlever.solvers.flip.closed_forms import class_gaps

# The paper names no optimiser.
PAPER_SCHEDULE = Schedule(
    epochs=50, rate=1e-3, batch_size=32, weight_decay=1e-4, optimiser="adam", warmup=5
)
VARIANTS = ("true", "predicted")
# Added to |w_t − w_y|², which the loss drives to 0. Its square is still a normal float32.
LEAST_SQUARE = 1e-16


@dataclass(frozen=True)
class Spectra:
    """The weights of the loss. The defaults are the published ones.

    Attributes:
        strength: λ_s, the weight of the stability loss.
        variant: Where ρ is taken. At the "true" concepts, as printed, only the head feels the
            loss. The "predicted" ones are those that an attacker meets.
        warmup: The epochs over which λ_s rises from 0, of the paper's 50. A run of another length
            spends the same share of its epochs on it.
        sparsity: λ_r, which the paper does not define: here, a weight on the head's mean |W|.
        accuracy_budget: If given, λ_s is halved after each epoch that ends more than this below
            the best validation accuracy so far, and otherwise grows back by a quarter.
    """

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

    def ramp(self, epoch: float, epochs: int) -> float:
        warmup = self.warmup * epochs / PAPER_SCHEDULE.epochs
        return min(1.0, epoch / warmup) if warmup else 1.0


def stability_loss(weight: Tensor, bias: Tensor, concepts: Tensor, labels: Tensor) -> Tensor:
    """The mean of −log(1 + ρ²), with ρ from the single-constraint attack (Equation 5)."""
    logits, own = concepts @ weight.T + bias, labels[:, None]
    gaps = logits - logits.gather(1, own)
    with torch.no_grad():
        ways = gaps.abs() / (class_gaps(weight)[labels] + LEAST_SQUARE**0.5)
        target = ways.scatter_(1, own, math.inf).argmin(1)
    normals = weight.index_select(0, target) - weight.index_select(0, labels)
    squares = gaps.gather(1, target[:, None])[:, 0].square()
    return -(squares / (normals.square().sum(1) + LEAST_SQUARE)).log1p().mean()


def fit_spectra(
    model: LeverModel, training: TrainingSet, schedule: Schedule, settings: Spectra
) -> None:
    """Train a model with a linear head on concepts."""
    if settings.accuracy_budget is not None and not len(training.val):
        raise LeverError("Adjusting SPECTRA's strength needs validation rows, and there are none.")
    memory: dict[str, Any] = {"strength": settings.strength, "best": 0.0}

    def loss(at: Tensor, epoch: float) -> Tensor:
        labels, truth = training.labels[at], training.concepts(at)
        state = model.lift(training.features(at))
        weight, bias = _linear_head(model, state)
        concept_loss = model.concept_set.loss(model.concept_logits(state), truth)
        total = settings.class_weight * F.cross_entropy(model.decide(state), labels)
        total = total + settings.concept_weight * concept_loss
        if settings.sparsity:
            total = total + settings.sparsity * weight.abs().mean()
        if not (strength := memory["strength"]):
            return total
        point = model.read(state)
        if settings.variant == "true":  # the prediction stands in for an unknown label
            point = torch.where(truth.isnan(), point.detach(), truth)
        strength *= settings.ramp(epoch, schedule.epochs)
        return total + strength * stability_loss(weight, bias, point, labels)

    def after_epoch(epoch: int) -> None:
        if settings.accuracy_budget is not None:
            accuracy = _validation_accuracy(model, training)
            best = memory["best"] = max(memory["best"], accuracy)
            factor = 0.5 if accuracy < best - settings.accuracy_budget else 1.25
            memory["strength"] = min(settings.strength, factor * memory["strength"])

    rows = learning_rows(training)
    fit_model(
        model, training, loss, rows, schedule, settings, after_epoch=after_epoch, memory=memory
    )


def _linear_head(model: LeverModel, state: State) -> tuple[Tensor, Tensor]:
    head = model.affine_head(state)
    if head is None:
        raise LeverError("SPECTRA needs a bottleneck model with a linear head.")
    return head


@torch.no_grad()
def _validation_accuracy(model: LeverModel, training: TrainingSet) -> float:
    with evaluating(model):
        logits = [model.decide(model.lift(training.features(at))) for at in training.val.split(64)]
    return float((torch.cat(logits).argmax(1) == training.labels[training.val]).float().mean())
