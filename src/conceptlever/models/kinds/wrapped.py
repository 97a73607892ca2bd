"""A concept bottleneck model that was trained elsewhere."""

import torch
from torch import Tensor, nn

from conceptlever.core.errors import unknown_name
from conceptlever.core.schema import Schema
from conceptlever.models.backbones.backbone import Backbone
from conceptlever.models.base import LeverModel, RefitRows
from conceptlever.models.layers import inverse_activation
from conceptlever.models.state import State

FORMS = ("logits", "probabilities")
# A concept that is set reaches the head with at least this logit: a probability of 95%.
SURE = 3.0
TINY = 1e-30
# The last layers of a head that change no decision.
SQUASHERS = (nn.Softmax, nn.LogSoftmax, nn.Sigmoid)


class WrappedModel(LeverModel):
    """A user's concept predictor and head. The backbone holds both, and is cut between them.

    A head on logits cannot be given 0 or 1. It gets the 5th or 95th percentile of that concept's
    logits instead (Koh et al., 2020), or the row's own logit where that is further out.

    Args:
        gives: What the predictor gives: "logits" or "probabilities".
        takes: What the head takes, likewise.
    """

    kind = "wrapped"
    head_takes_concepts = True
    extremes: Tensor

    def __init__(self, schema: Schema, backbone: Backbone, gives: str, takes: str) -> None:
        for form in {gives, takes} - set(FORMS):
            raise unknown_name("form of concepts", form, FORMS)
        super().__init__(schema, backbone, gives=gives, takes=takes)
        self.register_buffer("extremes", torch.zeros(2, schema.concepts.width))

    def lift(self, features: State) -> State:
        z, names = features["z"], self.concept_set
        if self.settings["gives"] == "logits":
            return self._state(names.activate(z), z)
        # Only an attacker's changes to a table of activations can leave the range.
        z = z.clamp(0, 1)
        concepts = (
            names.from_value_weights(names.to_value_probabilities(z) + TINY) if names.groups else z
        )
        return self._state(concepts, inverse_activation(concepts, names))

    def _state(self, concepts: Tensor, logits: Tensor) -> State:
        given = logits if self.settings["takes"] == "logits" else concepts
        return {"concepts": concepts, "concept_logits": logits, "head_input": given}

    def read(self, state: State) -> Tensor:
        return state["concepts"]

    def intervene(self, state: State, edits: Tensor) -> State:
        concepts = torch.where(edits.isnan(), state["concepts"], edits)
        if self.settings["takes"] == "probabilities":
            return {**state, "concepts": concepts, "head_input": concepts}
        own = state["concept_logits"]
        odds = concepts.clamp(min=TINY).log() - (1 - concepts).clamp(min=TINY).log()
        low, high = self.extremes
        logits = (odds + self._even_odds(own)).clamp(own.minimum(low), own.maximum(high))
        given = torch.where(edits.isnan(), state["head_input"], logits)
        return {**state, "concepts": concepts, "head_input": given}

    def decide(self, state: State) -> Tensor:
        return self.backbone.run_tail({"z": state["head_input"]})

    def affine_head(self, state: State) -> tuple[Tensor, Tensor] | None:
        head = self.backbone.network.get_submodule("head")
        layers = list(head) if type(head) is nn.Sequential else [head]
        if self.backbone.outputs.call == -1 and type(layers[-1]) in SQUASHERS:
            layers.pop()
        head = layers[0] if len(layers) == 1 else head
        # A subclass may compute anything.
        if self.settings["takes"] == "logits" or type(head) is not nn.Linear:
            return None
        if head._forward_pre_hooks:  # a pruned or normed weight is computed when the layer runs
            head(state["head_input"][:1])
        weight = head.weight
        bias = weight.new_zeros(len(weight)) if head.bias is None else head.bias
        if len(weight) == 1:
            return torch.cat([0 * weight, weight]), torch.cat([0 * bias, bias])
        return weight, bias

    def refit(self, rows: RefitRows) -> None:
        self.fit_extremes(rows.features)

    def fit_extremes(self, features: State) -> None:
        """Find the logits that stand for "no" and for "yes" in each column."""
        logits = self.lift(features)["concept_logits"]
        shares = torch.tensor([0.05, 0.95]).to(logits)
        low, high = torch.stack([column.quantile(shares) for column in logits.T], dim=1)
        even = self._even_odds(logits).median(0).values
        self.extremes.copy_(torch.stack([low.minimum(even - SURE), high.maximum(even + SURE)]))

    def _even_odds(self, logits: Tensor) -> Tensor:
        """For each column, the logit at which it has a probability of 0.5 within its group."""
        even = torch.zeros_like(logits)
        for group in self.concept_set.groups:
            itself = torch.eye(len(group), dtype=torch.bool, device=logits.device)
            even[:, group] = torch.where(itself, -torch.inf, logits[:, None, group]).logsumexp(2)
        return even
