"""Cuts a network at a named layer, so that its tail can run alone."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, fx, nn

from conceptlever.errors import LeverError, listed, unknown_name


@dataclass(frozen=True)
class Cut:
    """Where a network is cut.

    Attributes:
        traced: Whether the tail runs alone. If not, it takes a full pass with a hook.
        tail: The modules that run only after the layer.
    """

    layer: str
    traced: bool
    tail: tuple[str, ...]


def find_cut(network: nn.Module, layer: str, x: Tensor) -> Cut:
    """Try the cut on the inputs `x`, and check it against a full pass."""
    modules = dict(network.named_modules())
    if not layer or layer not in modules:
        raise unknown_name("layer", layer, [name for name in modules if name])
    calls: list[str] = []
    handles = [
        module.register_forward_pre_hook(lambda *_, name=name: calls.append(name))
        for name, module in modules.items()
    ]
    try:
        logits = as_logits(network(x.clone()))
    except (RuntimeError, AssertionError, TypeError) as error:
        raise LeverError(
            f"The network fails on the data's inputs, of shape {tuple(x.shape[1:])}: {error}"
        ) from error
    finally:
        for handle in handles:
            handle.remove()
    if calls.count(layer) != 1:
        raise LeverError(
            f"Layer {layer!r} runs {calls.count(layer)} times in a forward pass, but a probe "
            "needs one that runs exactly once. Choose another layer."
        )
    before = {*calls[: calls.index(layer) + 1]}
    tail = [name for name in calls if name not in before and not name.startswith(f"{layer}.")]
    return Cut(layer, _traces_truly(network, layer, x, logits), tuple(dict.fromkeys(tail)))


def _traces_truly(network: nn.Module, layer: str, x: Tensor, logits: Tensor) -> bool:
    try:
        front, tail = split_graph(network, layer)
        activation = run_graph(network, front, x.clone())
        again = as_logits(run_graph(network, tail, activation))
    except Exception:  # tracing runs the user's code on proxies, which can fail in any way
        return False
    return isinstance(activation, Tensor) and torch.allclose(again, logits, rtol=1e-4, atol=1e-6)


class _LayerTracer(fx.Tracer):
    """Steps only into the modules that hold the layer, so the rest need not be traceable."""

    def __init__(self, layer: str) -> None:
        super().__init__()
        self.layer = layer

    def is_leaf_module(self, m: nn.Module, module_qualified_name: str) -> bool:
        return not self.layer.startswith(f"{module_qualified_name}.")


def split_graph(network: nn.Module, layer: str) -> tuple[fx.Graph, fx.Graph]:
    """The graphs up to and after the layer. Raises KeyError if a path goes round the layer."""
    nodes = list(_LayerTracer(layer).trace(network).nodes)
    at = next(i for i, n in enumerate(nodes) if n.op == "call_module" and n.target == layer)
    front, tail = fx.Graph(), fx.Graph()
    copies: dict[fx.Node, fx.Node] = {}
    for node in nodes[: at + 1]:
        copies[node] = front.node_copy(node, copies.__getitem__)
    front.output(copies[nodes[at]])
    copies = {nodes[at]: tail.placeholder("activation")}
    for node in nodes[at + 1 :]:
        copies[node] = tail.node_copy(node, copies.__getitem__)
    return front, tail


def run_graph(network: nn.Module, graph: fx.Graph, x: Tensor) -> Any:
    interpreter = fx.Interpreter(network, graph=graph)
    interpreter.extra_traceback = False
    return interpreter.run(x)


def run_hooked(
    network: nn.Module, layer: str, x: Tensor, change: Callable[[Tensor], Tensor]
) -> Any:
    """A full pass in which the layer's output goes through `change`."""

    def hook(module: nn.Module, args: Any, output: Any) -> Any:
        if isinstance(output, Tensor):
            return change(output)
        if isinstance(output, tuple) and isinstance(output[0], Tensor):
            return (change(output[0]), *output[1:])
        raise LeverError(f"Layer {layer!r} gives a {type(output).__name__}, not a tensor.")

    with network.get_submodule(layer).register_forward_hook(hook):
        return network(x)


def as_logits(output: Any) -> Tensor:
    """A network's output as N x C logits. A single logit l becomes (0, l)."""
    output = getattr(output, "logits", output)
    if isinstance(output, Mapping):
        if "logits" not in output and len(output) != 1:
            raise LeverError(
                f"The network returns {listed(output)}. Name its logits 'logits', or wrap it in "
                "a module that returns them alone."
            )
        output = output["logits" if "logits" in output else next(iter(output))]
    if isinstance(output, tuple | list):
        output = output[0]
    if not isinstance(output, Tensor) or output.ndim not in (1, 2):
        raise LeverError("The network must return logits: a row for each input.")
    if output.ndim == 1 or output.shape[1] == 1:
        return torch.stack([torch.zeros_like(output.flatten()), output.flatten()], dim=1)
    return output
