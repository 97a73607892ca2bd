"""Copies a network as it is found in a training script: compiled, wrapped, pruned or just run."""

import copy
from collections.abc import Iterable
from typing import Any, TypeVar

import torch
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode

from conceptlever.core.errors import LeverError

M = TypeVar("M", bound=nn.Module)

# The names under which DataParallel, DistributedDataParallel and torch.compile hold a network.
WRAPPERS = ("module", "_orig_mod")


def copy_of(module: M, shared: Iterable[Tensor] = ()) -> M:
    """A deep copy that runs on one device. The `shared` tensors are not copied."""
    try:
        # With gradients on, the copies of TorchScript's parameters would lead to the originals.
        with torch.no_grad(), _Detaching():
            ours = copy.deepcopy(module, {id(tensor): tensor for tensor in shared})
    except (TypeError, RuntimeError, AttributeError) as error:
        raise LeverError(
            f"The network cannot be copied: {error}. Give one that `copy.deepcopy` can copy."
        ) from error
    for part in ours.modules():
        if isinstance(part, nn.DataParallel):
            part.device_ids = []
        # After `net.forward = torch.compile(net.forward)`, the copy would run the original.
        if hasattr(vars(part).get("forward"), "_torchdynamo_orig_callable"):
            del part.forward
    return ours


class _Detaching(TorchFunctionMode):
    """Lets `deepcopy` copy a computed tensor, such as a pruned weight or a kept activation."""

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if func is Tensor.__deepcopy__ and not args[0].is_leaf:
            return args[0].detach().clone()
        return func(*args, **kwargs or {})


def innermost(module: nn.Module) -> nn.Module:
    """The network inside any DataParallel, DistributedDataParallel or torch.compile around it."""
    parallel = type(module) in (nn.DataParallel, nn.parallel.DistributedDataParallel)
    if parallel or _is_compiled(module):
        return innermost(module.get_submodule("module" if parallel else "_orig_mod"))
    return module


def unwrapped(module: nn.Module) -> nn.Module:
    """The innermost network, whose parts are unwrapped too, in place. So give it a copy.

    A part in DataParallel stays there unless it is in a `Sequential`, as its parent's code may
    ask for `part.module`.
    """
    module = innermost(module)
    for name, part in list(module._modules.items()):
        if part is not None and not isinstance(part, torch.jit.ScriptModule):
            inner = unwrapped(part)
            if type(module) is nn.Sequential or _is_compiled(part):
                module._modules[name] = inner
    return module


def _is_compiled(module: nn.Module) -> bool:
    # Not by its class, as importing torch._dynamo takes a second.
    return "_orig_mod" in module._modules


def without_wrappers(name: str) -> str:
    """The name of a layer or a weight, as it is in a network that nothing wraps."""
    return ".".join(part for part in name.split(".") if part not in WRAPPERS)
