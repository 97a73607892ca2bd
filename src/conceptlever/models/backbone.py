"""The part of a model that takes raw inputs, and whose output is worth caching."""

from dataclasses import asdict
from typing import Any

import torch
from torch import Tensor, nn

from conceptlever.errors import LeverError
from conceptlever.models.architectures import Blueprint
from conceptlever.models.cutting import Cut, as_logits, find_cut, run_graph, run_hooked, split_graph
from conceptlever.models.layers import Standardise
from conceptlever.models.runtime import sample_weight
from conceptlever.models.state import State


class Backbone(nn.Module):
    """Normalises inputs, and runs a network to its end or to a cut.

    It gives a state of *features*. Their entry "z" is N x `width`: the activation, averaged over
    positions if it is a feature map (N x d x H x W) or a token sequence (N x T x d). Other entries
    are what the tail needs besides.

    Args:
        blueprint: How to build the network again; None for a user's own class.
    """

    def __init__(
        self,
        network: nn.Module,
        normalise: Standardise | None = None,
        cut: Cut | None = None,
        blueprint: Blueprint | None = None,
        width: int = 0,
    ) -> None:
        super().__init__()
        self.network, self.normalise = network, normalise
        self.width, self.cut, self.blueprint = width, cut, blueprint
        self._graphs = split_graph(network.eval(), cut.layer) if cut and cut.traced else None

    def forward(self, x: Tensor) -> State:
        x = self.prepare(x)
        if self.cut is None:
            return {"z": self.network(x)}
        if self._graphs is None:
            return {"z": self._hooked_z(x, self.cut.layer), "input": x}
        activation = run_graph(self.network, self._graphs[0], x)
        if activation.ndim == 2:
            return {"z": activation}
        return {"z": _pooled(activation), "activation": activation}

    def prepare(self, x: Tensor) -> Tensor:
        """Raw inputs as the network takes them; always a copy, as it may work in place."""
        like = sample_weight(self)
        x = x.to(like) if x.is_floating_point() else x.to(like.device)
        return x.clone() if self.normalise is None else self.normalise(x)

    def _hooked_z(self, x: Tensor, layer: str) -> Tensor:
        seen = []

        def keep(activation: Tensor) -> Tensor:
            seen.append(_pooled(activation).clone())
            return activation

        run_hooked(self.network, layer, x.clone(), keep)
        return seen[0]

    def finish(self, state: State) -> Tensor:
        """The network's logits, had the layer given `state["z"]`."""
        if self.cut is None:
            raise LeverError("This model has no network of its own to decide: it has no black box.")
        z = state["z"]
        if self._graphs is None:
            x = state["input"].clone()
            return as_logits(run_hooked(self.network, self.cut.layer, x, lambda a: _moved(a, z)))
        activation = _moved(state.get("activation", z), z)
        return as_logits(run_graph(self.network, self._graphs[1], activation))

    def tail_parameters(self) -> list[nn.Parameter]:
        names = self.cut.tail if self.cut else ()
        modules = (self.network.get_submodule(name) for name in names)
        return list(dict.fromkeys(p for m in modules for p in m.parameters(recurse=False)))

    def front_tensors(self) -> list[Tensor]:
        """The weights and buffers that the features depend on."""
        tail = {f"network.{name}" for name in (self.cut.tail if self.cut else ())}
        return [t for name, t in self.state_dict().items() if name.rpartition(".")[0] not in tail]

    def to_json(self) -> dict[str, Any]:
        return {
            "width": self.width,
            "channels": None if self.normalise is None else len(self.normalise.mean),
            "cut": self.cut and asdict(self.cut),
            "blueprint": self.blueprint and asdict(self.blueprint),
        }

    @classmethod
    def from_json(cls, saved: dict[str, Any], network: nn.Module | None) -> "Backbone":
        """An untrained backbone. `network` is used only if there is no blueprint."""
        blueprint = saved["blueprint"] and Blueprint.from_json(saved["blueprint"])
        network = blueprint.build() if blueprint else network
        if network is None:
            raise LeverError(
                "This model was attached to a network of your own class. Give its architecture "
                "with --network module:factory (in Python, network=...)."
            )
        cut = saved["cut"] and Cut(**{**saved["cut"], "tail": tuple(saved["cut"]["tail"])})
        if cut and cut.layer not in dict(network.named_modules()):
            raise LeverError(f"The network has no layer {cut.layer!r}, where the probe sits.")
        normalise = saved["channels"] and Standardise(saved["channels"])
        return cls(network, normalise, cut, blueprint, saved["width"])

    @property
    def description(self) -> str:
        name = self.blueprint.name if self.blueprint else type(self.network).__name__
        return f"{name}, cut at {self.cut.layer}" if self.cut else name


def _pooled(activation: Tensor) -> Tensor:
    if activation.ndim == 1:
        raise LeverError("The layer gives one number for each input. Choose an earlier layer.")
    if activation.ndim == 2:
        return activation
    return activation.mean(1) if activation.ndim == 3 else activation.flatten(2).mean(2)


def _moved(activation: Tensor, z: Tensor) -> Tensor:
    """Shift every position alike, so that the activation pools to `z`. Always a new tensor."""
    if activation.ndim == 2:
        return z.clone()
    shift = z - _pooled(activation)
    if activation.ndim == 3:
        return activation + shift[:, None]
    return activation + shift.view(*shift.shape, *[1] * (activation.ndim - 2))


def make_backbone(
    network: nn.Module,
    example: Tensor,
    layer: str | None = None,
    normalisation: tuple[Any, Any] | None = None,
    blueprint: Blueprint | None = None,
) -> Backbone:
    """Wrap a network that is ours to change, and try it on a few inputs.

    Args:
        normalisation: Means and deviations along the inputs' first axis.
    """
    normalise = None
    if normalisation is not None:
        mean, scale = (torch.as_tensor(part, dtype=torch.float32) for part in normalisation)
        if mean.numel() != example.shape[1]:  # colour statistics, grey images
            mean, scale = mean.mean(), scale.mean()
        normalise = Standardise(example.shape[1]).to(sample_weight(network))
        normalise.set(mean, scale)
    with torch.no_grad():
        x = Backbone(network.eval(), normalise).prepare(example)
        cut = None if layer is None else find_cut(network, layer, x)
        backbone = Backbone(network, normalise, cut, blueprint)
        backbone.width = backbone(example)["z"].shape[1]
    return backbone.eval()
