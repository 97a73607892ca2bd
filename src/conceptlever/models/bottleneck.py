"""The concept bottleneck model (Koh et al., 2020): the head sees concepts alone."""

import torch
from torch import Tensor, nn

from conceptlever.core.schema import Schema
from conceptlever.models.backbones.backbone import Backbone
from conceptlever.models.base import LeverModel
from conceptlever.models.layers import Probe, make_head
from conceptlever.models.state import State


class OverwritesConcepts:
    """`read` and `intervene` for a model whose state holds the probabilities as "concepts"."""

    def read(self, state: State) -> Tensor:
        return state["concepts"]

    def intervene(self, state: State, edits: Tensor) -> State:
        return {**state, "concepts": torch.where(edits.isnan(), state["concepts"], edits)}


class BottleneckModel(OverwritesConcepts, LeverModel):
    """Predicts concepts, and the class from them. An edit overwrites a concept.

    Args:
        head: "linear" or "mlp".
        hard: Round each concept to its likeliest value, so that nothing else leaks through.
        residual: Add a linear path from the features to the logits, which no edit reaches.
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
    ) -> None:
        super().__init__(schema, backbone, head=head, probe=probe, hard=hard, residual=residual)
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
        return state

    def decide(self, state: State) -> Tensor:
        return self.head(state["concepts"]) + state.get("offset", 0)

    def affine_head(self, state: State) -> tuple[Tensor, Tensor] | None:
        if not isinstance(self.head, nn.Linear):
            return None
        return self.head.weight, self.head.bias + state.get("offset", 0)
