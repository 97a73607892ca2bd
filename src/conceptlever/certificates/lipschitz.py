"""L2 Lipschitz constants of a network: a proven upper bound, and a local estimate."""

import math
from collections.abc import Callable
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from conceptlever.certificates.tracing import Trace

Function = Callable[[Tensor], Tensor]

# The Lipschitz constants of operations on one tensor, under their names in torch's dispatcher.
CONSTANTS = {
    **dict.fromkeys(("view", "_unsafe_view", "squeeze", "unsqueeze", "t", "transpose"), 1.0),
    **dict.fromkeys(("permute", "select", "slice", "alias", "detach", "clone", "neg"), 1.0),
    **dict.fromkeys(("relu", "hardtanh", "tanh", "abs", "constant_pad_nd"), 1.0),
    "sigmoid": 0.25,
    "silu": 1.1,
    "gelu": 1.13,
}
# Keyword arguments that do not alter an operation's constant. With any other, it is unknown.
HARMLESS_KEYWORDS = {"memory_format", "approximate"}


class _Entrywise(float):
    """The bound of a tensor that is `slopes` * input + a constant, entry by entry.

    Keeping the slopes lets a column's scale cancel against the network's standardisation of it.
    """

    slopes: Tensor

    @classmethod
    def of(cls, slopes: Tensor) -> "_Entrywise":
        bound = cls(slopes.abs().max())
        bound.slopes = slopes
        return bound


def lipschitz_bound(function: Function, x: Tensor, scale: Tensor | float = 1.0) -> float | None:
    """An upper bound on the Lipschitz constant, for all inputs shaped like `x`, a batch of one.

    The function is run, and each operation that depends on the input is recorded. Constants
    multiply along a chain of operations, and add where branches are summed, as in a residual block.

    Args:
        scale: The unit in which each entry's change is measured; 0 for one that cannot change.

    Returns:
        None if an operation has no known constant, such as attention or layer norm, or if the code
        is random, branches on the input, or takes its values out of torch.
    """
    trace = Trace(_output_bound)
    bound = trace.run(function, x, _Entrywise.of(_doubles(scale).expand(x.shape)))
    if bound is None or not bound < math.inf:
        return None
    # Any input must meet the same operations, with the same constants.
    noise = torch.randn(x.shape, generator=torch.Generator().manual_seed(0)).to(x)
    for other in (x * 0, x + noise * (1 + x.abs().max())):
        again = Trace(lambda *_: 1.0)
        try:
            if again.run(function, other, 1.0) is None or again.steps != trace.steps:
                return None
        except (ArithmeticError, AssertionError, RuntimeError, ValueError):
            return None  # it depends on the values whether the network takes an input
    return float(bound)


def _output_bound(trace: Trace, name: str, args: tuple, kwargs: dict, output: Tensor) -> float:
    """The bound of an operation's output, from the bounds of its arguments."""
    name = name.removesuffix("_")
    if not kwargs.keys() <= HARMLESS_KEYWORDS:
        return math.inf
    if name == "cat":
        return math.hypot(*(trace.bound_of(part) or 0 for part in args[0]))
    dependent = {at: b for at, a in enumerate(args) if (b := trace.bound_of(a)) is not None}
    if len(dependent) == 1 and (tight := _entrywise_bound(name, args, dependent, output)):
        return tight
    if name in ("add", "sub") and len(args) == 2:
        return sum(bound * _broadcast_norm(args[at], output) for at, bound in dependent.items())
    if len(dependent) != 1:
        return math.inf
    ((at, bound),) = dependent.items()
    return _constant(name, args, at, output) * bound


def _entrywise_bound(
    name: str, args: tuple, dependent: dict[int, float], output: Tensor
) -> float | None:
    """A tighter bound for an operation on an `_Entrywise` tensor, where there is one."""
    ((at, bound),) = dependent.items()
    if not isinstance(bound, _Entrywise) or args[at].dtype != output.dtype:
        return None
    if at and output is args[0]:  # written into a tensor that may have views of other shapes
        return None
    slopes, same_shape = bound.slopes, output.shape == args[at].shape
    match name, at:
        case ("mm", 0) | ("addmm", 1) if len(slopes) == 1:
            return _spectral_norm(slopes.T * _doubles(args[at + 1]))
        case "clone" | "view" | "alias" | "detach" | "add" | "sub", _ if (
            same_shape and len(args) < 3
        ):
            return bound
        case "mul", _ if same_shape:
            return _Entrywise.of(slopes * _doubles(args[1 - at]))
        case "div", 0 if same_shape:
            return _Entrywise.of(slopes / _doubles(args[1]))
    return None


def _doubles(value: Tensor | float) -> Tensor:
    """In float64 on the CPU, so that scales and weights from any devices can be multiplied."""
    return (
        value.cpu().double()
        if isinstance(value, Tensor)
        else torch.tensor(value, dtype=torch.float64)
    )


def _constant(name: str, args: tuple, at: int, output: Tensor) -> float:
    """An operation's Lipschitz constant in argument number `at`, with the others held fixed."""
    match name, at:
        case _, 0 if name in CONSTANTS and output.dtype == args[0].dtype:
            return CONSTANTS[name]
        case "leaky_relu", 0:
            return max(1.0, abs(args[1])) if len(args) > 1 else 1.0
        case ("mm", 0) | ("addmm", 1):
            return _spectral_norm(args[at + 1])
        case "mul", _:
            factor = torch.as_tensor(args[1 - at])
            return float(factor.double().abs().max()) * _broadcast_norm(args[at], output)
        case "div", 0:
            factor = 1 / torch.as_tensor(args[1])
            return float(factor.double().abs().max()) * _broadcast_norm(args[0], output)
        case "mean", 0:
            return math.sqrt(output.numel() / args[0].numel())
        case "convolution", 0 if not args[6]:  # not transposed
            _, weight, _, stride, _, dilation, *_ = args
            return _spectral_norm(weight.flatten(1)) * _overlap(weight.shape[2:], stride, dilation)
        case "max_pool2d_with_indices", 0:
            return _pooling(args, dilations=args[4] if len(args) > 4 else [1])
        case "avg_pool2d", 0 if len(args) < 7:  # the seventh is `divisor_override`
            return _pooling(args, dilations=[1])
        case "native_batch_norm" | "cudnn_batch_norm", 0 if not args[5]:  # in eval mode
            scale = (args[4] + args[7]).rsqrt()
            return float((scale if args[1] is None else scale * args[1]).abs().max())
    return math.inf


def _broadcast_norm(part: Tensor, output: Tensor) -> float:
    """Broadcasting copies each entry n times, which multiplies the L2 norm by √n."""
    return math.sqrt(output.numel() / part.numel())


def _pooling(args: tuple, dilations: list[int]) -> float:
    """Max and average pooling are 1-Lipschitz in each window, so only the overlap counts."""
    sizes = (args[1] * 2)[:2]
    return _overlap(sizes, args[2] if len(args) > 2 and args[2] else sizes, dilations)


def _overlap(sizes: Any, strides: list[int], dilations: list[int]) -> float:
    """√n, where one entry lies in at most n windows of a kernel (Tsuzuku et al., 2018)."""
    steps = zip(sizes, strides * len(sizes), dilations * len(sizes), strict=False)
    return math.sqrt(math.prod(math.ceil(k / s) if d == 1 else k for k, s, d in steps))


def _spectral_norm(matrix: Tensor) -> float:
    wide = (matrix if matrix.shape[0] <= matrix.shape[1] else matrix.T).double()
    return math.sqrt(max(0.0, float(torch.linalg.eigvalsh(wide @ wide.T)[-1])))


def jacobian_norms(function: Function, x: Tensor, rounds: int = 8) -> Tensor:
    """The Jacobian's spectral norm at each input, by power iteration. This is no certificate."""
    x = x.clone().requires_grad_()
    output = function(x.clone())
    if not output.requires_grad:
        return output.new_zeros(len(x))
    direction, input_norms = torch.randn_like(output), x.detach().flatten(1).norm(dim=1)[:, None]
    for _ in range(rounds):
        direction = F.normalize(direction, eps=1e-30)
        (gradient,) = torch.autograd.grad(output, x, direction, retain_graph=True)
        norms = gradient.flatten(1).norm(dim=1)
        # A finite difference replaces the Jacobian-vector product, which some layers lack.
        step = F.normalize(gradient.flatten(1), eps=1e-30) * input_norms
        with torch.no_grad():
            difference = function(x + 1e-4 * step.view_as(x)) - output
        direction = difference.where((difference != 0).any(1, keepdim=True), direction)
    return norms
