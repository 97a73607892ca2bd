"""Small modules that several kinds of model share."""

from itertools import pairwise

import torch
from torch import Tensor, nn

from conceptlever.core.concepts import ConceptSet
from conceptlever.core.errors import unknown_name

HEAD_WIDTH = 256


class Standardise(nn.Module):
    """(x - mean) / scale along dimension 1. It changes nothing until it is set or fitted.

    Args:
        bgr: Reverse that dimension first, for a network that takes blue, green and red.
    """

    mean: Tensor
    scale: Tensor

    def __init__(self, width: int, bgr: bool = False) -> None:
        super().__init__()
        self.bgr = bgr
        self.register_buffer("mean", torch.zeros(width))
        self.register_buffer("scale", torch.ones(width))

    def forward(self, x: Tensor) -> Tensor:
        shape = (-1, *[1] * (x.ndim - 2))
        x = x.flip(1) if self.bgr else x
        return (x - self.mean.view(shape)) / self.scale.view(shape)

    def set(self, mean: Tensor, scale: Tensor) -> None:
        self.mean.copy_(mean)
        self.scale.copy_(torch.where(scale > 0, scale, 1))

    def fit(self, activations: Tensor) -> None:
        # Without a floor, a unit that hardly ever fires would be huge on a row where it does.
        spread = activations.std(0, correction=0)
        self.set(activations.mean(0), spread.clamp(min=0.1 * float(spread.median())))


class Probe(nn.Module):
    """Standardises activations, and then applies a linear layer or an MLP."""

    def __init__(self, width: int, columns: int, kind: str = "linear") -> None:
        super().__init__()
        if kind not in ("linear", "nonlinear"):
            raise unknown_name("probe", kind, ("linear", "nonlinear"))
        hidden = [] if kind == "linear" else [(width + columns) // 2] * 2
        self.standardise = Standardise(width)
        self.net = perceptron([width, *hidden, columns])

    def forward(self, z: Tensor) -> Tensor:
        return self.net(self.standardise(z))


def perceptron(widths: list[int]) -> nn.Module:
    """Linear layers with ReLU between; a bare `nn.Linear` where there is only one."""
    layers: list[nn.Module] = []
    for before, after in pairwise(widths):
        layers += [nn.Linear(before, after), nn.ReLU()]
    return layers[0] if len(widths) == 2 else nn.Sequential(*layers[:-1])


def make_head(width: int, classes: int, kind: str) -> nn.Module:
    if kind not in ("linear", "mlp"):
        raise unknown_name("head", kind, ("linear", "mlp"))
    return perceptron([width, classes] if kind == "linear" else [width, HEAD_WIDTH, classes])


def inverse_activation(probabilities: Tensor, concepts: ConceptSet) -> Tensor:
    """The inverse of `ConceptSet.activate`: log-odds, or log-probabilities within a group."""
    logs = probabilities.clamp(1e-7, 1).log()
    odds = logs - (1 - probabilities).clamp(min=1e-7).log()
    return logs.where(concepts.layout(logs.device).grouped, odds)
