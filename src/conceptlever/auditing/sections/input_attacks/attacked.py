"""Test rows with their input attack, which several parts of the audit go on from."""

from dataclasses import dataclass, replace

import torch
from torch import Tensor

from conceptlever.attacks.inputs.attack import InputChange
from conceptlever.attacks.inputs.smallest_change import smallest_input_change
from conceptlever.auditing.options import AttackOptions
from conceptlever.auditing.sections.input_attacks.plan import (
    EFFORT,
    side_rows,
    usual_epsilon,
)
from conceptlever.metrics.evaluation import Evaluation


@dataclass(frozen=True)
class Attacked:
    """The rows stand in random order, so the first few are a sample too. `change` is on the CPU."""

    trial: Evaluation
    change: InputChange
    epsilon: float
    norm: float
    bounds: tuple[float, float]

    @classmethod
    def of(cls, trial: Evaluation, rows: int, options: AttackOptions) -> "Attacked":
        trial = trial.subset(torch.randperm(len(trial.rows))[:rows])
        x, bounds = trial.data.inputs.take(trial.rows), trial.data.inputs.bounds
        change = smallest_input_change(
            trial.model, x, trial.labels, options.norm, bounds, effort=EFFORT
        )
        epsilon = options.epsilon or usual_epsilon(trial.data, options.norm)
        return cls(trial, change, epsilon, options.norm, bounds)

    def __len__(self) -> int:
        return len(self.distance)

    @property
    def x(self) -> Tensor:
        return self.change.original

    @property
    def distance(self) -> Tensor:
        return self.change.distance

    def where(self, chosen: Tensor, most: int | None = None) -> "Attacked":
        at, change = chosen.cpu().nonzero()[:most, 0], self.change
        parts = (change.original[at], change.changed[at], change.distance[at])
        change = InputChange(*parts, change.status[at.numpy()])
        return replace(self, trial=self.trial.subset(at), change=change)

    def correct(self, most: int | None = None) -> "Attacked":
        return self.where(self.distance > 0, most)

    def flipped(self, most: int | None = None) -> "Attacked":
        return self.where((self.distance > 0) & self.distance.isfinite(), most)

    def few(self) -> "Attacked":
        return self.where(self.distance >= 0, side_rows(len(self)))
