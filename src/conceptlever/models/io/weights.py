"""Reads a user's checkpoint without running code, and puts its weights into a network."""

from collections.abc import Mapping
from pathlib import Path

import torch
from safetensors.torch import load_file
from torch import Tensor, nn

from conceptlever.core.errors import LeverError, listed


def read_weights(path: Path) -> Mapping[str, Tensor]:
    """A state dict from a safetensors or `torch.save` file, without running any code in it."""
    if not path.is_file():
        raise LeverError(f"There is no weights file {path}.")
    try:
        if path.suffix == ".safetensors":
            return load_file(path)
        saved = torch.load(path, map_location="cpu", weights_only=True)
    except Exception as error:  # a file that is no pickle can fail in any way
        raise LeverError(
            f"{path} is damaged, or holds more than tensors, which is unsafe to load. "
            "Save the weights alone, with torch.save(network.state_dict(), path)."
        ) from error
    for key in ("state_dict", "model_state_dict", "model"):
        if isinstance(saved, Mapping) and isinstance(saved.get(key), Mapping):
            saved = saved[key]
    if not isinstance(saved, Mapping) or not all(isinstance(t, Tensor) for t in saved.values()):
        raise LeverError(f"{path} does not hold a state dict.")
    return saved


def set_weights(module: nn.Module, weights: Mapping[str, Tensor], source: Path) -> None:
    """Load every weight, or say which do not fit."""
    ours = module.state_dict()
    reshaped = [k for k in ours.keys() & weights.keys() if ours[k].shape != weights[k].shape]
    if reshaped:
        key = min(reshaped)
        raise LeverError(
            f"The weights in {source} do not fit the network: {key!r} has shape "
            f"{tuple(weights[key].shape)} there and {tuple(ours[key].shape)} here."
        )
    outcome = module.load_state_dict(weights, strict=False)
    if outcome.missing_keys or outcome.unexpected_keys:
        raise LeverError(
            f"The weights in {source} do not fit the network. "
            f"Missing: {listed(outcome.missing_keys, 4) or 'none'}. "
            f"Left over: {listed(outcome.unexpected_keys, 4) or 'none'}."
        )
