"""DDN, FMN and APGD, on the goal's lead.

Their steps are measured in units of the change's own length, and gradients are normalised, so
neither the scale of the inputs nor that of the logits matters.
"""

import torch
from torch import Tensor

from conceptlever.attacks.inputs.search import Search, known_radius


def apgd(search: Search, steps: int, route: Tensor) -> None:
    """Auto-PGD (Croce and Hein, 2020) along one route, at a budget below the best distance.

    The budget falls whenever it is met. The step halves at fixed checkpoints, where the search
    goes back to its best point.
    """
    radius = 0.98 * known_radius(search)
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
