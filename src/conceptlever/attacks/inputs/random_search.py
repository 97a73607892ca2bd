"""A random search after the Square Attack (Andriushchenko et al., 2020).

It uses no gradient, so gradient masking does not fool it. It starts from any adversarial input,
and bisects towards the original. Each step then redraws one patch of the perturbation, and keeps
the result if the margin does not fall. The budget is held just below the best distance, so each
success lowers it.
"""

import math

import torch
from torch import Tensor

from conceptlever.attacks.inputs.search import Search, cosine_schedule

STARTS = 16
BISECTIONS = 10


def random_search(search: Search, steps: int, other_inputs: Tensor) -> None:
    """`other_inputs` are tried as starts, since one of another class is adversarial already."""
    starts, bisections = min(STARTS, steps // 2), min(BISECTIONS, steps // 2)
    for number in range(starts):
        search.margin(search.clip(_start(search, other_inputs, number)))
    search.bisect(bisections)
    delta, margin = search.best, torch.full_like(search.distance, -torch.inf)
    for share in cosine_schedule(0.3, 0.02, steps - starts - bisections):
        radius = (1 - share / 4) * search.distance.minimum(search.diameter)
        proposal = search.project(_redraw_patch(search, delta, radius, share), radius)
        new_margin = search.margin(proposal)
        accepted = new_margin >= margin
        delta = proposal.where(accepted, delta)
        # After a success the budget is smaller, so the old margin is no longer the one to beat.
        margin = new_margin.where(accepted, margin).where(new_margin <= 0, -torch.inf)


def _start(search: Search, other_inputs: Tensor, number: int) -> Tensor:
    if number % 2:
        # A random corner of the box. Without bounds, these points lie further out each time.
        return torch.randn_like(search.origin).sign() * search.width * 2.0 ** (number // 2)
    chosen = torch.randint(len(other_inputs), (len(search.origin),)).to(other_inputs.device)
    return search.delta_to(other_inputs[chosen].to(search.origin))


def _redraw_patch(search: Search, delta: Tensor, radius: Tensor, share: float) -> Tensor:
    patch = _random_patch(search, share) * search.movable
    if search.norm != 2:
        return (radius * patch).where(patch != 0, delta)
    # Under L2, half of the proposals add to the patch, and half shrink what δ has there.
    bump = patch * (math.sqrt(share) * radius / search.length(patch)).nan_to_num(0, 0)
    moved = (delta + bump).where(torch.rand_like(radius) < 0.5, delta * (1 - 0.7 * patch.abs()))
    return moved * (radius / search.length(moved)).nan_to_num(0, 0)


def _random_patch(search: Search, share: float) -> Tensor:
    """±1 on a random square of an image, or on random entries of other inputs, and 0 elsewhere."""
    like, shape = search.origin, search.shape
    if len(shape) != 4:
        draws = torch.rand_like(like).where(search.movable, 2)
        return torch.randn_like(like).sign() * (draws <= draws.amin(1, True).clamp(min=share))
    patch = like.new_empty(shape[0], shape[1], 1, 1).normal_().sign()
    for axis in (2, 3):
        side = max(1, round(shape[axis] * math.sqrt(share) / 2))
        first = torch.randint(shape[axis] - side + 1, (shape[0], 1), device=like.device)
        offsets = torch.arange(shape[axis], device=like.device) - first
        inside = (offsets >= 0) & (offsets < side)
        patch = patch * (inside[:, None, :, None] if axis == 2 else inside[:, None, None, :])
    return patch.flatten(1)
