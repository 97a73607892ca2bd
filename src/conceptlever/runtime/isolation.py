"""Leaves the caller's modules, gradient mode and random number generators as they were."""

from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from typing import TypeVar

import torch
from torch import nn

from conceptlever.core.errors import LeverError
from conceptlever.runtime.copying import copy_of
from conceptlever.runtime.devices import reference_tensor, work_device
from conceptlever.runtime.kernels import setting

M = TypeVar("M", bound=nn.Module)


def working_copy(module: M) -> M:
    """A frozen copy in eval mode, on the work device, in single precision or better."""
    dtype = torch.promote_types(reference_tensor(module).dtype, torch.float32)
    ours = without_hub_kernels(copy_of(module)).to(work_device(), dtype)
    for parameter in ours.parameters():  # TorchScript has no `requires_grad_`
        parameter.requires_grad_(False)
    try:
        return ours.eval()
    except NotImplementedError as error:
        raise LeverError(
            "The network has no eval mode, as is so for a program from torch.export. Give the "
            "module that it was made from."
        ) from error


def without_hub_kernels(module: M) -> M:
    """On CUDA, transformers would download and run kernels when a model changes its mode."""
    for part in module.modules():
        if hasattr(part, "set_use_kernels") and part.use_kernels:
            part.use_kernels = False  # type: ignore[assignment]
    return module


def without_cudnn_for_rnns(module: nn.Module) -> AbstractContextManager[None]:
    """Turns cuDNN off for a recurrent network, where it has no backward pass in eval mode."""
    if any(isinstance(layer, nn.RNNBase) for layer in module.modules()):
        return setting(torch.backends.cudnn, "enabled", False)
    return nullcontext()


@contextmanager
def isolated(seed: int = 0) -> Iterator[None]:
    """Seeded, with gradients on and autocast off, whatever the caller has set."""
    with (
        torch.random.fork_rng(devices=range(torch.cuda.device_count())),
        torch.inference_mode(False),
        torch.enable_grad(),
        torch.autocast(work_device().type, enabled=False),
    ):
        if torch.cuda.is_available() or work_device().type != "cpu":
            torch.manual_seed(seed)
        else:
            # `manual_seed` would also format a stack trace for each kind of device that is absent.
            torch.default_generator.manual_seed(int(seed))
        yield


@contextmanager
def evaluating(module: nn.Module) -> Iterator[None]:
    """Eval mode, after which each layer gets its own mode back."""
    modes = [(layer, layer.training) for layer in module.modules()]
    module.eval()
    try:
        yield
    finally:
        for layer, mode in modes:
            layer.training = mode
