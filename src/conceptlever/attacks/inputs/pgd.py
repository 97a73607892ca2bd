"""PGD: projected gradient descent (Madry et al., 2018)."""

import math
from collections.abc import Callable

import torch
from torch import Tensor

from conceptlever.attacks.inputs.search import Search, cosine


def deepest(search: Search, start: Tensor, budget: float, steps: int) -> Tensor:
    """Projected gradient ascent (Madry et al., 2018): the change with the largest lead seen."""
    radius = torch.full_like(search.distance, budget)
    delta = peak = start
    peak_lead = torch.full_like(radius, -torch.inf)
    for rate in cosine(1.0, 0.1, steps):
        slope = search.slope(delta)
        peak, peak_lead = delta.where(slope.lead > peak_lead, peak), peak_lead.fmax(slope.lead)
        delta = search.within(delta + rate * radius * search.steepest(slope.gradient), radius)
    return peak


def worst_nearby(
    harm: Callable[[Tensor], Tensor],
    x: Tensor,
    radius: float,
    norm: float,
    bounds: tuple[float, float],
    steps: int,
) -> Tensor:
    """Projected gradient ascent on `harm`, from a random start."""

    def length(change: Tensor) -> Tensor:
        return change.flatten(1).norm(dim=1).clamp(min=1e-30).view(-1, *[1] * (x.ndim - 1))

    def stepped(delta: Tensor, heading: Tensor, size: float) -> Tensor:
        if norm == math.inf:
            delta = (delta + size * heading.sign()).clamp(-radius, radius)
        else:
            delta = delta + size * heading / length(heading)
            delta = delta * (radius / length(delta)).clamp(max=1)
        return (x + delta).clamp(*bounds) - x

    x = x.detach()
    delta = stepped(torch.zeros_like(x), torch.randn_like(x), radius / 4)
    for _ in range(steps):
        (gradient,) = torch.autograd.grad(harm(x + delta.requires_grad_()), delta)
        delta = stepped(delta.detach(), gradient, 1.5 * radius / steps)
    return x + delta
