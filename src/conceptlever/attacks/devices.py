"""Runs an attack on the device that the caller names, and brings its result back."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from typing import TypeVar

import torch
from torch import Tensor, nn

from conceptlever.runtime.copying import copy_of
from conceptlever.runtime.devices import Device, reference_tensor, using_device, work_device
from conceptlever.runtime.isolation import without_hub_kernels

M = TypeVar("M", bound=nn.Module)
R = TypeVar("R")


@contextmanager
def on_device(net: M, device: Device) -> Iterator[M]:
    """The network itself if it is on `device` or none is given, and otherwise a copy that is.

    Unlike `working_copy`, this keeps the precision, so an attack's result holds for the original.
    """
    with using_device(device):
        if device is not None and reference_tensor(net).device != work_device():
            net = without_hub_kernels(copy_of(net)).to(work_device())
        yield net


def result_on(device: torch.device, result: R) -> R:
    """A result's dataclass with its tensors on `device`. None stays None."""
    if result is None:
        return result
    tensors = {name: v.to(device) for name, v in vars(result).items() if isinstance(v, Tensor)}
    return replace(result, **tensors)  # type: ignore[type-var]
