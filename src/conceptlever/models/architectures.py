"""Networks that can be built again from a few plain values, and so saved whole."""

import math
from collections import OrderedDict
from dataclasses import dataclass
from typing import Any

from torch import nn

from conceptlever.errors import LeverError, unknown_name
from conceptlever.models.layers import Standardise, make_head

SMALL_WIDTH = 128
MLP_WIDTH = 256


@dataclass(frozen=True)
class Blueprint:
    """Names an architecture.

    Attributes:
        name: "small", "mlp", or the name of a timm model.
        classes: The number of logits; with 0, the network ends at its features.
        head: "linear" or "mlp" puts a head of ours on the features, as the layers `features` and
            `head`. None keeps timm's own classifier.
    """

    name: str
    input_shape: tuple[int, ...]
    classes: int = 0
    head: str | None = None

    @property
    def is_built_in(self) -> bool:
        return self.name in ("small", "mlp")

    @classmethod
    def from_json(cls, saved: dict[str, Any]) -> "Blueprint":
        return cls(**{**saved, "input_shape": tuple(saved["input_shape"])})

    def build(self, pretrained: bool = False) -> nn.Module:
        if self.head is None:
            return self._body(self.classes, pretrained)[0]
        features, width = self._body(0, pretrained)
        head = nn.Sequential(Standardise(width), make_head(width, self.classes, self.head))
        return nn.Sequential(OrderedDict(features=features, head=head))

    def _body(self, classes: int, pretrained: bool) -> tuple[nn.Module, int]:
        if self.name == "mlp":
            return _mlp(self.input_shape, MLP_WIDTH, blocks=3), MLP_WIDTH
        if self.name == "small" and len(self.input_shape) == 3:
            return _small_cnn(self.input_shape), SMALL_WIDTH
        if self.name == "small":
            return _mlp(self.input_shape, SMALL_WIDTH, blocks=1), SMALL_WIDTH
        network = _timm_model(self.name, self.input_shape, classes, pretrained)
        return network, getattr(network, "head_hidden_size", network.num_features)


def _mlp(shape: tuple[int, ...], width: int, blocks: int) -> nn.Module:
    layers: list[nn.Module] = [nn.Flatten()]
    for before in [math.prod(shape)] + [width] * (blocks - 1):
        layers += [nn.Linear(before, width), nn.ReLU(), nn.Dropout(0.05), nn.BatchNorm1d(width)]
    return nn.Sequential(*layers, nn.Linear(width, width), nn.ReLU())


def _small_cnn(shape: tuple[int, ...]) -> nn.Module:
    """Strided convolutions down to 4 x 4 pixels or fewer, then one dense layer."""
    channels, height, width = 16, shape[1], shape[2]
    layers: list[nn.Module] = [nn.Conv2d(shape[0], channels, 3, padding=1), nn.ReLU()]
    while max(height, width) > 4:
        wider = min(2 * channels, 64)
        layers += [nn.Conv2d(channels, wider, 3, stride=2, padding=1), nn.ReLU()]
        channels, height, width = wider, (height + 1) // 2, (width + 1) // 2
    dense = nn.Linear(channels * height * width, SMALL_WIDTH)
    return nn.Sequential(*layers, nn.Flatten(), dense, nn.ReLU())


def _timm_model(name: str, shape: tuple[int, ...], classes: int, pretrained: bool) -> Any:
    import timm  # slow to import, and the built-in networks do without it

    # Registered names only: timm would follow a "hf-hub:" name that a model folder gave it.
    if not timm.is_model(name) or ":" in name:
        raise unknown_name("backbone", name, ["small", "mlp", *timm.list_models()])
    if len(shape) != 3:
        raise LeverError(f"{name} takes images, but the inputs' shape is {shape}. Use 'small'.")
    try:
        return timm.create_model(
            name, pretrained=pretrained, num_classes=classes, in_chans=shape[0]
        )
    except Exception as error:  # timm and the hub raise many types for a failed download
        raise LeverError(f"Cannot get the timm model {name!r}: {error}") from error


def timm_normalisation(network: nn.Module) -> tuple[list[float], list[float]] | None:
    """The channel means and deviations that a timm network expects, if it is or holds one."""
    for module in network.modules():
        if config := getattr(module, "pretrained_cfg", None):
            return list(config["mean"]), list(config["std"])
    return None
