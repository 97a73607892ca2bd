"""Follows an input through a network's operations, and notices where its values escape.

A proof about those operations holds for the network only if nothing else depends on the input.
Three guards see to that:

1. Python may ask a dependent tensor for its shape, but not for its values, as `numpy`, `tolist`
   and `if` do.
2. A dependent tensor must hold what the last traced operation left in it.
3. The caller compares `steps` between inputs. That shows what compiled code has read unseen.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

# Methods and attributes that tell nothing about a tensor's values.
METADATA = {
    *("shape", "size", "ndim", "dim", "numel", "stride", "dtype", "device", "layout", "__len__"),
    *("is_floating_point", "is_complex", "is_contiguous", "is_cuda", "is_nested", "requires_grad"),
}
# These take only the shape, dtype or device of their other arguments.
LIKE_ANOTHER = {"to", "type_as", "view_as", "reshape_as", "expand_as"}


@dataclass(frozen=True)
class _Storage:
    bound: float
    tensor: Tensor  # keeping it alive stops its address from being reused
    content: Tensor


class Trace(TorchDispatchMode):
    """Keeps a number, its bound, for every tensor that depends on the input.

    Bounds belong to storages and not to tensors, so they hold for views, `detach` and `.data`, and
    an in-place operation updates all of them.

    Args:
        rule: Gives the bound of an operation's output from this trace, the operation's name, its
            arguments, its keyword arguments and the output.

    Attributes:
        escaped: Whether the input reached something that cannot be followed, such as an `if`.
        steps: Each operation on the input, with a checksum of its other arguments.
    """

    def __init__(self, rule: Callable[["Trace", str, tuple, dict, Tensor], float]) -> None:
        super().__init__()
        self.rule, self.escaped, self.called_from_python = rule, False, False
        self.steps: list[str] = []
        self._storages: dict[int, _Storage] = {}

    def run(self, function: Callable[[Tensor], Tensor], x: Tensor, start: float) -> float | None:
        """The bound of the function's output, if that of `x` is `start`. None if it escaped."""
        self._record(x := x.clone(), start)
        with torch.no_grad(), _PythonGuard(self), self:
            output = function(x)
        bound = self.bound_of(output)
        return None if bound is None or self.escaped or self._was_altered(output) else bound

    def bound_of(self, value: Any) -> float | None:
        """The bound of a tensor that depends on the input; else None."""
        storage = self._storages.get(_address(value))
        return None if storage is None else storage.bound

    def dependent(self, values: Any) -> Iterator[Tensor]:
        return (value for value in tree_leaves(values) if self.bound_of(value) is not None)

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs, name = kwargs or {}, func.overloadpacket.__name__
        self.escaped |= torch.Tag.nondeterministic_seeded in func.tags
        if self.escaped or not (dependent := list(self.dependent((args, kwargs)))):
            return func(*args, **kwargs)
        # TorchScript and compiled extensions can read values without passing the Python guard.
        self.escaped |= not self.called_from_python or any(map(self._was_altered, dependent))
        # The shape of x[x > 0] tells about x. Only a fixed index is harmless.
        if torch.Tag.dynamic_output_shape in func.tags:
            self.escaped |= name != "index" or bool(list(self.dependent(args[1:])))
        constants = [a for a in tree_leaves((args, kwargs)) if self.bound_of(a) is None]
        self.steps.append(repr([name, *map(_checksum, constants)]))
        output = func(*args, **kwargs)
        results = tree_leaves(output)
        self.escaped |= not results or not all(isinstance(r, Tensor) for r in results)
        if not self.escaped:
            bound = self.rule(self, name, args, kwargs, results[0])
            if name.endswith("_") and output.nbytes < output.untyped_storage().nbytes():
                bound += self.bound_of(output) or 0  # the rest of the storage keeps its old bound
            self._record(results[0], bound)
            for result in results[1:]:
                self._record(result, torch.inf)
        return output

    def _record(self, tensor: Tensor, bound: float) -> None:
        if address := _address(tensor):
            self._storages[address] = _Storage(bound, tensor, _bytes(tensor).clone())
        # A sparse tensor has no storage to follow.
        self.escaped |= not address and tensor.numel() > 0

    def _was_altered(self, tensor: Tensor) -> bool:
        return not torch.equal(_bytes(tensor), self._storages[_address(tensor)].content)


class _PythonGuard(TorchFunctionMode):
    """Sees the calls that never reach the dispatcher, such as `x.numpy()`."""

    def __init__(self, trace: Trace) -> None:
        super().__init__()
        self.trace = trace

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        trace, kwargs = self.trace, kwargs or {}
        name = func.__self__.__name__ if func.__name__ == "__get__" else func.__name__
        read = list(trace.dependent(args[:1] if name in LIKE_ANOTHER else (args, kwargs)))
        trace.called_from_python = True
        try:
            output = func(*args, **kwargs)
        finally:
            trace.called_from_python = False
        if read and name not in METADATA:
            results = tree_leaves(args[0] if name == "__setitem__" else output)
            trace.escaped |= not all(map(self._is_followed, results))
        return output

    def _is_followed(self, result: Any) -> bool:
        is_empty = isinstance(result, Tensor) and not result.numel()
        return is_empty or self.trace.bound_of(result) is not None


def _address(value: Any) -> int:
    """0 for anything that has no storage."""
    with torch._C.DisableTorchFunction():
        plain = isinstance(value, Tensor) and value.layout == torch.strided
        return value.untyped_storage().data_ptr() if plain else 0


def _bytes(tensor: Tensor) -> Tensor:
    """All of the tensor's storage."""
    return tensor.new_empty(0, dtype=torch.uint8).set_(tensor.untyped_storage())


def _checksum(value: Any) -> Any:
    if not isinstance(value, Tensor):
        return value
    return tuple(value.shape), value.double().sum().item()
