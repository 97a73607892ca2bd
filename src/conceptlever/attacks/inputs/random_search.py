"""A random search that uses no gradient, and so is not fooled by a masked one.

It starts from any input that reaches the goal. Like the Square attack (Andriushchenko et al.,
2020), it then redraws a patch of the change at a time, and keeps the result if the lead does not
fall. The budget sits just below the best distance, so each success lowers it.
"""

import math

import torch
from torch import Tensor

from conceptlever.attacks.inputs.search import Search, cosine

STARTS = 16
BISECTIONS = 10


def random_search(search: Search, steps: int, donors: Tensor) -> None:
    """`donors` are other inputs; one of another class is a start that is sure to work."""
    starts, bisections = min(STARTS, steps // 2), min(BISECTIONS, steps // 2)
    for start in range(starts):
        search.lead(search.boxed(_start(search, donors, start)))
    search.shorten(bisections)
    delta, lead = search.best, torch.full_like(search.distance, -torch.inf)
    for share in cosine(0.3, 0.02, steps - starts - bisections):
        radius = (1 - share / 4) * search.distance.minimum(search.diameter)
        trial = search.within(_redrawn(search, delta, radius, share), radius)
        trial_lead = search.lead(trial)
        kept = trial_lead >= lead
        delta = trial.where(kept, delta)
        # After a success the budget is smaller, and the old lead is no longer the one to beat.
        lead = trial_lead.where(kept, lead).where(trial_lead <= 0, -torch.inf)


def _start(search: Search, donors: Tensor, number: int) -> Tensor:
    if number % 2:
        # Corners of the box, or where it has none, points further and further out.
        return torch.randn_like(search.origin).sign() * search.width * 2.0 ** (number // 2)
    chosen = donors[torch.randint(len(donors), (len(search.origin),)).to(donors.device)]
    return chosen.flatten(1).to(search.origin) - search.origin


def _redrawn(search: Search, delta: Tensor, radius: Tensor, share: float) -> Tensor:
    patch = _patch(search, share) * search.movable
    if search.norm != 2:
        return (radius * patch).where(patch != 0, delta)
    # Half of the draws add a bump, and the others take away what the change had there.
    bump = patch * (math.sqrt(share) * radius / search.length(patch)).nan_to_num(0, 0)
    moved = (delta + bump).where(torch.rand_like(radius) < 0.5, delta * (1 - 0.7 * patch.abs()))
    return moved * (radius / search.length(moved)).nan_to_num(0, 0)


def _patch(search: Search, share: float) -> Tensor:
    """Signs on a random square of an image, or on random entries of anything else; 0 elsewhere."""
    like, shape = search.origin, search.shape
    if len(shape) != 4:
        draws = torch.rand_like(like).where(search.movable, 2)
        return torch.randn_like(like).sign() * (draws <= draws.amin(1, True).clamp(min=share))
    patch = like.new_empty(shape[0], shape[1], 1, 1).normal_().sign()
    for axis in (2, 3):
        side = max(1, round(shape[axis] * math.sqrt(share) / 2))
        first = torch.randint(shape[axis] - side + 1, (shape[0], 1), device=like.device)
        places = torch.arange(shape[axis], device=like.device) - first
        inside = (places >= 0) & (places < side)
        patch = patch * (inside[:, None, :, None] if axis == 2 else inside[:, None, None, :])
    return patch.flatten(1)
