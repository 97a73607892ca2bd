"""`Method`: a way to train, tune or harden a model, with its settings."""

import json
from collections.abc import Mapping
from dataclasses import asdict, fields, is_dataclass, replace
from typing import Any, ClassVar

from torch import Tensor

from conceptlever.core.errors import LeverError, argument, listed, unknown_name
from conceptlever.core.schema import Schema
from conceptlever.data.concept_data import ConceptData
from conceptlever.fitting.loop import fit_model
from conceptlever.fitting.schedule import Schedule
from conceptlever.fitting.training_set import TrainingBatch, TrainingSet
from conceptlever.methods.losses import class_loss, concept_loss
from conceptlever.models.backbones.backbone import Backbone
from conceptlever.models.base import LeverModel
from conceptlever.models.kinds.bottleneck import BottleneckModel
from conceptlever.models.layers import Probe
from conceptlever.models.registry import register

# Each method's class by its name. A class enters when it is defined.
METHODS: dict[str, type["Method"]] = {}


class Method:
    """A way to train. Subclass it, and pass an instance to `train`, `tune` or `harden`.

    Override `loss`, and for `train` perhaps `build`. As it stands, it trains a concept bottleneck
    model jointly. If the subclass is a dataclass, its fields are its settings: they are saved
    with the model, as `model.method`, and that dict can be passed as a method again.

    Attributes:
        name: By which the method is found; by default the class's name.
    """

    name: ClassVar[str] = "cbm"
    # The functions that take this method.
    used_by: ClassVar[tuple[str, ...]] = ("train", "tune", "harden")
    # Settings that came later than the method, with the value that a saved dict without them means.
    saved_defaults: ClassVar[tuple[tuple[str, Any], ...]] = ()

    # The settings of the default `loss`.
    concept_weight: float = 5.0
    corrections: bool = True
    # Whether `tune` trains the layers before the concepts too.
    train_backbone: bool = False

    def __init_subclass__(cls) -> None:
        super().__init_subclass__()
        cls.name = vars(cls).get("name", cls.__name__)
        if not cls.__name__.startswith("_"):
            register(METHODS, cls.name, cls)

    def build(self, schema: Schema, backbone: Backbone) -> LeverModel:
        """The untrained model that `train` starts from."""
        return BottleneckModel(schema, backbone)

    def loss(self, model: LeverModel, batch: TrainingBatch) -> Tensor:
        """The class's cross-entropy, plus `concept_weight` times the concepts' mean one."""
        state = model.lift(batch.features)
        on_concepts = concept_loss(model, state, batch)
        return class_loss(model, state, batch, self.corrections) + self.concept_weight * on_concepts

    # The steps below are for the built-in methods, and may change.

    @property
    def network_head(self) -> str | None:
        """The kind of head that `train` puts on the backbone itself, to make a black box."""
        return None

    @property
    def step_cost(self) -> float:
        """The time that a row takes in an epoch, as a multiple of that in plain training."""
        return 1.0

    def check(self, model: LeverModel, data: ConceptData) -> None:
        """Refuse a model or data that the method cannot work on, before any work is done."""

    def adapted_to(self, training: TrainingSet) -> "Method":
        """With the defaults that suit this network and data, for a method chosen by name alone."""
        return self

    def schedule(self, usual: Schedule, epochs: int | None) -> Schedule:
        """The calling function's `usual` schedule, unless the method has a published one."""
        return usual

    def initialise(self, model: LeverModel, training: TrainingSet) -> None:
        """Prepare a new model: its probes standardise a frozen backbone's features."""
        probes = [layer for layer in model.modules() if isinstance(layer, Probe)]
        for probe in probes if training.frozen else ():
            probe.standardise.fit(training_features(training))

    def fit(self, model: LeverModel, training: TrainingSet, schedule: Schedule) -> LeverModel:
        """Train `model` in place and return it, or return a new model that is made from it."""
        fit_model(model, training, lambda batch: _scalar(self.loss(model, batch)), schedule, self)
        return model

    def as_dict(self) -> dict[str, Any] | None:
        """The name and settings; None if they cannot be written as JSON."""
        if not is_dataclass(self) and vars(self):
            return None
        try:
            settings: dict[str, Any] = asdict(self) if is_dataclass(self) else {}
            return json.loads(json.dumps({"name": self.name, **settings}))
        except TypeError:
            return None

    @classmethod
    def has_setting(cls, name: str) -> bool:
        return is_dataclass(cls) and name in {field.name for field in fields(cls)}

    def with_settings(self, **settings: Any) -> "Method":
        """A copy with those of these settings that are not None."""
        given = {name: value for name, value in settings.items() if value is not None}
        for name in (name for name in given if not self.has_setting(name)):
            others = [key for key, kind in METHODS.items() if kind.has_setting(name)]
            raise LeverError(
                f"{argument(name)} does not apply to the method {self.name!r}, only to "
                f"{listed(others)}."
            )
        return replace(self, **given) if given else self  # type: ignore[type-var]


MethodChoice = str | Method | Mapping[str, Any]


def find_method(function: str, method: MethodChoice | type[Method]) -> Method:
    """The method that `train`, `tune` or `harden` was given: an object, a name, or a saved dict."""
    if isinstance(method, str | Mapping):
        settings = {"name": method} if isinstance(method, str) else dict(method)
        known = [name for name, kind in METHODS.items() if function in kind.used_by]
        if (name := settings.pop("name", None)) not in known:
            raise unknown_name("method", name, known)
        if isinstance(method, Mapping):
            settings = dict(METHODS[name].saved_defaults) | settings
        try:
            return METHODS[name](**settings)
        except TypeError as error:
            raise LeverError(f"Wrong settings for the method {name!r}: {error}") from error
    found = method() if isinstance(method, type) and issubclass(method, Method) else method
    if not isinstance(found, Method):
        raise LeverError(f"The method must be a name or a Method, not a {type(method).__name__}.")
    if function not in found.used_by:
        raise LeverError(f"{found.name!r} is no method for `{function}`.")
    return found


def training_features(training: TrainingSet) -> Tensor:
    """The features of the training rows, or of a sample if they are many."""
    sample = training.sample()
    return sample.features(sample.train)["z"]


def _scalar(loss: object) -> Tensor:
    if not isinstance(loss, Tensor) or loss.numel() != 1:
        got = f"shape {tuple(loss.shape)}" if isinstance(loss, Tensor) else type(loss).__name__
        raise LeverError(f"A loss must return a tensor with one number, but this one gave {got}.")
    return loss.reshape(())
