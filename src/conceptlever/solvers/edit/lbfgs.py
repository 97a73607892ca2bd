"""L-BFGS for a batch of separate problems, each with its own line search and its own end."""

from collections.abc import Callable

import torch
from torch import Tensor

from conceptlever.solvers.edit.conjugate_gradients import dot

MAX_STEPS = 1000
MAX_TRIALS = 40
MEMORY = 10
# The weak Wolfe conditions. Unlike the strong ones they can be met across a ReLU's corner.
SUFFICIENT, FLATTER = 1e-4, 0.9
# An optimum on a corner has no small gradient, so progress over this many steps is judged too.
PATIENCE = 10

# From row numbers and those rows' points, their objectives (a column) and gradients.
Evaluate = Callable[[Tensor, Tensor], tuple[Tensor, Tensor]]


def descend(
    evaluate: Evaluate, start: Tensor, tolerance: float, progress: float
) -> tuple[Tensor, Tensor]:
    """A local minimum for each row, no higher than its start, and which rows converged.

    A row is done when its gradient is at most `tolerance` long, when no step descends, or when
    `PATIENCE` steps gain less than the share `progress` of its objective.
    """
    rows = torch.arange(len(start), device=start.device)
    answer, converged = start.clone(), torch.ones_like(rows, dtype=torch.bool)
    x = start
    objective, gradient = evaluate(rows, x)
    earlier, scale = objective, dot(gradient, gradient).rsqrt()
    memory: list[tuple[Tensor, Tensor, Tensor]] = []
    live = torch.ones_like(objective, dtype=torch.bool)
    for step in range(1, MAX_STEPS + 2):
        live &= dot(gradient, gradient) > tolerance**2
        if not live.all():
            answer[rows] = x
            keep = live.nonzero()[:, 0]
            rows, x, gradient, scale = rows[keep], x[keep], gradient[keep], scale[keep]
            objective, earlier = objective[keep], earlier[keep]
            memory = [(move[keep], turn[keep], weight[keep]) for move, turn, weight in memory]
        if not len(rows) or step > MAX_STEPS:
            break
        direction = _direction(gradient, scale, memory)
        move, lower, new_gradient = _search(evaluate, rows, x, direction, objective, gradient)
        turn = new_gradient - gradient
        bend = dot(move, turn)
        memory = [*memory[1 - MEMORY :], (move, turn, torch.where(bend > 0, 1 / bend, 0.0))]
        scale = torch.where(bend > 0, bend / dot(turn, turn), scale)
        live = lower < objective
        x, objective, gradient = x + move, lower, new_gradient
        if step % PATIENCE == 0:
            live &= earlier - objective > progress * objective.abs()
            earlier = objective
    answer[rows] = x
    converged[rows] = False
    return answer, converged


def _direction(
    gradient: Tensor, scale: Tensor, memory: list[tuple[Tensor, Tensor, Tensor]]
) -> Tensor:
    """The two-loop recursion. A pair of weight 0, which showed no curvature, drops out."""
    direction, shares = -gradient, []
    for move, turn, weight in reversed(memory):
        shares.append(weight * dot(move, direction))
        direction.addcmul_(shares[-1], turn, value=-1)
    direction *= scale
    for move, turn, weight in memory:
        direction.addcmul_(shares.pop() - weight * dot(turn, direction), move)
    return direction


def _search(
    evaluate: Evaluate,
    rows: Tensor,
    x: Tensor,
    direction: Tensor,
    objective: Tensor,
    gradient: Tensor,
) -> tuple[Tensor, Tensor, Tensor]:
    """Double, then bisect, each row's step. Gives the move, and the objective and gradient after.

    A row for which no trial descends stays where it is.
    """
    slope = dot(gradient, direction)
    short, long = torch.zeros_like(slope), torch.full_like(slope, torch.inf)
    best, best_gradient = objective.clone(), gradient.clone()
    left = torch.arange(len(x), device=x.device)
    length = torch.ones_like(slope)
    for _ in range(MAX_TRIALS):
        heading = direction[left]
        value, tried = evaluate(rows[left], torch.addcmul(x[left], length, heading))
        descends = value <= objective[left] + SUFFICIENT * length * slope[left].clamp_max(0)
        short[left] = torch.where(descends, length, short[left])
        long[left] = torch.where(descends, long[left], length)
        best[left] = torch.where(descends, value, best[left])
        best_gradient[left] = torch.where(descends, tried, best_gradient[left])
        done = descends & (dot(tried, heading) >= FLATTER * slope[left])
        left = left[~done[:, 0]]
        if not len(left):
            break
        length = torch.where(long.isinf(), 2 * short, (short + long) / 2)[left]
    return torch.where(short > 0, short * direction, 0.0), best, best_gradient
