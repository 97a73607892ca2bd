"""The one interface: encode, read, edit, decide."""

import inspect
import json
import logging
from abc import ABC, abstractmethod
from collections.abc import Sequence
from pathlib import Path
from typing import Any, ClassVar, Protocol

import numpy as np
import pandas as pd
import torch
from PIL.Image import Image
from torch import Tensor, nn

from conceptlever.core.arguments import as_tensor
from conceptlever.core.concepts import ConceptSet
from conceptlever.core.edits import Edits, as_edit_tensor
from conceptlever.core.errors import LeverError, listed
from conceptlever.core.schema import Schema
from conceptlever.data.inputs.base import check_finite, is_image_shape
from conceptlever.data.inputs.images import GivenImages
from conceptlever.data.tables.coding.input_columns import frame_inputs
from conceptlever.models.backbones.backbone import Backbone, Batch
from conceptlever.models.backbones.text import checked_texts
from conceptlever.models.io.checks.finite import check_finite_weights
from conceptlever.models.io.folder import check_writable, write_folder
from conceptlever.models.layers import inverse_activation
from conceptlever.models.prediction import Prediction, check_logits
from conceptlever.models.registry import KINDS, register
from conceptlever.models.state import State
from conceptlever.runtime.devices import reference_tensor
from conceptlever.runtime.isolation import evaluating
from conceptlever.runtime.processes import on_rank_zero

# An edited state keeps all its edits under EDITS_KEY, and the original of each entry that they
# replaced under ORIGINAL_PREFIX + the entry's key.
EDITS_KEY, ORIGINAL_PREFIX = "edit: so far", "edit: replaced "


class RefitRows(Protocol):
    """What `LeverModel.refit` is given: up to 2,000 random training and validation rows."""

    @property
    def features(self) -> State:
        """The trained backbone's output, ready for `lift`."""

    @property
    def concepts(self) -> Tensor:
        """The concept labels, N x K. NaN stands where a concept is not labelled."""

    @property
    def labels(self) -> Tensor:
        """Each row's class index."""

    # For the built-in models. These fits use the whole training set, and are passed in because
    # `models` may not import `fitting` or `methods`.
    def fit_trust(self, model: Any) -> None: ...
    def fit_probe(self, model: Any) -> None: ...
    def fit_erased_model(self, model: Any) -> "RefitRows": ...
    def fit_tuned_model(self, base: "LeverModel") -> "LeverModel": ...
    def fit_bounded_model(self, base: "LeverModel", max_influence: float) -> "LeverModel": ...


class LeverModel(nn.Module, ABC):
    """A classifier on whose concepts an expert can intervene.

    `model(x)` gives logits. Everything else is built on four steps: `encode` makes a state,
    `read` gives its concepts, `edit` changes them, and `decide` gives its logits. A state is a
    dict of tensors, each with a row for each input.

    A subclass writes `lift`, `read`, `intervene` and `decide`. `check_model` tests it.

    Args:
        schema: The concepts and classes.
        backbone: Maps raw inputs to features: a dict whose entry "z" is N x `backbone.width`.
        settings: The subclass's other arguments, as plain values. They are saved, and `load`
            passes them to the subclass again.

    Attributes:
        kind: The name of the class in saved folders and reports; by default its own name.
        head_takes_concepts: Set it to True if `intervene` only overwrites the concepts, and the
            head takes them as they are. The model then has a concept distance.
        method: The name and settings of the method that `train`, `tune` or `harden` last used.
            None if `train` was given a model class or a loss, as code is not saved.
        history: From `train`, a row for each epoch: its stage, epoch, loss, val_loss and
            val_accuracy. It is not saved.
        before_after: From `harden`, the key figures that it printed. It is not saved.
    """

    kind: ClassVar[str]
    head_takes_concepts: ClassVar[bool] = False
    # True if `edit` moves the backbone's activation "z", and the network's own tail decides.
    edits_activation: ClassVar[bool] = False
    # False if `read` tells nothing of the input, and only gives back what was set.
    reads_concepts = True
    # The concepts that `erase` has cut off from the class.
    erased: tuple[str, ...] = ()

    method: dict[str, Any] | None = None
    history: pd.DataFrame | None = None
    before_after: Any = None

    def __init_subclass__(cls, abstract: bool = False) -> None:
        super().__init_subclass__()
        if abstract:  # it only holds what several kinds share
            return
        if "_edit" in vars(cls):  # the name under which `intervene` was released
            cls.intervene = vars(cls)["_edit"]  # type: ignore[method-assign]
        # A kind is never inherited, or a saved model would load as its parent class.
        cls.kind = vars(cls).get("kind", cls.__name__)
        register(KINDS, cls.kind, cls)

    def __init__(self, schema: Schema, backbone: Backbone, **settings: Any) -> None:
        super().__init__()
        self.schema, self.backbone, self.settings = schema, backbone, settings

    @property
    def concept_set(self) -> ConceptSet:
        """The concepts, with the arithmetic that depends on their groups."""
        return self.schema.concepts

    @property
    def concept_names(self) -> list[str]:
        """One name for each column of the concepts that `read` and `predict` give."""
        return self.concept_set.column_names

    @property
    def classes(self) -> tuple[str, ...]:
        return self.schema.classes

    @property
    def untuned(self) -> "LeverModel":
        """The model as it was before `tune` gave it a new way to take edits; else itself."""
        return self

    def forward(self, x: Batch) -> Tensor:
        return self.decide(self.encode(x))

    def encode(self, x: Batch) -> State:
        """The state of raw inputs: a dict of tensors with a row for each."""
        return self.lift(self.backbone(x))

    @abstractmethod
    def lift(self, features: State) -> State:
        """The part of `encode` that follows the backbone: from its features to a state.

        It stands apart so that a frozen backbone's features can be cached.
        """

    @abstractmethod
    def read(self, state: State) -> Tensor:
        """Concept probabilities, N x K."""

    def edit(self, state: State, edits: Tensor) -> State:
        """A new state whose concepts are set to `edits` (N x K; NaN leaves one alone).

        An edit of an edited state gives the same as both edits at once. Where both set a concept,
        the later one counts.
        """
        edits = edits.to(reference_tensor(self))
        if self.concept_set.groups:
            edits = self.concept_set.complete(edits, self.read(state))
        if EDITS_KEY in state:
            edits, state = torch.where(edits.isnan(), state[EDITS_KEY], edits), _unedited(state)
        edited = self.intervene(state, edits)
        replaced = {
            ORIGINAL_PREFIX + k: old for k, old in state.items() if edited.get(k) is not old
        }
        return {**edited, **replaced, EDITS_KEY: edits}

    @abstractmethod
    def intervene(self, state: State, edits: Tensor) -> State:
        """The model's own part of `edit`: return a new state, and change no tensor in place.

        The state is always an unedited one, and each categorical concept in `edits` is set in
        all of its columns or in none.
        """

    def with_readings(self, state: State, concepts: Tensor) -> State:
        """The state if the model had read these concepts itself (NaN leaves one alone).

        It is `edit`, unless the model gives an answer less weight than a reading.
        """
        return self.edit(state, concepts)

    @abstractmethod
    def decide(self, state: State) -> Tensor:
        """Class logits, N x C."""

    def concept_logits(self, state: State) -> Tensor:
        """The logits behind `read`, for the concept loss: the state's "concept_logits".

        Without that entry they are worked back from the probabilities, which can saturate.
        """
        if "concept_logits" in state:
            return state["concept_logits"]
        return inverse_activation(self.read(state), self.concept_set)

    def affine_head(self, state: State) -> tuple[Tensor, Tensor] | None:
        """Weight (C x K) and bias (C, or N x C) if the logits are affine in the concepts.

        A model that gives them gets an exact concept distance.
        """
        return None

    def answer_effects(self, state: State) -> Tensor | None:
        """How each answer alone changes the logits (N x A x C), if these changes add up.

        A model that gives them states that answers to different concepts change the logits by the
        sum of their effects, also in an edited state. Its counts of wrong answers can then be
        proven, and no answer has to be tried. The answers are those of `concept_set.answers`, and
        a soft answer has the mean effect of its values. A model with `head_takes_concepts` and an
        `affine_head` need not write this.
        """
        return None

    def without_erased(self, concepts: Tensor) -> Tensor:
        """The concepts (N x K), with NaN for those that are erased."""
        if not self.erased:
            return concepts
        kept = [[concept.name not in self.erased for concept in self.concept_set]]
        return self.concept_set.reveal(concepts, torch.tensor(kept, device=concepts.device))

    def without_erased_answers(self, effects: Tensor) -> Tensor:
        """The `answer_effects` (N x A x C), with 0 for the answers to erased concepts."""
        if not self.erased:
            return effects
        kept = [[name not in self.erased] for name, _ in self.concept_set.answers]
        return effects * torch.tensor(kept, device=effects.device)

    def refit(self, rows: RefitRows) -> None:
        """Estimate anew whatever depends on the backbone's features but is not learnt by the loss.

        `train` and `harden` call it once when they have trained the model, without gradients.
        """
        if recalibrate := getattr(self, "recalibrate", None):  # the form in which it was released
            recalibrate(lambda: rows.features)

    @torch.no_grad()
    def predict(
        self,
        x: Tensor | np.ndarray | pd.DataFrame | Sequence[str | Path | Image],
        edits: Edits | None = None,
    ) -> Prediction:
        """Classify raw inputs, after setting any concepts that `edits` names.

        Args:
            x: A batch of inputs; for a model of text, a list of strings. A model of a table also
                takes a DataFrame, whose columns go by name and are encoded as in training. A model
                of images also takes paths and PIL images, and applies its own preprocessing.
            edits: A dict or DataFrame from concept names to a value's name, a probability (a
                float), or a list with one of those (or None) for each row. Or an N x K tensor of
                probabilities, in which NaN leaves a concept alone.
        """
        batch = self.checked_inputs(x)
        values = None if edits is None else as_edit_tensor(edits, self.concept_set, len(batch))
        with evaluating(self):
            state = self.encode(batch)
            state = state if values is None else self.edit(state, values)
            logits, concepts = self.decide(state), self.read(state)
        check_logits(logits, lambda row: f"row {row}")
        return Prediction(logits, concepts, self.classes, self.concept_names)

    def checked_inputs(self, x: Any) -> Batch:
        """Raw inputs as a batch for `encode`, or an error that says what is wrong with them."""
        if self.schema.takes_text:
            return checked_texts(x)
        if isinstance(x, pd.DataFrame) and self.schema.input_columns:
            x = frame_inputs(x, self.schema)
        if is_image_shape(self.schema.input_shape) and (
            images := GivenImages.from_argument(x, self.schema)
        ):
            return images.take(torch.arange(len(images)))
        x = as_tensor(x, "inputs")
        if x.shape[1:] != self.schema.input_shape:
            advice = ""
            if is_image_shape(self.schema.input_shape) and x.ndim == 4:
                advice = (
                    " For the model's own resize and crop, give paths or PIL images, or take the "
                    "tensor from `data.aligned_to(model.schema).inputs`."
                )
            raise LeverError(
                f"The model takes a batch of inputs, each of shape {self.schema.input_shape}, "
                f"but got a tensor of shape {tuple(x.shape)}.{advice}"
            )
        check_finite(x)
        return x

    def save(self, folder: str | Path, *, overwrite: bool = False) -> None:
        """Write a folder that `conceptlever.load` opens."""
        on_rank_zero(lambda: self._write(Path(folder), overwrite))

    def _write(self, folder: Path, overwrite: bool) -> None:
        check_writable(folder, overwrite)
        check_finite_weights(self, "The model is not saved")
        try:
            json.dumps(self.settings)
        except TypeError as error:
            raise LeverError(f"Only plain values can be saved as settings: {error}") from error
        arguments = list(inspect.signature(type(self).__init__).parameters.values())[3:]
        named = {a.name for a in arguments if a.kind not in (a.VAR_POSITIONAL, a.VAR_KEYWORD)}
        if lost := sorted(named - set(self.settings)):
            message = (
                "%s does not pass %s on to LeverModel.__init__, so `load` will not restore it."
            )
            logging.getLogger(__name__).warning(message, self.kind, listed(lost))
        description = {
            "kind": self.kind,
            "settings": self.settings,
            "backbone": self.backbone.to_json(),
            "schema": self.schema.to_json(),
            "method": self.method,
        }
        tokeniser = self.backbone.tokeniser
        definition = None if tokeniser is None else tokeniser.definition
        write_folder(folder, description, self.state_dict(), definition, overwrite)


def _unedited(state: State) -> State:
    kept = {
        k: value
        for k, value in state.items()
        if k != EDITS_KEY and not k.startswith(ORIGINAL_PREFIX)
    }
    return kept | {
        k.removeprefix(ORIGINAL_PREFIX): v
        for k, v in state.items()
        if k.startswith(ORIGINAL_PREFIX)
    }


def require_lever(model: object) -> None:
    if not isinstance(model, LeverModel):
        raise LeverError(
            f"A {type(model).__name__} has no lever yet. Give it one with `attach` first."
        )
