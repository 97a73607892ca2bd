"""What `erase` makes: a model whose class no longer rests on some concepts."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn

from conceptlever.core.errors import unknown_name
from conceptlever.core.schema import Schema
from conceptlever.models.backbones.backbone import Backbone
from conceptlever.models.base import LeverModel, RefitRows
from conceptlever.models.layers import Probe
from conceptlever.models.registry import build_model
from conceptlever.models.state import State

# The state's entries for the erased concepts. Each is N x K, and its other columns are not used.
READINGS, LOGITS = "erased concepts", "erased concept logits"


class Eraser(nn.Module):
    """Takes `rank` directions out of the features: z - (z - mean) @ coordinates @ directions.

    It changes nothing until it is fitted.
    """

    mean: Tensor
    coordinates: Tensor
    directions: Tensor

    def __init__(self, width: int, rank: int) -> None:
        super().__init__()
        self.register_buffer("mean", torch.zeros(width))
        self.register_buffer("coordinates", torch.zeros(width, rank))
        self.register_buffer("directions", torch.zeros(rank, width))

    def forward(self, features: State) -> State:
        z = features["z"]
        return {**features, "z": z - (z - self.mean) @ self.coordinates @ self.directions}


class ErasedModel(LeverModel):
    """A base model that is given features from which some concepts have been erased.

    These concepts are still read, by a probe of their own on the features as they were. But neither
    their readings nor their edits reach the base model. A head that takes concepts gets a constant
    in their place.

    Args:
        erased: The names of the concepts.

    Attributes:
        constants: What the head gets for each erased concept's columns.
    """

    kind = "erased"
    constants: Tensor

    def __init__(
        self,
        schema: Schema,
        backbone: Backbone,
        base: str,
        base_settings: dict[str, Any],
        erased: list[str],
    ) -> None:
        super().__init__(schema, backbone, base=base, base_settings=base_settings, erased=erased)
        concepts = schema.concepts
        for name in set(erased) - set(concepts.by_name):
            raise unknown_name("concept", name, concepts.by_name)
        self.erased, self.base = tuple(erased), build_model(base, schema, backbone, base_settings)
        for flag in ("head_takes_concepts", "edits_activation", "reads_concepts"):
            setattr(self, flag, getattr(self.base, flag))
        # The base holds the backbone too. Registered twice, its weights would be saved twice.
        vars(self)["backbone"] = self._modules.pop("backbone")
        rank = sum(len(concepts.by_name[name].values) - 1 for name in erased)
        self.eraser = Eraser(backbone.width, rank)
        self.probe = Probe(backbone.width, concepts.width)
        self.register_buffer("constants", concepts.activate(torch.zeros(1, concepts.width))[0])

    @classmethod
    def around(cls, base: LeverModel, names: list[str]) -> "ErasedModel":
        """An unfitted one. What `base` has erased already is erased together with `names`."""
        if isinstance(base, cls):
            base, names = base.base, list(dict.fromkeys([*base.erased, *names]))
        model = cls(base.schema, base.backbone, base.kind, base.settings, names)
        model.base = base
        return model

    def refit(self, rows: RefitRows) -> None:
        self.base.refit(rows.fit_erased_model(self))
        self.settings["base_settings"] = self.base.settings

    def lift(self, features: State) -> State:
        state, logits = self.base.lift(self.eraser(features)), self.probe(features["z"])
        if self.head_takes_concepts:
            given = self.base.with_readings(state, self.fixed_readings.expand_as(logits))
            # Without the record of that edit, as this is where later edits start from.
            state = {key: given[key] for key in state}
        return {**state, LOGITS: logits, READINGS: self.concept_set.activate(logits)}

    def read(self, state: State) -> Tensor:
        return state[READINGS].where(self._is_erased, self.base.read(state))

    def concept_logits(self, state: State) -> Tensor:
        return state[LOGITS].where(self._is_erased, self.base.concept_logits(state))

    def edit(self, state: State, edits: Tensor) -> State:
        return self._by_base(self.base.edit, state, edits)

    def intervene(self, state: State, edits: Tensor) -> State:
        return self._by_base(self.base.intervene, state, edits)

    def with_readings(self, state: State, concepts: Tensor) -> State:
        return self._by_base(self.base.with_readings, state, concepts)

    def _by_base(
        self, step: Callable[[State, Tensor], State], state: State, edits: Tensor
    ) -> State:
        """Erased concepts are overwritten, and the base model takes this step for the others."""
        edits = self.concept_set.complete(edits.to(self.constants), state[READINGS])
        readings = torch.where(edits.isnan(), state[READINGS], edits)
        edited = step(state, self.without_erased(edits))
        return {**edited, LOGITS: state[LOGITS], READINGS: readings}

    def decide(self, state: State) -> Tensor:
        return self.base.decide(state)

    def affine_head(self, state: State) -> tuple[Tensor, Tensor] | None:
        if (head := self.base.affine_head(state)) is None:
            return None
        weight, bias = head
        return weight * ~self._is_erased, bias + weight @ (self.constants * self._is_erased)

    def answer_effects(self, state: State) -> Tensor | None:
        effects = self.base.answer_effects(state)
        return None if effects is None else self.without_erased_answers(effects)

    @property
    def fixed_readings(self) -> Tensor:
        """The `constants` of the erased concepts, and NaN in the other columns (K)."""
        return self.constants.where(self._is_erased, torch.nan)

    @property
    def _is_erased(self) -> Tensor:
        """For each column, whether it belongs to an erased concept."""
        return self.without_erased(torch.zeros_like(self.constants)[None])[0].isnan()
