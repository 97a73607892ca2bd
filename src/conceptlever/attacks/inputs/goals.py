"""The criterion of an attack, as margins that are positive once it has succeeded."""

from collections.abc import Callable

import torch
from torch import Tensor

# Takes N perturbed inputs and their row numbers, and gives a margin for each of R *candidates*
# (N x R). A candidate is one way to succeed, such as a rival class, so one positive margin is
# enough. These are Carlini and Wagner's logit differences, with the sign that an attacker raises.
Goal = Callable[[Tensor, Tensor], Tensor]

# Rounding differs with the size of the batch. So that a success holds in any batch, its margin
# must exceed this many units in the last place of the largest logit.
ROUNDING_ULPS = 32


def rounding_allowance(values: Tensor) -> Tensor:
    """What to subtract from a margin between these values, for each row (N x 1)."""
    largest = values.detach().abs().nan_to_num(posinf=0).amax(1, keepdim=True)
    return ROUNDING_ULPS * torch.finfo(values.dtype).eps * largest


def untargeted_margins(logits: Tensor, labels: Tensor) -> Tensor:
    """Each other class's logit minus the label's (N x C-1). Any positive one is a success."""
    margins = logits - logits.gather(1, labels[:, None]) - rounding_allowance(logits)
    return margins.gather(1, _other_classes(labels, logits.shape[1]))


def targeted_margin(logits: Tensor, target: Tensor) -> Tensor:
    """A margin (N x 1) that is positive where the target's logit is above all others."""
    margins = logits.gather(1, target[:, None]) - logits - rounding_allowance(logits)
    return all_of(margins.gather(1, _other_classes(target, logits.shape[1])))[:, None]


def all_of(margins: Tensor) -> Tensor:
    """Join the margins along the last axis into one that is positive only if all are.

    It is their minimum if none is negative, and otherwise minus the L2 norm of the negative ones.
    Unlike that of the minimum, its gradient works on all unmet conditions at once.
    """
    least = margins.amin(-1)
    scale = least.detach().abs().clamp(min=torch.finfo(margins.dtype).tiny)
    shortfall = torch.linalg.vector_norm(margins.clamp(max=0) / scale[..., None], dim=-1) * scale
    return torch.where(least >= 0, least, -shortfall)


def _other_classes(classes: Tensor, count: int) -> Tensor:
    index = torch.arange(count - 1, device=classes.device)
    return index + (index >= classes[:, None])
