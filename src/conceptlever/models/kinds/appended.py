"""Concepts appended to a representation: "fine-tuned A" of Laguna et al. (2024)."""

import torch
from torch import Tensor

from conceptlever.core.schema import Schema
from conceptlever.models.backbones.backbone import Backbone
from conceptlever.models.base import LeverModel
from conceptlever.models.kinds.bottleneck import OverwritesConcepts
from conceptlever.models.layers import make_head
from conceptlever.models.state import State


class AppendedModel(OverwritesConcepts, LeverModel):
    """A head on the activation and on whatever concepts were filled in. It predicts none itself.

    An unknown concept has all its values equally likely: 0.5 for a yes/no concept.
    """

    kind = "appended"
    reads_concepts = False

    def __init__(self, schema: Schema, backbone: Backbone, head: str = "mlp") -> None:
        super().__init__(schema, backbone, head=head)
        self.head = make_head(backbone.width + schema.concepts.width, len(schema.classes), head)

    def lift(self, features: State) -> State:
        logits = features["z"].new_zeros(features["z"].shape[0], self.concept_set.width)
        unknown = self.concept_set.activate(logits)
        return {"z": features["z"], "concepts": unknown, "concept_logits": logits}

    def decide(self, state: State) -> Tensor:
        return self.head(torch.cat([state["z"], state["concepts"]], dim=1))
