"""A walk along the decision boundary, which is exact on a linear model after one step.

Each step pulls the change towards the input (L2) or towards the gradient's corner (L∞), and then
goes to the linearised boundary within the box. As the pull fades, this is Halpern's iteration.
"""

import torch
from torch import Tensor

from conceptlever.attacks.inputs.search import Search, Slope, cosine, dot

# The longest first step, as a share of the box. A saturated model's slope asks for far too much.
FIRST_STEP = 0.03


def rank_routes(search: Search, most: int) -> tuple[Tensor, Tensor]:
    """Routes by their linearised distance (N x R), and the change that would finish the first."""
    routes, lengths = [], []
    nearest, shortest = torch.zeros_like(search.origin), torch.full_like(search.distance, torch.inf)
    for route, slope in search.first_slopes(most):
        delta = to_plane(search, torch.zeros_like(nearest), slope.gradient, slope.gap, rounds=8)
        # A plane outside the box counts as further away, by the share that was not covered.
        length = search.length(delta) * slope.gap / dot(delta, slope.gradient)
        length = length.nan_to_num(torch.inf, torch.inf)
        nearest, shortest = delta.where(length < shortest, nearest), shortest.minimum(length)
        routes.append(route)
        lengths.append(length)
    order = torch.cat(lengths, 1).argsort(dim=1, stable=True)
    return torch.cat(routes, 1).gather(1, order), nearest


def to_plane(search: Search, start: Tensor, gradient: Tensor, gain: Tensor, rounds: int) -> Tensor:
    """The nearest change to `start`, in the box, that gains so much along the gradient.

    The gain is concave in the length of the clipped step, so Newton's method closes in from below.
    """
    gradient = gradient * gain.sign()
    direction = search.steepest(gradient)
    rates, wanted = gradient * direction, gain.abs() + dot(start, gradient)
    wall = search.ceiling.where(direction > 0, search.floor)
    delta, step = start, torch.zeros_like(gain)
    for _ in range(rounds):
        rate = dot(rates, delta != wall).clamp(min=1e-6)
        step = (step + (wanted - dot(delta, gradient)) / rate).clamp(0, 1e30)
        delta = search.boxed(torch.addcmul(start, step, direction))
    return delta


def boundary_search(
    search: Search,
    start: Tensor,
    steps: int,
    route: Tensor | None = None,
    *,
    pulls: tuple[float, float],
) -> None:
    delta = start
    # How far to aim beyond the boundary, which bends away. It adapts until half the steps land.
    beyond = torch.full_like(search.distance, 0.05)
    for pull in cosine(*pulls, steps):
        slope = search.slope(delta, route)
        beyond = (beyond * torch.where(slope.lead > 0, 0.6, 1.5)).clamp(1e-3, 1)
        delta = _step(search, delta, slope, pull, beyond)


def _step(search: Search, delta: Tensor, slope: Slope, pull: float, beyond: Tensor) -> Tensor:
    radius = search.length(delta)
    first = (FIRST_STEP * search.diameter).minimum(search.distance / 2)
    trusted = radius.maximum(first) * torch.where(search.found, min(1, 2 * pull), 1)
    gap = slope.gap.clamp(-trusted.minimum(radius / 2), trusted) + beyond * pull * radius
    if search.norm == 2:
        pulled = (1 - pull) * delta
        gain = gap + dot(delta - pulled, slope.gradient)
        # A condition that the change does not help is one to keep clear of, not to come up to.
        gain = gain.where(dot(delta, slope.gradient) > 0, gain.clamp(min=0))
        moved = to_plane(search, pulled, slope.gradient, gain, rounds=3)
        return search.within(moved, (2 * radius).maximum(first).minimum(1.5 * search.distance))
    # Signs get there fastest. But the pulls of several conditions balance rightly only if their
    # entries keep their proportions, so the last steps do that.
    sign = slope.gradient.sign()
    towards = sign if pull >= 0.1 else slope.gradient * search.movable.sum(1, keepdim=True)
    pulled = search.within(delta + 2 * pull * radius * towards, radius)
    gain = gap + dot(delta - pulled, slope.gradient)
    free = pulled != search.ceiling.where(sign > 0, search.floor)
    growth = gain / dot(slope.gradient.abs(), free).clamp(min=1e-6)
    growth = growth.clamp(-radius / 2, radius.maximum(first))
    radius = (radius + growth).minimum(1.5 * search.distance)
    return search.within(pulled + growth.clamp(min=0) * sign, radius)
