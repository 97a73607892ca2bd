"""A black box with a probe (Laguna et al., 2024): an edit moves the activation."""

from typing import cast

from torch import Tensor, nn

from conceptlever.data.schema import Schema
from conceptlever.models.backbone import Backbone
from conceptlever.models.base import LeverModel
from conceptlever.models.layers import Probe
from conceptlever.models.state import State
from conceptlever.solvers.edit import edit_representation


class ProbedModel(LeverModel):
    """A network that decides as it always did, and a probe that reads one of its layers.

    An edit finds the nearest activation that the probe reads as asked. Nearness is measured in
    standard deviations of each unit. In raw units the cheapest change would lie along units that
    hardly vary, which the rest of the network has learnt to ignore.

    Args:
        strength: How much matching the edit counts, against staying near the activation.
    """

    kind = "probed"

    def __init__(self, schema: Schema, backbone: Backbone, strength: float = 1.0) -> None:
        super().__init__(schema, backbone, strength=strength)
        self.probe = Probe(backbone.width, schema.concepts.width)

    def lift(self, features: State) -> State:
        return features

    def read(self, state: State) -> Tensor:
        return self.concept_set.activate(self.probe(state["z"]))

    def _edit(self, state: State, edits: Tensor) -> State:
        start, net = self.probe.standardise(state["z"]), cast(nn.Linear, self.probe.net)
        strength, groups = self.settings["strength"], self.concept_set.groups
        end = edit_representation(start, net.weight, net.bias, edits, strength, groups).z
        return {**state, "z": state["z"] + (end - start) * self.probe.standardise.scale}

    def decide(self, state: State) -> Tensor:
        return self.backbone.finish(state)
