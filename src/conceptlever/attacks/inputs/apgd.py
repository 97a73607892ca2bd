"""DDN, FMN and APGD, on the goal's lead.

Their steps are measured in units of the change's own length, and gradients are normalised, so
neither the scale of the inputs nor that of the logits matters.
"""

import torch
from torch import Tensor

from conceptlever.attacks.inputs.search import Search, cosine


def ddn(search: Search, steps: int) -> None:
    """Decoupled direction and norm (Rony et al., 2019), for L2, from the unchanged input."""
    delta, radius = torch.zeros_like(search.origin), _known_radius(search)
    for rate in cosine(1.0, 0.01, steps):
        slope = search.slope(delta)
        radius = radius * torch.where(slope.reached, 0.95, 1.05)
        delta = delta + rate * radius * slope.gradient
        delta = search.boxed(delta * (radius / search.length(delta)).nan_to_num(0, 0))


def fmn(search: Search, steps: int) -> None:
    """Fast minimum norm (Pintor et al., 2021), from the best change so far."""
    delta, radius = search.best, _known_radius(search)
    for rate, shrink in zip(cosine(0.2, 0.002, steps), cosine(0.03, 0.001, steps), strict=True):
        slope = search.slope(delta)
        ahead = (search.length(delta) + slope.gap).minimum(2 * radius) * (1 + shrink)
        grown = (radius * (1 + shrink)).where(search.found, ahead)
        radius = (radius.minimum(search.distance) * (1 - shrink)).where(slope.reached, grown)
        # Entries keep their proportions under L∞ too, so those that hardly matter settle slowly.
        size = slope.gradient.square().mean(1, keepdim=True).sqrt() if search.norm != 2 else 1
        step = (slope.gradient / size).nan_to_num(0, 0, 0)
        delta = search.within(delta + rate * radius * step, radius)


def apgd(search: Search, steps: int, route: Tensor) -> None:
    """Auto-PGD (Croce and Hein, 2020) along one route, at a budget below the best distance.

    The budget falls whenever it is met. The step halves at fixed checkpoints, where the search
    goes back to its best point.
    """
    radius = 0.98 * _known_radius(search)
    delta = last = peak = torch.zeros_like(search.origin)
    peak_lead, rate = torch.full_like(radius, -torch.inf), 2.0
    checkpoints = {int(share * steps) for share in (0.22, 0.41, 0.57, 0.7, 0.8, 0.87, 0.93)}
    for step in range(steps):
        slope = search.slope(delta, route)
        peak, peak_lead = delta.where(slope.lead > peak_lead, peak), peak_lead.fmax(slope.lead)
        shorter = (search.length(delta) + slope.gap).clamp(0.7 * radius, 0.98 * radius)
        radius = shorter.where(slope.reached, radius)
        peak_lead = peak_lead.where(~slope.reached, -torch.inf)
        ahead = search.within(delta + rate * radius * search.steepest(slope.gradient), radius)
        ahead = delta + 0.75 * (ahead - delta) + 0.25 * (delta - last) if step else ahead
        delta, last = search.within(ahead, radius), delta
        if step in checkpoints:
            rate, delta = rate / 2, search.within((delta + peak) / 2, radius)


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


def _known_radius(search: Search) -> Tensor:
    return search.distance.minimum(search.diameter / 2)
