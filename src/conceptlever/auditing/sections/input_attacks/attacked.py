"""A sample of test rows, together with the smallest input change found for each."""

from dataclasses import dataclass, replace

import torch
from torch import Tensor

from conceptlever.attacks.inputs.attack import InputChange
from conceptlever.attacks.inputs.smallest_change import smallest_input_change
from conceptlever.auditing.options import AttackOptions
from conceptlever.auditing.sections.input_attacks.effort import (
    EFFORT,
    costly_rows,
    default_epsilon,
)
from conceptlever.metrics.evaluation import Evaluation


@dataclass(frozen=True)
class Attacked:
    """The rows are in random order, so the first few are a random sample too.

    Attributes:
        change: On the CPU. Its distance is 0 for a row that was wrong already, and inf for one
            that the attack could not flip.
    """

    evaluation: Evaluation
    change: InputChange
    epsilon: float
    norm: float
    bounds: tuple[float, float]

    @classmethod
    def of(cls, evaluation: Evaluation, rows: int, options: AttackOptions) -> "Attacked":
        evaluation = evaluation.subset(torch.randperm(len(evaluation.rows))[:rows])
        x, bounds = evaluation.data.inputs.take(evaluation.rows), evaluation.data.inputs.bounds
        change = smallest_input_change(
            evaluation.model, x, evaluation.labels, options.norm, bounds, effort=EFFORT
        )
        epsilon = options.epsilon or default_epsilon(evaluation.data, options.norm)
        return cls(evaluation, change, epsilon, options.norm, bounds)

    def __len__(self) -> int:
        return len(self.distance)

    @property
    def x(self) -> Tensor:
        return self.change.original

    @property
    def distance(self) -> Tensor:
        return self.change.distance

    def where(self, chosen: Tensor, most: int | None = None) -> "Attacked":
        """The first `most` rows for which the mask `chosen` is true."""
        at, change = chosen.cpu().nonzero()[:most, 0], self.change
        parts = (change.original[at], change.changed[at], change.distance[at])
        change = InputChange(*parts, change.status[at.numpy()])
        return replace(self, evaluation=self.evaluation.subset(at), change=change)

    def correct(self, most: int | None = None) -> "Attacked":
        return self.where(self.distance > 0, most)

    def flipped(self, most: int | None = None) -> "Attacked":
        return self.where((self.distance > 0) & self.distance.isfinite(), most)

    def few(self) -> "Attacked":
        """A smaller sample, for the costly measurements."""
        return self.where(self.distance >= 0, costly_rows(len(self)))
