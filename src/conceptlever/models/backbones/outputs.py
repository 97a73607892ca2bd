"""Turns what a network returns into class logits."""

from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor

from conceptlever.core.errors import LeverError, listed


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
