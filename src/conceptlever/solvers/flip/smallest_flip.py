"""The smallest change of concepts that flips a linear head's class."""

import math
from collections.abc import Callable, Sequence
from dataclasses import replace

import torch
from numpy.typing import ArrayLike
from torch import Tensor

from conceptlever.core.status import Status
from conceptlever.runtime.blocks import rows_per_block
from conceptlever.solvers.flip.checks import checked_problem, with_rules
from conceptlever.solvers.flip.closed_forms import closed_form_flip
from conceptlever.solvers.flip.l2.batched.solver import solve_batched
from conceptlever.solvers.flip.l2.cpu import solve_l2
from conceptlever.solvers.flip.linear_programs.solver import solve_linear
from conceptlever.solvers.flip.problem import FlipProblem
from conceptlever.solvers.flip.result import Flip, Proposal

# Takes a problem, each row's anchor class, its logits, and the cushion.
Solver = Callable[[FlipProblem, Tensor, Tensor, float], Proposal]

# On a GPU each chunk costs thousands of kernel launches, so it is as large as memory allows. An
# entry takes about 200 bytes while it is solved, and up to 600 where many classes compete.
GPU_BYTES_PER_ENTRY = 1024
GPU_FROM_ROWS = 256  # for fewer rows, the CPU is done before those launches are
# A row whose change fails verification is solved again with the next of these multiples of the
# cushion. The small ones are for a target that wins only in a thin slice of the allowed region.
CUSHIONS = (1.0, 8.0, 512.0, 0.125, 0.0)


def smallest_flip(
    weight: Tensor | ArrayLike,
    bias: Tensor | ArrayLike | None,
    concepts: Tensor | ArrayLike,
    target: Tensor | ArrayLike | None = None,
    margin: float | None = None,
    bounds: tuple[float, float] | None = (0.0, 1.0),
    groups: Sequence[Sequence[int]] | None = None,
    norm: float = 2,
    method: str = "exact",
    *,
    locked: Sequence[int] | None = None,
    costs: Tensor | ArrayLike | None = None,
    exhaustive: bool = False,
) -> Flip:
    """Find, for each row, the shortest change of its concepts that changes its class.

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
        groups: Lists of columns that sum to 1, to within 0.025. The change keeps each sum.
        norm: 2, 1, `math.inf`, or 0, which counts the concepts changed. A group counts once.
        method: "exact"; or "single" or "pinv", the closed forms of Sridhar's SPECTRA paper. Those
            ignore bounds and groups, and may miss: see `reached` and `in_range` in the result.
        locked: Columns that must not change.
        costs: K positive factors on each column's change; in norm 0, its price.
        exhaustive: For a target in norm 0, solve the integer program to the end however many
            concepts there are, which can take long. Otherwise a row whose count is not proven
            least has the status "step_limit".

    Raises:
        LeverError: If an argument has the wrong shape, dtype or values.
    """
    problem = checked_problem(weight, bias, concepts, target, margin, bounds, groups)
    return flip_of(with_rules(problem, norm, locked, costs, exhaustive), method)


def flip_of(problem: FlipProblem, method: str = "exact") -> Flip:
    """`smallest_flip`, for a problem that has been checked."""
    if method != "exact":
        return closed_form_flip(problem, method)
    n, concepts = len(problem), problem.concepts
    flip = Flip.none(concepts)
    size = _rows_per_chunk(sum(problem.weight.shape), concepts.device)
    with torch.autocast(concepts.device.type, enabled=False):
        for start in range(0, n, size):
            rows = torch.arange(start, min(start + size, n), device=concepts.device)
            _solve_and_verify(problem.rows(slice(start, start + size)), _solve, flip, rows)
    return flip


def _rows_per_chunk(entries_per_row: int, device: torch.device) -> int:
    """A row's entries are its concepts and its logits."""
    if device.type != "cuda":
        return rows_per_block(entries_per_row)
    memory = int(torch.cuda.get_device_properties(device).total_memory)
    return max(1, memory // GPU_BYTES_PER_ENTRY // entries_per_row)


def _solve_and_verify(problem: FlipProblem, solve: Solver, flip: Flip, rows: Tensor) -> None:
    """Solve a chunk. Write verified flips, and proofs that none exists, into `rows` of `flip`."""

    def mark(which: Tensor, status: Status) -> None:
        flip.status[rows[which].cpu().numpy()] = status

    logits = problem.logits(problem.concepts)
    if problem.target is None:
        anchor, done = logits.max(dim=1).indices, torch.zeros_like(rows, dtype=torch.bool)
    else:
        anchor, done = problem.target, _outcome(problem, problem.target, logits)[0]
        flip.target[rows] = anchor
        flip.distance[rows[done]] = 0
        flip.reached[rows] = done
        mark(done, Status.ALREADY)

    # In norm 0, try without a cushion first: if the margin is met exactly, even a tiny extra lead
    # would cost one more concept.
    bare_first = problem.norm == 0 and problem.margin is not None
    for multiple in (0.0, *CUSHIONS[:-1]) if bare_first else CUSHIONS:
        if done.all():
            break
        if done.any():
            left = (~done).nonzero()[:, 0]
            problem = problem.rows(left)
            rows, anchor, logits = (x.index_select(0, left) for x in (rows, anchor, logits))
        proposal = solve(problem, anchor, logits, multiple * problem.cushion())
        delta, moved = _rounded(problem, proposal.delta)
        flipped, reached = _outcome(problem, anchor, problem.logits(moved))
        distance = problem.length(delta).masked_fill_(~flipped, math.inf)
        flip.delta.index_copy_(0, rows, delta.index_fill_(0, (~flipped).nonzero()[:, 0], 0))
        flip.distance[rows], flip.reached[rows] = distance, flipped
        flip.lower_bound[rows] = _rounded_down(proposal.lower_bound, delta.dtype).minimum(distance)
        flip.target[rows[flipped]] = reached[flipped]
        mark(proposal.unreachable, Status.UNREACHABLE)
        optimal = proposal.optimal | (distance <= proposal.lower_bound * (1 + 1e-9))
        mark(flipped & optimal, Status.SOLVED)
        mark(flipped & ~optimal, Status.STEP_LIMIT)
        done = flipped | proposal.unreachable


def _solve(problem: FlipProblem, anchor: Tensor, logits: Tensor, cushion: float) -> Proposal:
    """Hand the problem, without its locks and costs, to its norm's solver."""
    on_gpu = problem.concepts.is_cuda and len(problem) >= GPU_FROM_ROWS
    solve: Solver = solve_linear if problem.norm != 2 else solve_batched if on_gpu else solve_l2
    if not problem.locked and problem.costs is None:
        return solve(problem, anchor, logits, cushion)
    plain, factor = problem.reduced()
    proposal = solve(plain, anchor, plain.logits(plain.concepts), cushion)
    start = problem.concepts.double()
    delta = (proposal.delta * factor).clamp(problem.lower - start, problem.upper - start)
    return replace(proposal, delta=delta)


def _rounded(problem: FlipProblem, delta: Tensor) -> tuple[Tensor, Tensor]:
    """`delta` in the concepts' dtype, and the concepts that it leads to, inside the bounds."""
    delta = delta.to(problem.concepts.dtype)
    moved = problem.concepts + delta
    # A change that ends on a bound can be rounded past it, by at most one unit in its last place.
    least, most = moved.aminmax()
    if least < problem.lower.max() or most > problem.upper.min():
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
    other, rival = logits.scatter_(1, anchor[:, None], -math.inf).max(dim=1)
    logits.scatter_(1, anchor[:, None], own[:, None])  # to put it back is quicker than a copy
    lead, winner, loser = own - other, anchor, rival
    if problem.target is None:
        lead, winner, loser = -lead, rival, anchor
    if problem.margin is None:
        return (lead > 0) | ((lead == 0) & (winner < loser)), winner
    return lead >= problem.margin, winner
