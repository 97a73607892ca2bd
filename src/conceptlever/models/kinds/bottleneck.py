"""The concept bottleneck model (Koh et al., 2020): the head sees concepts alone."""

import torch
from torch import Tensor, nn

from conceptlever.core.concepts import ConceptSet
from conceptlever.core.schema import Schema
from conceptlever.models.backbones.backbone import Backbone
from conceptlever.models.base import LeverModel, RefitRows
from conceptlever.models.layers import Probe, make_head
from conceptlever.models.state import State


class OverwritesConcepts:
    """`read` and `intervene` for a model whose state holds the probabilities as "concepts"."""

    def read(self, state: State) -> Tensor:
        return state["concepts"]

    def intervene(self, state: State, edits: Tensor) -> State:
        return {**state, "concepts": torch.where(edits.isnan(), state["concepts"], edits)}


class BottleneckModel(OverwritesConcepts, LeverModel):
    """Predicts concepts, and the class from them. An edit overwrites a concept, or with less
    than full trust moves it towards the answer.

    Args:
        head: "linear" or "mlp".
        hard: Round each concept to its likeliest value, so that nothing else leaks through.
        residual: Add a linear path from the features to the logits, which no edit reaches.
        trust: The head is given reading + trust * (answer - reading): the linear Bayes estimate
            from two noisy views of a concept. `read` shows the answer itself.
    """

    kind = "bottleneck"
    head_takes_concepts = True

    def __init__(
        self,
        schema: Schema,
        backbone: Backbone,
        head: str = "linear",
        probe: str = "linear",
        hard: bool = False,
        residual: bool = False,
        trust: float = 1.0,
    ) -> None:
        super().__init__(
            schema, backbone, head=head, probe=probe, hard=hard, residual=residual, trust=trust
        )
        # The concept layer. Its name is part of the saved format.
        self.probe = Probe(backbone.width, schema.concepts.width, probe)
        self.head = make_head(schema.concepts.width, len(schema.classes), head)
        self.residual = nn.Linear(backbone.width, len(schema.classes)) if residual else None
        if self.residual is not None:
            nn.init.zeros_(self.residual.weight)
            nn.init.zeros_(self.residual.bias)

    def lift(self, features: State) -> State:
        logits = self.probe(features["z"])
        concepts = self.concept_set.activate(logits)
        if self.settings["hard"]:
            # The straight-through estimator: rounded going forward, and the identity going back.
            concepts = self.concept_set.rounded(concepts.detach()) + (concepts - concepts.detach())
        state = {"concepts": concepts, "concept_logits": logits}
        if self.residual is not None:
            state["offset"] = self.residual(self.probe.standardise(features["z"]))
        if self.settings["trust"] < 1:
            # The part of the answers that the head is not given.
            state["doubted"] = torch.zeros_like(concepts)
        return state

    def intervene(self, state: State, edits: Tensor) -> State:
        edited = super().intervene(state, edits)
        if "doubted" in state:
            change = edited["concepts"] - state["concepts"]
            edited["doubted"] = (1 - self.settings["trust"]) * change
        return edited

    def with_readings(self, state: State, concepts: Tensor) -> State:
        edited = self.edit(state, concepts)
        if "doubted" in edited:
            edited["doubted"] = state["doubted"]
        return edited

    def decide(self, state: State) -> Tensor:
        concepts = state["concepts"] - state["doubted"] if "doubted" in state else state["concepts"]
        return self.head(concepts) + state.get("offset", 0)

    def affine_head(self, state: State) -> tuple[Tensor, Tensor] | None:
        if not isinstance(self.head, nn.Linear):
            return None
        weight, bias = self.head.weight, self.head.bias + state.get("offset", 0)
        if "doubted" in state and state["doubted"].any():
            bias = bias - state["doubted"] @ weight.T
        return weight, bias

    def answer_effects(self, state: State) -> Tensor | None:
        if not isinstance(self.head, nn.Linear):
            return None
        weight = self.settings["trust"] * self.head.weight
        return overwriting_effects(self.concept_set, weight, state["concepts"])

    def refit(self, rows: RefitRows) -> None:
        super().refit(rows)
        if self.settings["trust"] < 1:
            rows.fit_trust(self)


def overwriting_effects(concepts: ConceptSet, weight: Tensor, readings: Tensor) -> Tensor:
    """How each answer changes `readings @ weight.T` if it overwrites its concept (N x A x C)."""
    layout, weight = concepts.layout(readings.device), weight.T
    # An answer replaces its concept's part of the logits by its own column's weights, or by none.
    parts = readings.new_zeros(len(readings), len(concepts), weight.shape[1])
    parts = parts.index_add(1, layout.column_concept, readings[..., None] * weight)
    own = weight[layout.answer_column] * ~layout.answer_negated[:, None]
    return own - parts[:, layout.answer_concept]
