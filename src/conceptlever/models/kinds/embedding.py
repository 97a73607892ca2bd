"""The concept embedding model (Espinosa Zarlenga et al., 2022)."""

import torch.nn.functional as F
from torch import Tensor, nn

from conceptlever.core.schema import Schema
from conceptlever.models.backbones.backbone import Backbone
from conceptlever.models.base import LeverModel
from conceptlever.models.kinds.bottleneck import OverwritesConcepts
from conceptlever.models.layers import Probe, make_head
from conceptlever.models.state import State


class EmbeddingModel(OverwritesConcepts, LeverModel):
    """Each value of each concept gets a vector from the input. The head sees, for each concept,
    the mean of those vectors under its probabilities. An edit overwrites the probabilities.

    Args:
        size: The length of each vector.
    """

    kind = "embedding"
    head_takes_concepts = True

    def __init__(
        self, schema: Schema, backbone: Backbone, head: str = "linear", size: int = 16
    ) -> None:
        super().__init__(schema, backbone, head=head, size=size)
        # Gives the values' vectors. Its name is part of the saved format.
        self.probe = Probe(backbone.width, len(schema.concepts.answers) * size)
        # One scoring function for all concepts: a half for the vector of "yes", a half for "no".
        self.score = nn.Linear(2 * size, 1)
        self.head = make_head(len(schema.concepts) * size, len(schema.classes), head)

    def lift(self, features: State) -> State:
        vectors = F.leaky_relu(self.probe(features["z"])).unflatten(1, (-1, self.settings["size"]))
        layout = self.concept_set.layout(vectors.device)
        halves = self.score.weight.view(2, -1)[layout.answer_negated.long()]
        logits = self.score.bias.expand(vectors.shape[0], self.concept_set.width)
        logits = logits.index_add(1, layout.answer_column, (vectors * halves).sum(2))
        concepts = self.concept_set.activate(logits)
        return {"vectors": vectors, "concepts": concepts, "concept_logits": logits}

    def decide(self, state: State) -> Tensor:
        weighted = (
            state["vectors"] * self.concept_set.to_value_probabilities(state["concepts"])[..., None]
        )
        mixed = weighted.new_zeros(weighted.shape[0], len(self.concept_set), weighted.shape[2])
        owner = self.concept_set.layout(weighted.device).answer_concept
        return self.head(mixed.index_add(1, owner, weighted).flatten(1))
