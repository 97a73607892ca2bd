"""A black box with a probe (Laguna et al., 2024): an edit moves the activation."""

from torch import Tensor, nn

from conceptlever.core.errors import unknown_name
from conceptlever.core.schema import Schema
from conceptlever.models.backbones.backbone import Backbone
from conceptlever.models.base import LeverModel, RefitRows
from conceptlever.models.layers import Probe
from conceptlever.models.state import State
from conceptlever.solvers.edit.any_probe import DISTANCES, edit_through
from conceptlever.solvers.edit.linear_probe import edit_representation


class ProbedModel(LeverModel):
    """A network that decides as it always did, and a probe that reads one of its layers.

    An edit finds the nearest activation that the probe reads as asked. Nearness is measured in
    standard deviations of each unit. In raw units the cheapest change would lie along units that
    hardly vary, which the rest of the network has learnt to ignore.

    Args:
        strength: How much matching the edit counts, against staying near the activation.
        probe: "linear" or "nonlinear".
        distance: "euclidean" or "cosine".
    """

    kind = "probed"
    edits_activation = True

    def __init__(
        self,
        schema: Schema,
        backbone: Backbone,
        strength: float = 1.0,
        probe: str = "linear",
        distance: str = "euclidean",
    ) -> None:
        if distance not in DISTANCES:
            raise unknown_name("distance", distance, DISTANCES)
        super().__init__(schema, backbone, strength=strength, probe=probe, distance=distance)
        self.probe = Probe(backbone.width, schema.concepts.width, probe)

    def lift(self, features: State) -> State:
        return features

    def concept_logits(self, state: State) -> Tensor:
        return self.probe(state["z"])

    def read(self, state: State) -> Tensor:
        return self.concept_set.activate(self.concept_logits(state))

    def intervene(self, state: State, edits: Tensor) -> State:
        start, net = self.probe.standardise(state["z"]), self.probe.net
        strength, groups = self.settings["strength"], self.concept_set.groups
        if isinstance(net, nn.Linear) and self.settings["distance"] == "euclidean":
            end = edit_representation(start, net.weight, net.bias, edits, strength, groups).z
        else:
            end = edit_through(start, net, edits, strength, groups, self.settings["distance"]).z
        return {**state, "z": state["z"] + (end - start) * self.probe.standardise.scale}

    def decide(self, state: State) -> Tensor:
        return self.backbone.run_tail(state)

    def refit(self, rows: RefitRows) -> None:
        rows.fit_probe(self)
