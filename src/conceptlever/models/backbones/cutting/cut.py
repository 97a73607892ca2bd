"""Cuts a network at a named layer, so that the layers after it (its tail) can run alone.

An intervention changes the layer's activation, and only the tail has to run again. The tail is
found by `torch.fx` tracing, or as a chain of modules, and is checked against a full forward pass.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import torch
from torch import Tensor, fx, nn

from conceptlever.core.errors import LeverError, unknown_name
from conceptlever.models.backbones.cutting.hooks import (
    INPUT,
    Pass,
    activation_at,
    module_name,
    record_calls,
    refuse_torchscript,
    run_hooked,
)
from conceptlever.models.backbones.cutting.pooling import (
    CHANNELS_LAST,
    has_channels_last,
    pool_for,
    pooled,
    spread,
)
from conceptlever.models.backbones.outputs import PLAIN, Outputs, as_logits
from conceptlever.runtime.isolation import without_cudnn_for_rnns

# These libraries' networks do not branch on their inputs, so a tail that is right on a few inputs
# is right on all.
LIBRARIES = ("timm", "torchvision", "transformers")


@dataclass(frozen=True)
class Cut:
    """Where a network is cut.

    Attributes:
        traced: Whether the tail runs alone. If not, every call runs the whole network, with a
            hook that replaces the activation.
        tail: The modules that run only after the layer.
        pool: How a sequence of tokens becomes one vector: their "mean", the "first" or the "last".
            Or `CHANNELS_LAST`, for such a feature map.
        vector: 0 if the tail needs the whole activation. If the pooled vector is enough, the
            number of dimensions in which the tail takes it: 2 for N x d, 4 for N x d x 1 x 1.
        chain: The tail as modules to call in turn, where it is not traced by `torch.fx`.
    """

    layer: str
    traced: bool
    tail: tuple[str, ...]
    pool: str = "mean"
    vector: int = 0
    chain: tuple[str, ...] = ()

    @classmethod
    def from_json(cls, saved: dict[str, Any]) -> "Cut":
        names: dict[str, Any] = {key: tuple(saved.get(key, ())) for key in ("tail", "chain")}
        return cls(**saved | names)


def library_of(network: nn.Module) -> str:
    return type(network).__module__.partition(".")[0]


def find_cut(
    network: nn.Module,
    layer: str,
    run: Pass,
    mask: Tensor | None = None,
    text: bool = False,
    outputs: Outputs = PLAIN,
) -> Cut:
    """Find the cheapest way to run the tail that agrees with a full pass.

    Args:
        mask: Which tokens of the pass's inputs are not padding.
        text: Whether the inputs are text. Its length varies, so no whole activation is kept.
    """
    tail = _tail_modules(network, layer, run)
    activation, logits, gradient = _noisy_pass(network, layer, run, outputs)
    cut = Cut(layer, False, tail, pool_for(gradient, mask))
    if activation.ndim == 4 and has_channels_last(
        network, lambda: activation_at(network, layer, run)
    ):
        cut = replace(cut, pool=CHANNELS_LAST)
    z = pooled(activation, cut.pool, mask)
    forms = {ndim: spread(z, ndim, cut.pool) for ndim in (activation.ndim, 2)}
    forms |= {} if text else {0: activation}
    # A full pass needs the inputs in the state, which cannot hold strings. So a network that takes
    # strings gets the chain tried too.
    chained = library_of(network) in LIBRARIES or (text and mask is None)
    for candidate, graph in _candidate_tails(network, cut, chained):
        for vector, form in forms.items():
            if _reproduces(network, graph, form, logits, outputs):
                return replace(candidate, vector=vector)
    return cut


def _tail_modules(network: nn.Module, layer: str, run: Pass) -> tuple[str, ...]:
    name, names = module_name(layer), [name for name, _ in network.named_modules() if name]
    refuse_torchscript(
        network, *(m for n, m in network.named_modules() if f"{name}.".startswith(f"{n}."))
    )
    if name not in names:
        raise unknown_name("layer", layer, names)
    calls = record_calls(network, run)
    as_logits(calls.output)
    if (count := calls.names.count(name)) != 1:
        raise LeverError(
            f"Layer {layer!r} runs {count} times in a forward pass, but a probe "
            "needs one that runs exactly once. Choose another layer."
        )
    before = set(calls.names[: calls.names.index(name)])
    if not layer.endswith(INPUT):
        before |= {other for other in names if f"{other}.".startswith(f"{name}.")}
    return tuple(dict.fromkeys(other for other in calls.names if other not in before))


def _noisy_pass(
    network: nn.Module, layer: str, run: Pass, outputs: Outputs
) -> tuple[Tensor, Tensor, Tensor]:
    """The layer's activation times random noise, the logits that follow, and their gradient.

    The noise keeps a wrong tail from agreeing by chance, as where all positions are alike.
    """
    random, seen = torch.Generator().manual_seed(0), []

    def noise(like: Tensor) -> Tensor:
        return (0.5 + torch.rand(like.shape, generator=random)).to(like)

    def add_noise(activation: Tensor) -> Tensor:
        if not activation.is_floating_point():
            raise LeverError(f"Layer {layer!r} gives whole numbers. Choose a later layer.")
        seen.append((activation.detach() * noise(activation)).requires_grad_())
        return seen[0].clone()

    with torch.enable_grad(), without_cudnn_for_rnns(network):
        logits = outputs.logits(partial(run_hooked, network, layer, run, add_noise))
    gradient = None
    if logits.requires_grad and seen[0].ndim == 3:
        (gradient,) = torch.autograd.grad(logits, seen, noise(logits), allow_unused=True)
    activation = seen[0].detach()
    return activation, logits.detach(), activation * 0 if gradient is None else gradient


def _candidate_tails(network: nn.Module, cut: Cut, chained: bool) -> Iterator[tuple[Cut, fx.Graph]]:
    candidates = [] if library_of(network) == "transformers" else [replace(cut, traced=True)]
    outer = [name for name in cut.tail if not any(name.startswith(f"{n}.") for n in cut.tail)]
    if outer and chained:
        candidates.append(replace(cut, traced=True, chain=tuple(outer)))
    for candidate in candidates:
        try:
            graph = tail_graph(network, candidate)
        except Exception:  # tracing runs the user's code on proxies, which can fail in any way
            continue
        yield candidate, graph


def _reproduces(
    network: nn.Module, graph: fx.Graph, activation: Tensor, logits: Tensor, outputs: Outputs
) -> bool:
    try:
        again = outputs.logits(partial(run_graph, network, graph, activation.clone()))
    except Exception:  # the tail is tried on shapes that it may not take
        return False
    close = (
        again.shape == logits.shape and (again - logits).abs().max() <= 1e-5 * logits.abs().max()
    )
    return bool(close)


class _LayerTracer(fx.Tracer):
    """Steps only into the modules that hold the layer, so the rest need not be traceable."""

    def __init__(self, layer: str) -> None:
        super().__init__()
        self.layer = layer

    def is_leaf_module(self, m: nn.Module, module_qualified_name: str) -> bool:
        return not self.layer.startswith(f"{module_qualified_name}.")

    def trace(self, root: Any, concrete_args: Any = None) -> fx.Graph:
        """A network that keeps tensors from its last pass must not be left with fx's proxies."""
        before = [(vars(module), dict(vars(module))) for module in root.modules()]
        try:
            return super().trace(root, concrete_args)
        finally:
            for attributes, old in before:
                for name in [n for n, value in attributes.items() if isinstance(value, fx.Proxy)]:
                    del attributes[name]
                attributes.update(old)


def tail_graph(network: nn.Module, cut: Cut) -> fx.Graph:
    """The graph after the layer. Raises KeyError if a path goes round the layer."""
    tail, name = fx.Graph(), module_name(cut.layer)
    last = tail.placeholder("activation")
    if cut.chain:
        for module in cut.chain:
            last = tail.call_module(module, (last,))
        tail.output(last)
        return tail
    nodes = list(_LayerTracer(name).trace(network).nodes)
    at = next(i for i, n in enumerate(nodes) if n.op == "call_module" and n.target == name)
    if cut.layer.endswith(INPUT):
        last = tail.node_copy(nodes[at], {nodes[at].args[0]: last}.__getitem__)
    copies = {nodes[at]: last}
    for node in nodes[at + 1 :]:
        copies[node] = tail.node_copy(node, copies.__getitem__)
    return tail


def run_graph(network: nn.Module, graph: fx.Graph, x: Tensor) -> Any:
    # Given the network at once, it would list all its modules for each call, and never use them.
    interpreter = fx.Interpreter(nn.Module(), graph=graph)
    interpreter.module, interpreter.extra_traceback = network, False
    return interpreter.run(x)
