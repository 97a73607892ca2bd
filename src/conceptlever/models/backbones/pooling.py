"""Turns a feature map (N x d x H x W) or tokens (N x T x d) into the vector that a probe reads."""

import torch
from torch import Tensor

from conceptlever.core.errors import LeverError


def pooled(activation: Tensor, pool: str = "mean", mask: Tensor | None = None) -> Tensor:
    """N x d.

    Args:
        pool: For tokens: their "mean", the "first" or the "last".
        mask: N x T, false for the padding that follows a text.
    """
    if activation.ndim < 2:
        raise LeverError("The layer gives one number for each input. Choose an earlier layer.")
    if activation.ndim == 2:
        return activation
    if activation.ndim > 3:
        return activation.flatten(2).mean(2)
    if pool == "mean" and mask is None:
        return activation.mean(1)
    chosen = _chosen(activation, pool, mask)[..., None]
    return activation.where(chosen, 0).sum(1) / chosen.sum(1)


def _chosen(tokens: Tensor, pool: str, mask: Tensor | None) -> Tensor:
    if mask is None or mask.shape != tokens.shape[:2]:
        mask = tokens.new_ones(tokens.shape[:2], dtype=torch.bool)
    places = torch.arange(tokens.shape[1], device=tokens.device)
    if pool == "first":
        return mask & (places == 0)
    return places == mask.sum(1, keepdim=True) - 1 if pool == "last" else mask


def pool_for(gradient: Tensor, mask: Tensor | None) -> str:
    """How to pool tokens: "first" or "last" if the logits depend on that token alone.

    A probe on the mean of all tokens would then read concepts that the head never sees.
    """
    if gradient.ndim == 3 and (used := (gradient != 0).any(2)).any():
        for pool in ("first", "last"):
            if not (used & ~_chosen(gradient, pool, mask)).any():
                return pool
    return "mean"


def spread(z: Tensor, ndim: int) -> Tensor:
    """`z` reshaped to an activation with `ndim` dimensions and a single position."""
    return z[:, None] if ndim == 3 else z.reshape(*z.shape, *[1] * (ndim - 2))


def moved(activation: Tensor, z: Tensor, pool: str, mask: Tensor | None = None) -> Tensor:
    """Shift every position alike, so that the activation pools to `z`. Always a new tensor."""
    if activation.ndim == 2:
        return z.clone()
    return activation + spread(z - pooled(activation, pool, mask), activation.ndim)
