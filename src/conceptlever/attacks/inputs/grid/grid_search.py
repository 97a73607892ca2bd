"""A search along the decision boundary that keeps to the grid.

Rounding a small continuous change would undo it. So each step goes to the shortest perturbation
on the grid that crosses the linearised boundary. Under L2 that is a knapsack problem, in which the
entries with the largest gradients move by whole levels and the rest stay. The gradient is averaged
over the steps, as otherwise the choice of entries would never settle.
"""

import torch
from torch import Tensor

from conceptlever.attacks.inputs.boundary_search import (
    FIRST_OVERSHOOT,
    FIRST_STEP,
    next_overshoot,
    to_plane,
)
from conceptlever.attacks.inputs.grid.levels import Grid
from conceptlever.attacks.inputs.search import Search, cosine_schedule, dot

MIN_STEPS, MAX_CANDIDATES = 8, 9
BISECTIONS = 18
# The natural logarithm of the ratio between the longest step that is tried and the shortest.
LOG_RANGE = 16.0
# Noise on the gradient, relative to each entry. A little decides between equal entries. More tries
# other entries, since the gradient says little about a long move, such as from no to yes.
TIE_NOISE, EXPLORING_NOISE = 1e-3, 0.7


def grid_search(search: Search, passes: int) -> None:
    """Follow the nearest few candidates' boundaries, and then refine the best perturbation."""
    candidates, nearest = _rank_candidates(search, max(1, passes // 10))
    search.margin(nearest)
    left = passes - candidates.shape[1] - 1
    tried = max(1, min(candidates.shape[1], MAX_CANDIDATES, left // 2 // MIN_STEPS))
    steps = left // 2 // tried
    for candidate in candidates[:, :tried].split(1, dim=1):
        _follow(search, torch.zeros_like(nearest), steps, candidate, weights=(0.6, 0.2))
    left -= tried * steps
    exploring, bisections = left // 3, min(MIN_STEPS, left // 6)
    _follow(search, search.best / 3, exploring, weights=(0.3, 0.3), noise=EXPLORING_NOISE)
    # Where a model saturates, a success may lie far past the boundary, with no gradient back.
    search.bisect(bisections)
    left -= exploring + bisections
    _follow(search, search.best, left, weights=(0.3, 0.02), first_trust=0.2)


def _rank_candidates(search: Search, count: int) -> tuple[Tensor, Tensor]:
    """The candidates by the distance to their linearised boundaries, and the nearest crossing."""
    candidates, lengths = [], []
    nearest, shortest = torch.zeros_like(search.origin), torch.full_like(search.distance, torch.inf)
    start = search.snap(nearest)
    for candidate, here in search.top_candidates(count):
        wanted = dot(start, here.gradient) + 1.001 * here.gap
        delta = cross_plane(search, here.gradient, wanted)
        length = search.length(delta) * (wanted / dot(delta, here.gradient)).clamp(min=1)
        length = length.nan_to_num(torch.inf, torch.inf)
        nearest, shortest = delta.where(length < shortest, nearest), shortest.minimum(length)
        candidates.append(candidate)
        lengths.append(length)
    order = torch.cat(lengths, 1).argsort(dim=1, stable=True)
    return torch.cat(candidates, 1).gather(1, order), nearest


def _follow(
    search: Search,
    start: Tensor,
    steps: int,
    candidate: Tensor | None = None,
    *,
    weights: tuple[float, float],
    first_trust: float = 1.0,
    noise: float = TIE_NOISE,
) -> None:
    """Follow one candidate's boundary, or else the one with the largest margin at each step.

    Args:
        weights: The newest gradient's weight in the average, in the first step and in the last.
        first_trust: The longest first step, as a share of the way from the input to `start`.
    """
    delta, average = search.snap(start), None
    overshoot = torch.full_like(search.distance, FIRST_OVERSHOOT)
    trust, was_past = torch.full_like(overshoot, first_trust), None
    # All rows get the same noise, so that a row's result does not depend on its batch.
    generator = torch.Generator().manual_seed(steps)
    for weight in cosine_schedule(*weights, steps):
        here = search.linearise(delta, candidate)
        average = here.gradient if average is None else average.lerp(here.gradient, weight)
        overshoot = next_overshoot(overshoot, here)
        reached = dot(delta, average).abs()
        # A trust region: the linearisation is believed only this far. It halves whenever the
        # boundary is crossed, which turns the steps into a bisection where the model saturates.
        past = here.margin > 0
        if was_past is not None:
            trust = (trust * torch.where(past == was_past, 1.3, 0.5)).clamp(max=1)
        was_past = past
        trusted = reached.maximum((FIRST_STEP * search.diameter).minimum(search.distance / 2))
        gap = here.gap.clamp(-trust.clamp(max=0.5) * reached, trust * trusted)
        wanted = dot(delta, average) + gap + overshoot * weight * reached.maximum(gap)
        factors = (noise * torch.randn(delta.shape[1], generator=generator)).exp().to(delta)
        delta = cross_plane(search, average, wanted, factors)


def cross_plane(
    search: Search, gradient: Tensor, wanted: Tensor, factors: Tensor | float = 1.0
) -> Tensor:
    """A short δ on the grid with δ · gradient ≥ wanted; or the nearest to that within the box.

    It is t·d on the grid, for the steepest direction d and the least t that is enough. Under L∞
    this is exact. Under L2 it is the knapsack's greedy solution, whose last move may be too long.

    Args:
        factors: Multiply the gradient of the discrete entries, when choosing which of them move.
    """
    grid = search.grid
    assert grid is not None
    direction = search.steepest((gradient * factors).where(grid.discrete, gradient))
    snap = grid.snap if search.norm == 2 else grid.snap_within

    def at(log_t: Tensor) -> Tensor:
        return snap(search.clip(log_t.exp() * direction))

    # Rounding at most doubles a move, and the box only shortens it. So this t is too small.
    fails = (wanted / dot(direction, gradient) / 2).nan_to_num(0, 0).clamp(min=1e-30).log()
    works = fails + LOG_RANGE
    for _ in range(BISECTIONS):
        middle = (fails + works) / 2
        enough = dot(at(middle), gradient) >= wanted
        fails, works = fails.where(enough, middle), middle.where(enough, works)
    if search.norm != 2:
        return at(works)
    short, best = at(fails), at(works)
    for delta in (best, short, _with_one_more_move(search, grid, short, gradient, wanted)):
        # The continuous entries make up what the others leave.
        fixed, free = delta * grid.discrete, gradient * ~grid.discrete
        missing = (wanted - dot(fixed, gradient)).clamp(min=0)
        delta = to_plane(search, fixed, free, missing, rounds=3)
        enough = dot(delta, gradient) >= wanted - 1e-5 * wanted.abs()
        best = delta.where(enough & (search.length(delta) < search.length(best)), best)
    return best


def _with_one_more_move(
    search: Search, grid: Grid, delta: Tensor, gradient: Tensor, wanted: Tensor
) -> Tensor:
    """`delta`, with the cheapest move of a single discrete entry that reaches the plane."""
    levels = ((wanted - dot(delta, gradient)) / (gradient.abs() * grid.step)).ceil()
    moved = delta + levels * grid.step * gradient.sign()
    possible = grid.discrete & ((search.clip(moved) - moved).abs() < grid.step / 2)
    cost, entry = (moved.square() - delta.square()).where(possible, torch.inf).min(1, keepdim=True)
    return delta.scatter(1, entry, moved.gather(1, entry)).where(cost.isfinite(), delta)
