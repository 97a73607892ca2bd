"""What a model may ask for when it refits itself to a backbone that has been trained."""

from functools import cached_property

import torch
from torch import Tensor

from conceptlever.fitting.training_set import TrainingSet
from conceptlever.fitting.trust import fit_trust
from conceptlever.methods.probe_fitting import fit_probe_and_strength
from conceptlever.methods.recipes.bounded import fit_bounded
from conceptlever.methods.recipes.erasing import fit_erased_model
from conceptlever.methods.recipes.evidence import fit_evidence
from conceptlever.models.base import LeverModel
from conceptlever.models.kinds.bottleneck import BottleneckModel
from conceptlever.models.kinds.erased import ErasedModel
from conceptlever.models.kinds.probed import ProbedModel
from conceptlever.models.state import State

MOST_ROWS = 2000


def refit(model: LeverModel, training: TrainingSet) -> None:
    """End a training run: freeze the backbone, and call the model's `refit`."""
    training.freeze()
    with torch.no_grad():
        model.eval().refit(_Rows(training))


class _Rows:
    """The `RefitRows` of a training set. Nothing is computed until a model asks for it."""

    def __init__(self, training: TrainingSet, fixed_readings: Tensor | None = None) -> None:
        self._training, self._fixed_readings = training, fixed_readings

    @cached_property
    def _at(self) -> Tensor:
        return torch.randperm(len(self._training.rows))[:MOST_ROWS].sort().values

    @property
    def features(self) -> State:
        return self._training.features(self._at)

    @property
    def concepts(self) -> Tensor:
        return self._training.concepts(self._at)

    @property
    def labels(self) -> Tensor:
        return self._training.labels[self._at]

    def fit_trust(self, model: BottleneckModel) -> None:
        fit_trust(model, self._training, self._fixed_readings)

    def fit_probe(self, model: ProbedModel) -> None:
        fit_probe_and_strength(model, self._training)

    def fit_erased_model(self, model: ErasedModel) -> "_Rows":
        return _Rows(fit_erased_model(model, self._training), model.fixed_readings)

    @torch.enable_grad()
    def fit_tuned_model(self, base: LeverModel) -> LeverModel:
        return fit_evidence(base, self._training)

    @torch.enable_grad()
    def fit_bounded_model(self, base: LeverModel, max_influence: float) -> LeverModel:
        return fit_bounded(base, self._training, max_influence)
