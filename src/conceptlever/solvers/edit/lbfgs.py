"""L-BFGS for a batch of separate problems, each with its own line search and stopping test.

The names are those of Nocedal and Wright, Numerical Optimization, section 7.2: s is a step, y the
change of the gradient over it, and rho is 1 / (s·y).
"""

from collections.abc import Callable

import torch
from torch import Tensor

from conceptlever.solvers.edit.conjugate_gradients import dot

MAX_STEPS = 1000
MAX_LINE_SEARCH_STEPS = 40
MEMORY = 10
# The weak Wolfe conditions. Unlike the strong ones they can be met across a ReLU's corner.
WOLFE_DECREASE, WOLFE_CURVATURE = 1e-4, 0.9
# The gradient does not vanish at an optimum on a corner, so a row also stops when this many steps
# have brought too little.
PATIENCE = 10

# Takes row indices and a point for each. Gives their objectives (N x 1) and gradients.
Evaluate = Callable[[Tensor, Tensor], tuple[Tensor, Tensor]]


def lbfgs(
    evaluate: Evaluate, start: Tensor, tolerance: float, progress: float
) -> tuple[Tensor, Tensor]:
    """A local minimum for each row, no higher than its start, and which rows converged.

    A row is done when its gradient is at most `tolerance` long, when no step descends, or when
    `PATIENCE` steps gain less than the share `progress` of its objective.
    """
    rows = torch.arange(len(start), device=start.device)
    solution, converged = start.clone(), torch.ones_like(rows, dtype=torch.bool)
    x = start
    objective, gradient = evaluate(rows, x)
    earlier, scale = objective, dot(gradient, gradient).rsqrt()
    memory: list[tuple[Tensor, Tensor, Tensor]] = []
    active = torch.ones_like(objective, dtype=torch.bool)
    for step in range(1, MAX_STEPS + 2):
        active &= dot(gradient, gradient) > tolerance**2
        if not active.all():
            solution[rows] = x
            keep = active.nonzero()[:, 0]
            rows, x, gradient, scale = rows[keep], x[keep], gradient[keep], scale[keep]
            objective, earlier = objective[keep], earlier[keep]
            memory = [(s[keep], y[keep], rho[keep]) for s, y, rho in memory]
        if not len(rows) or step > MAX_STEPS:
            break
        direction = _direction(gradient, scale, memory)
        s, new_objective, new_gradient = _line_search(
            evaluate, rows, x, direction, objective, gradient
        )
        y = new_gradient - gradient
        curvature = dot(s, y)
        memory = [*memory[1 - MEMORY :], (s, y, torch.where(curvature > 0, 1 / curvature, 0.0))]
        scale = torch.where(curvature > 0, curvature / dot(y, y), scale)
        active = new_objective < objective
        x, objective, gradient = x + s, new_objective, new_gradient
        if step % PATIENCE == 0:
            active &= earlier - objective > progress * objective.abs()
            earlier = objective
    solution[rows] = x
    converged[rows] = False
    return solution, converged


def _direction(
    gradient: Tensor, scale: Tensor, memory: list[tuple[Tensor, Tensor, Tensor]]
) -> Tensor:
    """The two-loop recursion. A pair that showed no curvature has rho = 0, and drops out."""
    direction, alphas = -gradient, []
    for s, y, rho in reversed(memory):
        alphas.append(rho * dot(s, direction))
        direction.addcmul_(alphas[-1], y, value=-1)
    direction *= scale
    for s, y, rho in memory:
        direction.addcmul_(alphas.pop() - rho * dot(y, direction), s)
    return direction


def _line_search(
    evaluate: Evaluate,
    rows: Tensor,
    x: Tensor,
    direction: Tensor,
    objective: Tensor,
    gradient: Tensor,
) -> tuple[Tensor, Tensor, Tensor]:
    """Double, then bisect, each row's step length until it meets the weak Wolfe conditions.

    Returns the step, and the objective and gradient after it. A row for which no length descends
    stays where it is.
    """
    slope = dot(gradient, direction)
    short, long = torch.zeros_like(slope), torch.full_like(slope, torch.inf)
    best, best_gradient = objective.clone(), gradient.clone()
    searching = torch.arange(len(x), device=x.device)
    length = torch.ones_like(slope)
    for _ in range(MAX_LINE_SEARCH_STEPS):
        heading = direction[searching]
        value, tried = evaluate(rows[searching], torch.addcmul(x[searching], length, heading))
        required = WOLFE_DECREASE * length * slope[searching].clamp_max(0)
        descends = value <= objective[searching] + required
        short[searching] = torch.where(descends, length, short[searching])
        long[searching] = torch.where(descends, long[searching], length)
        best[searching] = torch.where(descends, value, best[searching])
        best_gradient[searching] = torch.where(descends, tried, best_gradient[searching])
        done = descends & (dot(tried, heading) >= WOLFE_CURVATURE * slope[searching])
        searching = searching[~done[:, 0]]
        if not len(searching):
            break
        length = torch.where(long.isinf(), 2 * short, (short + long) / 2)[searching]
    return torch.where(short > 0, short * direction, 0.0), best, best_gradient
