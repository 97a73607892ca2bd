"""The device that work runs on."""

from itertools import chain

import torch
from torch import Tensor, nn


def work_device() -> torch.device:
    return torch.device("cuda" if torch.cuda.is_available() else "cpu")


def reference_tensor(module: nn.Module) -> Tensor:
    """A tensor with the module's device and floating-point type, for use in `.to()`."""
    floats = (t for t in chain(module.parameters(), module.buffers()) if t.is_floating_point())
    return next(floats, torch.empty(0))
