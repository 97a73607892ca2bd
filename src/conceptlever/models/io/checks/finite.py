"""Refuses weights that are NaN or infinite, which a forward pass would carry along silently."""

import torch
from torch import Tensor, nn

from conceptlever.core.errors import LeverError, listed
from conceptlever.models.layers import Standardise
from conceptlever.models.registry import is_built_in


def check_finite_weights(module: nn.Module, problem: str) -> None:
    """Raise an error that starts with `problem`, and names the tensors at fault."""
    faulty = [
        f"{prefix}.{name}".lstrip(".")
        for prefix, layer in module.named_modules()
        for name, tensor in _checked_tensors(layer)
        if not _is_sound(layer, name, tensor.detach())
    ]
    if faulty:
        raise LeverError(f"{problem}: there is NaN or infinity in {listed(faulty, 4)}.")


def _checked_tensors(layer: nn.Module) -> list[tuple[str, Tensor]]:
    """A user's own buffer may mean anything by NaN or infinity, so it is left to the logits."""
    buffers = [
        (name, buffer)
        for name, buffer in layer.named_buffers(recurse=False)
        if is_built_in(layer) or name in ("running_mean", "running_var")
    ]
    tensors = [*layer.named_parameters(recurse=False), *buffers]
    return [(k, t) for k, t in tensors if not nn.parameter.is_lazy(t) and not t.is_sparse]


def _is_sound(layer: nn.Module, name: str, tensor: Tensor) -> bool:
    finite = tensor.isfinite()
    if isinstance(layer, Standardise) and name == "scale":
        finite |= tensor == torch.inf  # a column that was constant in training
    elif not is_built_in(layer) and not name.startswith(("weight", "bias", "running")):
        finite |= tensor == -torch.inf  # an attention mask
    return bool(finite.all())
