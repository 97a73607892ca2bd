"""How fast a function of one input can change, in L2: a proven bound, and a local estimate."""

import math
from collections.abc import Callable
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor
from torch.utils._python_dispatch import TorchDispatchMode

Function = Callable[[Tensor], Tensor]

# Operations on one tensor, with their constants. Those at 1 only copy, drop or clip entries.
CONSTANTS = {
    **dict.fromkeys(("view", "_unsafe_view", "squeeze", "unsqueeze", "t", "transpose"), 1.0),
    **dict.fromkeys(("permute", "select", "slice", "alias", "detach", "clone", "neg"), 1.0),
    **dict.fromkeys(("relu", "hardtanh", "tanh", "abs", "constant_pad_nd"), 1.0),
    "sigmoid": 0.25,
    "silu": 1.1,
    "gelu": 1.13,
}
# Keywords that leave an operation's constant as it is.
HARMLESS = {"memory_format", "approximate"}


def proven_bound(function: Function, x: Tensor) -> float | None:
    """A constant that holds for all inputs shaped as `x`, a batch of one.

    It follows the input through every operation that runs, multiplying their norms along a path
    and adding where paths meet. None if one has no known norm, as attention and layer norm have
    not, or if the code branches on the input.
    """
    x = x.clone()
    with torch.no_grad(), _Bounds(x) as bounds:
        output = function(x)
    bound = bounds.of(output)
    return bound if bound is not None and bound < math.inf and not bounds.escaped else None


class _Bounds(TorchDispatchMode):
    """Keeps a bound for each block of memory, so that work in place reaches all views of it.

    Attributes:
        escaped: Whether the input reached something that cannot be followed, such as an `if`.
    """

    def __init__(self, x: Tensor) -> None:
        super().__init__()
        self.escaped = False
        # The tensor is held, so that its address cannot be given to another.
        self.blocks = {_address(x): (1.0, x)}

    def of(self, value: Any) -> float | None:
        """The bound of a tensor that depends on the input; else None."""
        address = _address(value) if isinstance(value, Tensor) else 0
        return self.blocks[address][0] if address and address in self.blocks else None

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs, name = kwargs or {}, func.overloadpacket.__name__
        output = func(*args, **kwargs)
        self.escaped |= torch.Tag.nondeterministic_seeded in func.tags
        if all(self.of(value) is None for value in _flat([*args, *kwargs.values()])):
            return output
        results = _flat([output])
        if name == "nonzero" or not all(isinstance(result, Tensor) for result in results):
            self.escaped = True
            return output
        bound = math.inf if kwargs.keys() - HARMLESS else self._through(name, args, results[0])
        if name.endswith("_") and output.nbytes < output.untyped_storage().nbytes():
            bound += self.of(output) or 0  # the rest of the block is as it was
        self.blocks |= {_address(result): (math.inf, result) for result in results[1:]}
        self.blocks[_address(results[0])] = (bound, results[0])
        return output

    def _through(self, name: str, args: tuple, output: Tensor) -> float:
        name = name.removesuffix("_")
        if name == "cat":
            return math.hypot(*(self.of(part) or 0 for part in args[0]))
        moving = {at: bound for at, a in enumerate(args) if (bound := self.of(a)) is not None}
        if name in ("add", "sub") and len(args) == 2:
            return sum(bound * _copies(args[at], output) for at, bound in moving.items())
        if len(moving) != 1:
            return math.inf
        ((at, bound),) = moving.items()
        return _norm(name, args, at, output) * bound


def _address(tensor: Tensor) -> int:
    return tensor.untyped_storage().data_ptr()


def _flat(values: list) -> list:
    return [item for v in values for item in (v if isinstance(v, list | tuple) else [v])]


def _norm(name: str, args: tuple, at: int, output: Tensor) -> float:
    """The constant of an operation in its argument `at`, the others being fixed."""
    match name, at:
        case _, 0 if name in CONSTANTS and output.dtype == args[0].dtype:
            return CONSTANTS[name]
        case "leaky_relu", 0:
            return max(1.0, abs(args[1])) if len(args) > 1 else 1.0
        case ("mm", 0) | ("addmm", 1):
            return _spectral(args[at + 1])
        case "mul", _:
            return float(torch.as_tensor(args[1 - at]).abs().max()) * _copies(args[at], output)
        case "div", 0:
            return float((1 / torch.as_tensor(args[1])).abs().max()) * _copies(args[0], output)
        case "mean", 0:
            return math.sqrt(output.numel() / args[0].numel())
        case "convolution", 0 if not args[6]:
            _, weight, _, stride, _, dilation, *_ = args
            return _spectral(weight.flatten(1)) * _overlap(weight.shape[2:], stride, dilation)
        case "max_pool2d_with_indices", 0:
            return _pooling(args, dilations=args[4] if len(args) > 4 else [1])
        case "avg_pool2d", 0 if len(args) < 7:  # the seventh is a divisor of the user's own
            return _pooling(args, dilations=[1])
        case "native_batch_norm" | "cudnn_batch_norm", 0 if not args[5]:
            scale = (args[4] + args[7]).rsqrt()
            return float((scale if args[1] is None else scale * args[1]).abs().max())
    return math.inf


def _copies(part: Tensor, output: Tensor) -> float:
    """The norm of broadcasting."""
    return math.sqrt(output.numel() / part.numel())


def _pooling(args: tuple, dilations: list[int]) -> float:
    """Neither a window's largest entry nor its mean moves further than the window does."""
    sizes = (args[1] * 2)[:2]
    return _overlap(sizes, args[2] if len(args) > 2 and args[2] else sizes, dilations)


def _overlap(sizes: Any, strides: list[int], dilations: list[int]) -> float:
    """The root of the number of windows in which one entry can lie (Tsuzuku et al., 2018)."""
    steps = zip(sizes, strides * len(sizes), dilations * len(sizes), strict=False)
    return math.sqrt(math.prod(math.ceil(k / s) if d == 1 else k for k, s, d in steps))


def _spectral(matrix: Tensor) -> float:
    wide = (matrix if matrix.shape[0] <= matrix.shape[1] else matrix.T).double()
    return math.sqrt(max(0.0, float(torch.linalg.eigvalsh(wide @ wide.T)[-1])))


def local_norms(function: Function, x: Tensor, rounds: int = 8) -> Tensor:
    """The norm of the Jacobian at each input, by power iteration. It bounds nothing."""
    x = x.clone().requires_grad_()
    output = function(x.clone())
    if not output.requires_grad:
        return output.new_zeros(len(x))
    along = torch.randn_like(output)
    for _ in range(rounds):
        along = F.normalize(along, eps=1e-30)
        (back,) = torch.autograd.grad(output, x, along, retain_graph=True)
        norms = back.flatten(1).norm(dim=1)
        # A difference stands in for the Jacobian's product, which not every layer offers.
        step = F.normalize(back.flatten(1), eps=1e-30) * x.detach().flatten(1).norm(dim=1)[:, None]
        with torch.no_grad():
            ahead = function(x + 1e-4 * step.view_as(x)) - output
        along = ahead.where((ahead != 0).any(1, keepdim=True), along)
    return norms
