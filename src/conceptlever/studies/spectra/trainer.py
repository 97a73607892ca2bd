"""Trains many SPECTRA models on one data set, which share its decoded inputs and its backbone."""

from dataclasses import asdict, replace
from functools import cached_property
from typing import Any

import torch
from torch import Tensor

from conceptlever.auditing.measurements import Measurements
from conceptlever.core.errors import LeverError
from conceptlever.data.concept_data import ConceptData
from conceptlever.data.inputs.base import TensorInputs
from conceptlever.fitting.schedule import Schedule
from conceptlever.fitting.training_set import RESIDENT_FLOATS, TrainingSet
from conceptlever.methods.recipes.spectra import PAPER_SCHEDULE, Spectra
from conceptlever.models.backbones.backbone import Backbone
from conceptlever.models.backbones.named import new_backbone
from conceptlever.models.kinds.bottleneck import BottleneckModel
from conceptlever.runtime.devices import work_device
from conceptlever.runtime.isolation import isolated
from conceptlever.studies.runs import data_setup

# A schedule's fields, where stored runs have other names for them.
STORED_KEYS = {"learning_rate": "rate", "new_layers_factor": "boost"}


class SpectraTrainer:
    """Trains on `data` with the named `backbone`, which is trained too unless it is `frozen`."""

    def __init__(
        self,
        data: ConceptData,
        backbone: str | None = None,
        frozen: bool = False,
        schedule: Schedule = PAPER_SCHEDULE,
    ) -> None:
        for split in ("val", "test"):
            if not len(data.rows(split)):
                raise LeverError(f"A sweep needs {split} rows with a class, and there are none.")
        self.data, self.name, self.frozen, self.schedule = data, backbone, frozen, schedule

    @cached_property
    def setup(self) -> dict[str, Any]:
        """The settings that two runs must have in common to be compared."""
        schedule = asdict(self.schedule)
        return {
            **data_setup(self.data),
            "backbone": self.training.backbone.description,
            "frozen": self.frozen,
            "schedule": {STORED_KEYS.get(k, k): v for k, v in schedule.items() if k != "monitor"},
        }

    def train(self, settings: Spectra, seed: int) -> BottleneckModel:
        """Train a new model. All share one backbone, so training the next one changes this one."""
        training = self.training
        if not self.frozen:
            training.backbone.load_state_dict(self._initial_weights(seed))
        with isolated(seed):
            # Features stay unstandardised, as in the paper. Centred, they would leave a concept's
            # base rate to the bias alone, which the paper's schedule is too short to move.
            model = BottleneckModel(self.data.schema, training.backbone).to(work_device())
            settings.fit(model.requires_grad_(False), training, self.schedule)
        return model

    def measure(self, model: BottleneckModel, split: str) -> Measurements:
        """Run the model that was trained last on a split's rows."""
        return Measurements.of(model, self.training.data, split)

    @cached_property
    def training(self) -> TrainingSet:
        data, inputs = self.data, self.data.inputs
        fits = len(inputs) * torch.Size(inputs.shape).numel() <= RESIDENT_FLOATS
        # A backbone that is trained sees the inputs in every epoch, so decode them only once.
        if not self.frozen and fits and not isinstance(inputs, TensorInputs):
            decoded = inputs.take(torch.arange(len(inputs)))
            data = replace(data, inputs=TensorInputs(decoded, inputs.bounds))
        return TrainingSet(data, self._new_backbone(0), self.frozen)

    def _initial_weights(self, seed: int) -> dict[str, Tensor]:
        """Random ones for a built-in backbone, and the pretrained ones for any other."""
        blueprint = self.training.backbone.blueprint
        drawn = blueprint is not None and blueprint.is_built_in
        return self._new_backbone(seed).state_dict() if drawn else self._pretrained

    @cached_property
    def _pretrained(self) -> dict[str, Tensor]:
        return {name: value.clone() for name, value in self.training.backbone.state_dict().items()}

    def _new_backbone(self, seed: int) -> Backbone:
        with isolated(seed):
            return new_backbone(self.data, self.name)
