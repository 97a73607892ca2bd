"""Prepares a network and checks its inputs, for an attack or a certificate."""

import math
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import chain
from typing import Any

import torch
from torch import Tensor, nn

from conceptlever.attacks.devices import M, on_device
from conceptlever.core.arguments import as_tensor
from conceptlever.core.errors import LeverError, argument
from conceptlever.data.inputs.base import check_finite
from conceptlever.runtime.copying import copy_of
from conceptlever.runtime.devices import Device, reference_tensor
from conceptlever.runtime.isolation import evaluating, isolated, without_cudnn_for_rnns
from conceptlever.runtime.kernels import full_precision, setting


@contextmanager
def ready_for_attack(net: M, seed: int = 0, device: Device = None) -> Iterator[M]:
    """The network in eval mode, seeded, with gradients on and TF32 off. All is restored after."""
    if not isinstance(net, nn.Module):
        raise LeverError(f"Expected a torch.nn.Module, but got a {type(net).__name__}.")
    with (
        on_device(net, device) as net,
        isolated(seed),
        full_precision(),
        # cuDNN would time its kernels anew whenever a batch shrinks.
        setting(torch.backends.cudnn, "benchmark", False),
        without_cudnn_for_rnns(net),
    ):
        # Weights made in inference mode cannot take part in a backward pass, but their copies can.
        if any(t.is_inference() for t in chain(net.parameters(), net.buffers())):
            net = copy_of(net)
        with evaluating(net):
            yield net


def check_budget(norm: float, epsilon: float | None = None) -> None:
    if norm not in (2, math.inf):
        raise LeverError(f"{argument('norm')} must be 2 or inf, not {norm!r}.")
    if epsilon is not None and not 0 < epsilon < math.inf:
        raise LeverError(f"{argument('epsilon')} must be a number above 0, not {epsilon!r}.")


def checked_inputs(net: nn.Module, x: Any) -> Tensor:
    x = as_tensor(x, "inputs").detach()
    for what, dtype in (("inputs are", x.dtype), ("network is", reference_tensor(net).dtype)):
        if dtype not in (torch.float32, torch.float64):
            raise LeverError(
                f"The {what} {dtype}, in which a small change cannot be verified. Use float32 or "
                "float64, with images from 0 to 1."
            )
    if x.ndim < 2 or not x.numel():
        raise LeverError(f"Expected a batch of inputs, N x ..., but got shape {tuple(x.shape)}.")
    check_finite(x)
    return x


def working_like(net: nn.Module, x: Tensor) -> Tensor:
    """A tensor with the network's device and dtype; `x` itself if the network has no weights."""
    weight = reference_tensor(net).detach()
    return weight if weight.numel() else x
