"""Stops a wrong size in a model's description from taking all memory."""

import math
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode

from conceptlever.core.errors import LeverError

# The functions with which layers make their tensors.
FACTORIES = (torch.empty, torch.zeros, torch.ones, torch.full, torch.rand, torch.randn)
# How many numbers a model may make besides twice those saved, for masks and other unsaved tables.
UNSAVED = 2**27
# A tensor counts as at least this many numbers, so that countless tiny layers are stopped too.
LEAST = 2**12


class SizeLimit(TorchFunctionMode):
    """Inside it, making tensors that the saved weights cannot fill fails before memory is taken.

    Building on the meta device would be exact, but many networks compute while they are built.
    """

    def __init__(self, weights: Mapping[str, Tensor], folder: Path) -> None:
        super().__init__()
        self.folder, self.saved = folder, sum(tensor.numel() for tensor in weights.values())
        self.left = 2 * (self.saved + LEAST * len(weights)) + UNSAVED

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        if func in FACTORIES:
            first = kwargs.get("size", args[0] if args else ())
            shape = tuple(first if isinstance(first, tuple | list) else args)
            if all(isinstance(side, int) for side in shape):
                self.left -= max(math.prod(shape), LEAST)
            if self.left < 0:
                raise LeverError(
                    f"The weights in {self.folder} do not fit its model.json. They are "
                    f"{self.saved:,} numbers, but it describes a far larger model, with a tensor "
                    f"of shape {shape}."
                )
        return func(*args, **kwargs)
