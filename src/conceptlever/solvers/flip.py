"""The smallest change of concepts that flips a linear head's class."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
import torch
from numpy.typing import ArrayLike
from torch import Tensor

from conceptlever.solvers.flip_cpu import solve_l2
from conceptlever.solvers.flip_problem import FlipProblem, Proposal, checked_problem
from conceptlever.solvers.status import Status

# Takes a problem, each row's class to reach or leave, its logits, and a cushion against rounding.
Solver = Callable[[FlipProblem, Tensor, Tensor, float], Proposal]

CHUNK_ENTRIES = 2**22  # a chunk's concepts and logits together
# A row whose change fails its check is solved again with these multiples of the usual cushion.
# The small ones are for a target that leads only in a sliver of the box.
CUSHIONS = (1.0, 8.0, 512.0, 0.125, 0.0)


@dataclass(frozen=True)
class Flip:
    """The smallest flip of each of N rows.

    Attributes:
        delta: N x K. The change to add to the concepts; zero where there is none.
        distance: N. The norm of `delta`; 0 if the row is there already, inf if it has no flip.
        lower_bound: N. No shorter change flips the row, even with margin 0.
        target: N. The class that was asked for, or else the one reached, or -1 if none was.
        status: N `Status` strings. "not_found" is left for a row whose best lead is a tie to
            within rounding, so that neither a flip nor its absence can be shown.
    """

    delta: Tensor
    distance: Tensor
    lower_bound: Tensor
    target: Tensor
    status: np.ndarray


def smallest_flip(
    weight: Tensor | ArrayLike,
    bias: Tensor | ArrayLike | None,
    concepts: Tensor | ArrayLike,
    target: Tensor | ArrayLike | None = None,
    margin: float | None = None,
    bounds: tuple[float, float] | None = (0.0, 1.0),
    groups: Sequence[Sequence[int]] | None = None,
) -> Flip:
    """Find, for each row, the shortest change (L2) of its concepts that changes its class.

    The logits are `concepts @ weight.T + bias`. Every change returned has been checked by working
    out `concepts + delta` and its logits in the inputs' dtype. No gradient flows to the result.

    Args:
        weight: C x K. A single logit, K or 1 x K, means class 1 where it is positive, else class 0.
        bias: C, or N x C.
        concepts: N x K, float32 or float64.
        target: The class to reach, for all rows or for each. None is any but the predicted one.
        margin: The lead, in logits, over all other classes, or with no target over the predicted
            one. With 0 a tie counts. None asks only that the argmax changes in spite of rounding.
        bounds: The range in which every concept stays. None lifts it.
        groups: Lists of columns that sum to 1, before the change and after it.

    Raises:
        LeverError: If an argument has the wrong shape, dtype or values.
    """
    problem = checked_problem(weight, bias, concepts, target, margin, bounds, groups)
    n, concepts = len(problem), problem.concepts
    flip = Flip(
        delta=concepts.new_zeros(concepts.shape),
        distance=concepts.new_full((n,), math.inf),
        lower_bound=concepts.new_zeros(n),
        target=concepts.new_full((n,), -1, dtype=torch.long),
        status=np.full(n, Status.NOT_FOUND, dtype=f"U{max(map(len, Status))}"),
    )
    size = max(1, CHUNK_ENTRIES // sum(problem.weight.shape))
    with torch.autocast(concepts.device.type, enabled=False):
        for start in range(0, n, size):
            rows = torch.arange(start, min(start + size, n), device=concepts.device)
            _settle(problem.rows(slice(start, start + size)), solve_l2, flip, rows)
    return flip


def _settle(problem: FlipProblem, solve: Solver, flip: Flip, rows: Tensor) -> None:
    """Solve a chunk, and write into `rows` of `flip` whatever passes the check or is proven."""

    def mark(which: Tensor, status: Status) -> None:
        flip.status[rows[which].cpu().numpy()] = status

    logits = problem.logits(problem.concepts)
    if problem.target is None:
        anchor, done = logits.max(dim=1).indices, torch.zeros_like(rows, dtype=torch.bool)
    else:
        anchor, done = problem.target, _outcome(problem, problem.target, logits)[0]
        flip.target[rows] = anchor
        flip.distance[rows[done]] = 0
        mark(done, Status.ALREADY)

    for multiple in CUSHIONS:
        if done.all():
            break
        if done.any():
            left = ~done
            problem, rows, anchor, logits = (
                problem.rows(left),
                rows[left],
                anchor[left],
                logits[left],
            )
        proposal = solve(problem, anchor, logits, multiple * _cushion(problem))
        delta, moved = _rounded(problem, proposal.delta)
        flipped, reached = _outcome(problem, anchor, problem.logits(moved))
        distance = delta.norm(dim=1).masked_fill_(~flipped, math.inf)
        flip.delta[rows] = delta.index_fill_(0, (~flipped).nonzero()[:, 0], 0)
        flip.distance[rows] = distance
        flip.lower_bound[rows] = _rounded_down(proposal.lower_bound, delta.dtype).minimum(distance)
        flip.target[rows[flipped]] = reached[flipped]
        mark(proposal.unreachable, Status.UNREACHABLE)
        optimal = proposal.optimal | (distance <= proposal.lower_bound * (1 + 1e-9))
        mark(flipped & optimal, Status.SOLVED)
        mark(flipped & ~optimal, Status.STEP_LIMIT)
        done = flipped | proposal.unreachable


def _cushion(problem: FlipProblem) -> float:
    """The rounding error to allow for in a logit, relative to the largest sum on the way to it.

    The K roundings of a sum add up like a random walk. This is several standard deviations of
    that, so that the flip also holds when a logit is summed in another order than in the check.
    The floor is the solver's own accuracy.
    """
    eps = torch.finfo(problem.concepts.dtype).eps
    return max(eps * (1 + 0.25 * math.sqrt(problem.concepts.shape[1])), 1e-13)


def _rounded(problem: FlipProblem, delta: Tensor) -> tuple[Tensor, Tensor]:
    """`delta` in the concepts' dtype, and the concepts that it leads to, inside the bounds."""
    delta = delta.to(problem.concepts.dtype)
    moved = problem.concepts + delta
    # A change that ends on a bound can be rounded past it, by at most one unit in its last place.
    if (moved.amin(dim=0) < problem.lower).any() or (moved.amax(dim=0) > problem.upper).any():
        outside = (moved < problem.lower) | (moved > problem.upper)
        delta = torch.where(outside, delta.nextafter(torch.zeros_like(delta)), delta)
        moved = problem.concepts + delta
    return delta, moved


def _rounded_down(bound: Tensor, dtype: torch.dtype) -> Tensor:
    near = bound.to(dtype)
    return torch.where(near > bound, near.nextafter(torch.zeros_like(near)), near)


def _outcome(problem: FlipProblem, anchor: Tensor, logits: Tensor) -> tuple[Tensor, Tensor]:
    """Whether these logits count as a flip, and to which class."""
    own = logits.gather(1, anchor[:, None])[:, 0]
    other, rival = logits.scatter(1, anchor[:, None], -math.inf).max(dim=1)
    lead, winner, loser = own - other, anchor, rival
    if problem.target is None:
        lead, winner, loser = -lead, rival, anchor
    if problem.margin is None:
        return (lead > 0) | ((lead == 0) & (winner < loser)), winner
    return lead >= problem.margin, winner
