"""What an attacker wants, as numbers that are positive once they have it."""

from collections.abc import Callable

import torch
from torch import Tensor

# Takes inputs, and the rows that they stand in for. Gives a *lead* for each of R routes (N x R);
# one positive lead reaches the goal. A route is, for instance, a rival class.
Goal = Callable[[Tensor, Tensor], Tensor]

# Rounding differs with the size of the batch, so a lead counts only beyond so many last digits.
CUSHION = 32


def cushion(values: Tensor) -> Tensor:
    """A bound on the rounding in each row of `values` (N x 1)."""
    largest = values.detach().abs().nan_to_num(posinf=0).amax(1, keepdim=True)
    return CUSHION * torch.finfo(values.dtype).eps * largest


def leaving(logits: Tensor, labels: Tensor) -> Tensor:
    """Each rival's lead over the label (N x C-1)."""
    leads = logits - logits.gather(1, labels[:, None]) - cushion(logits)
    return leads.gather(1, _others(labels, logits.shape[1]))


def reaching(logits: Tensor, target: Tensor) -> Tensor:
    """The target's lead over each other class (N x C-1). It must have all of them."""
    leads = logits.gather(1, target[:, None]) - logits - cushion(logits)
    return leads.gather(1, _others(target, logits.shape[1]))


def all_of(leads: Tensor) -> Tensor:
    """One lead that is positive where all along the last axis are: the distance to that corner.

    Unlike the minimum, it has a gradient that works on all unmet conditions at once.
    """
    least = leads.amin(-1)
    unit = least.detach().abs().clamp(min=torch.finfo(leads.dtype).tiny)
    missing = torch.linalg.vector_norm(leads.clamp(max=0) / unit[..., None], dim=-1) * unit
    return torch.where(least >= 0, least, -missing)


def _others(classes: Tensor, count: int) -> Tensor:
    index = torch.arange(count - 1, device=classes.device)
    return index + (index >= classes[:, None])
