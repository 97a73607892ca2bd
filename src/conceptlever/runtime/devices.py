"""The device that work runs on."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from itertools import chain

import torch
from torch import Tensor, nn

from conceptlever.core.errors import LeverError, argument, listed
from conceptlever.runtime.processes import own_gpu

Device = str | torch.device | None

_chosen: ContextVar[torch.device | None] = ContextVar("device", default=None)


def work_device() -> torch.device:
    """The device of the enclosing `using_device`; by default CUDA where torch finds it."""
    return _chosen.get() or _of_this_rank("cuda" if torch.cuda.is_available() else "cpu")


def _of_this_rank(device: str | torch.device) -> torch.device:
    """Under a launcher, a bare "cuda" means this process's own GPU."""
    if str(device) == "cuda" and (count := torch.cuda.device_count()):
        index = own_gpu(count)
        device = device if index is None else f"cuda:{index}"
    return torch.device(device)


@contextmanager
def using_device(device: Device) -> Iterator[None]:
    """Work on this device, for a while. None changes nothing."""
    token = _chosen.set(_chosen.get() if device is None else checked_device(device))
    try:
        yield
    finally:
        _chosen.reset(token)


def checked_device(device: str | torch.device) -> torch.device:
    try:
        # Solvers work in float64, which some devices lack. Reading it back rules out "meta".
        torch.zeros(1, dtype=torch.float64, device=_of_this_rank(device)).item()
    except Exception as error:  # each of torch's backends raises a type of its own
        choices = ["cpu", *(f"cuda:{index}" for index in range(torch.cuda.device_count()))]
        raise LeverError(
            f"Cannot work on {argument('device', str(device))}. This machine has "
            f"{listed(choices)}. torch says: {str(error).splitlines()[0][:200]}"
        ) from error
    return _of_this_rank(device)


def reference_tensor(module: nn.Module) -> Tensor:
    """A tensor with the module's device and floating-point type, for use in `.to()`."""
    floats = (t for t in chain(module.parameters(), module.buffers()) if t.is_floating_point())
    return next(floats, torch.empty(0))
