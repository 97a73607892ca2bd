"""APGD: Auto-PGD (Croce and Hein, 2020), turned into a minimum-norm attack."""

import torch
from torch import Tensor

from conceptlever.attacks.inputs.search import Search

# The shares of the run at which the paper reconsiders its step size.
CHECKPOINTS = (0.22, 0.41, 0.57, 0.7, 0.8, 0.87, 0.93)


def apgd(search: Search, steps: int, candidate: Tensor) -> None:
    """PGD with momentum on one candidate's margin, within a budget ε below the best distance.

        z ← project(δ + η·ε·d),    δ ← project(δ + 0.75·(z − δ) + 0.25·(δ − previous δ))

    d is the direction of steepest ascent, and η starts at 2. This differs from the paper in two
    ways. After each success, ε falls by 2% to 30%, as far as the linearised boundary suggests. And
    at every checkpoint η is halved, and δ moves halfway back to the best point so far.
    """
    radius = 0.98 * search.starting_radius()
    delta = previous = peak = torch.zeros_like(search.origin)
    peak_margin, rate = torch.full_like(radius, -torch.inf), 2.0
    checkpoints = {int(share * steps) for share in CHECKPOINTS}
    for step in range(steps):
        here = search.linearise(delta, candidate)
        peak = delta.where(here.margin > peak_margin, peak)
        peak_margin = peak_margin.fmax(here.margin).where(~here.adversarial, -torch.inf)
        smaller = (search.length(delta) + here.gap).clamp(0.7 * radius, 0.98 * radius)
        radius = smaller.where(here.adversarial, radius)
        ahead = search.project(delta + rate * radius * search.steepest(here.gradient), radius)
        ahead = delta + 0.75 * (ahead - delta) + 0.25 * (delta - previous) if step else ahead
        delta, previous = search.project(ahead, radius), delta
        if step in checkpoints:
            rate, delta = rate / 2, search.project((delta + peak) / 2, radius)
