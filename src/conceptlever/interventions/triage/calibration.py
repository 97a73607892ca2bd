"""Calibrated probabilities of classes and of an expert's answers. The model stays as it is."""

import math
from dataclasses import dataclass, replace

import torch
import torch.nn.functional as F
from scipy.optimize import minimize_scalar
from torch import Tensor, nn

from conceptlever.core.concepts import ConceptSet
from conceptlever.fitting.loop import minimise

# A reading of exactly 0 or 1, as a hard bottleneck gives, must not rule an answer out.
LEAST_PROBABILITY = 1e-4
# The standard deviation of the prior on a scale's logarithm. It keeps the scale finite where no
# validation row is wrong.
SCALE_PRIOR = 2.0


@dataclass(frozen=True)
class Calibration:
    """Temperature scaling (Guo et al., 2017) for classes, and a log-linear model for answers.

    The probability of the answer a is, among the answers of its concept, proportional to

        reading(a)^w₁ · (Σ_y p(y) · rates[y, a])^w₂ · exp(bias[a])

    The second factor is all there is to go by for a model that reads no concepts.

    Attributes:
        scales: The factors on the class logits of a case without answers, and of one with some.
        rates: C x A. How often each answer is given in each class.
        weights: w₁ and w₂.
        bias: A. It undoes a weighting of rare values in training.
    """

    scales: tuple[float, float]
    rates: Tensor
    weights: Tensor
    bias: Tensor

    @classmethod
    def unfitted(cls, rates: Tensor) -> "Calibration":
        """The one that takes the model at its word."""
        return cls((1.0, 1.0), rates, rates.new_tensor([1, 0]), torch.zeros_like(rates[0]))

    def classes(self, logits: Tensor, edited: Tensor) -> Tensor:
        """Class probabilities (N x C). `edited` (N) says which rows have an answer."""
        scales = logits.new_tensor(self.scales)[edited.long()]
        return (logits * scales[:, None]).softmax(1)

    def answers(self, concepts: ConceptSet, readings: Tensor, classes: Tensor) -> Tensor:
        """The probability of each answer (N x A), from readings and class probabilities."""
        return self._answers(concepts, self._log_factors(concepts, readings, classes))

    def _log_factors(self, concepts: ConceptSet, readings: Tensor, classes: Tensor) -> Tensor:
        factors = concepts.to_value_probabilities(readings), classes @ self.rates
        return torch.stack(factors, dim=2).clamp(min=LEAST_PROBABILITY).log()

    def _answers(self, concepts: ConceptSet, log_factors: Tensor) -> Tensor:
        scores = log_factors @ self.weights + self.bias
        top, _ = concepts.best_answers(scores.detach())
        owner = concepts.layout(scores.device).answer_concept
        return concepts.normalise((scores - top[:, owner]).exp())

    def with_answers_fitted(
        self, concepts: ConceptSet, readings: Tensor, classes: Tensor, given: Tensor
    ) -> "Calibration":
        """With the `weights` and `bias` that best predict the answers `given` (N x K, or NaN)."""
        log_factors = self._log_factors(concepts, readings, classes)
        targets = concepts.to_value_probabilities(given).nan_to_num()
        # The weights get a gradient from every concept, and each bias from one. Dividing them by
        # √Q evens that out, so that L-BFGS needs few steps.
        shift, bias = (nn.Parameter(torch.zeros_like(t)) for t in (self.weights, self.bias))

        def current() -> Calibration:
            return replace(self, weights=self.weights + shift / len(concepts) ** 0.5, bias=bias)

        def loss() -> Tensor:
            now = current()
            likelihood = (
                targets * now._answers(concepts, log_factors).clamp(min=1e-12).log()
            ).sum()
            prior = ((now.weights - self.weights).square().sum() + bias.square().sum()) / 2
            return (prior - likelihood) / len(given)

        minimise([shift, bias], loss, steps=20)
        return replace(self, weights=current().weights.detach(), bias=bias.detach())


def fitted_scale(logits: Tensor, labels: Tensor, usual: float = 1.0) -> float:
    """The factor on the logits (1 / temperature) with the least cross-entropy, near `usual`."""
    logits, labels = logits.double().cpu(), labels.cpu()
    logits = logits - logits.amax(1, keepdim=True)

    def loss(shift: float) -> float:
        fit = F.cross_entropy(logits * usual * math.exp(shift), labels, reduction="sum")
        return float(fit) + (shift / SCALE_PRIOR) ** 2 / 2

    best = minimize_scalar(loss, bounds=(-12, 12), method="bounded", options={"xatol": 1e-3})
    return usual * math.exp(best.x)
