"""Flips of a head that is not affine, through its Jacobian. They are estimates or upper bounds.

A `FlipProblem` says what is asked and allowed. Its weight and bias give only their shapes.
"""

import math
from collections.abc import Callable
from dataclasses import replace

import torch
from torch import Tensor

from conceptlever.solvers.flip.closed_forms import judged
from conceptlever.solvers.flip.problem import FlipProblem
from conceptlever.solvers.flip.result import Flip
from conceptlever.solvers.flip.smallest_flip import flip_of

# Takes the indices of some rows, and concepts for them. Gives their logits.
Head = Callable[[Tensor, Tensor], Tensor]

STEPS = 8
RIVALS = 6  # the classes that a step towards a target takes into account
OVERSHOOT = 0.01  # the lead that a step aims for, as a share of the first gap. Misses raise it
SAFE_LEAD = 2e-5  # relative to the logits, so that a flip also holds in a batch of another size
HALVINGS = 14


def one_step_flip(head: Head, problem: FlipProblem, method: str) -> Flip:
    """The paper's attack: solve the head's tangent at each row, then see what the head does."""
    concepts, flip = problem.concepts, Flip.none(problem.concepts)
    rows = torch.arange(len(concepts), device=concepts.device)
    everyone = torch.arange(len(problem.weight), device=rows.device).expand(len(rows), -1)
    weights, biases = _tangents(head, rows, concepts, everyone)
    for i in range(len(rows)):
        one = replace(problem.rows(slice(i, i + 1)), weight=weights[i], bias=biases[i, None])
        flip.delta[i] = flip_of(one, method).delta[0]
    start, after = head(rows, concepts).argmax(1), head(rows, concepts + flip.delta)
    return judged(flip, problem, start, after, flip.delta.any(1))


def iterated_flip(head: Head, problem: FlipProblem) -> Flip:
    """Solve the tangent at the last point found, again and again. Keep the shortest real flip."""
    concepts, flip = problem.concepts, Flip.none(problem.concepts)
    everyone = torch.arange(len(concepts), device=concepts.device)
    logits = head(everyone, concepts)
    start = logits.argmax(1)
    anchor, sign = (start, -1) if problem.target is None else (problem.target, 1)

    def lead(rows: Tensor, delta: Tensor) -> Tensor:
        """Positive where the change is a safe flip."""
        after = head(rows, concepts[rows] + delta)
        own = after.gather(1, anchor[rows, None])[:, 0]
        other = after.scatter(1, anchor[rows, None], -math.inf).amax(1)
        return sign * (own - other) - SAFE_LEAD * (own.abs() + other.abs())

    aim = -OVERSHOOT * lead(everyone, flip.delta)
    rows = everyone if problem.target is None else everyone[start != anchor]
    delta = one_step_flip(head, problem, "exact").delta[rows]
    for step in range(STEPS + 1):
        if step:
            delta = _step(head, problem, rows, delta, anchor[rows], aim[rows])
        works = lead(rows, delta) > 0
        aim[rows[~works]] *= 2
        delta[works] = _shortened(lead, rows[works], delta[works])
        length, best = problem.length(delta).where(works, math.inf), flip.distance[rows]
        better = length < best
        flip.delta[rows[better]], flip.distance[rows[better]] = delta[better], length[better]
        moving = ~((length - best).abs() <= 2e-3 * best) | best.isinf()
        rows, delta = rows[moving], delta[moving]
        if not len(rows):
            break
    after = head(everyone, concepts + flip.delta)
    return judged(flip, problem, start, after, flip.distance.isfinite())


def _step(
    head: Head, problem: FlipProblem, rows: Tensor, delta: Tensor, anchor: Tensor, aim: Tensor
) -> Tensor:
    """The shortest changes, from the start, that lead by `aim` on the tangents after `delta`."""
    point, anchor = problem.concepts[rows] + delta, anchor[:, None]
    logits = head(rows, point)
    ranked = logits.scatter(1, anchor, -math.inf).argsort(1, descending=True)[:, :-1]
    parts = (ranked[:, :1], anchor) if problem.target is None else (anchor, ranked[:, :RIVALS])
    classes = torch.cat(parts, dim=1)  # the class that should win comes first
    weights, biases = _tangents(head, rows, point, classes)
    seen = logits.gather(1, classes)
    behind = (seen[:, 1:].amax(1) - seen[:, 0] + aim).clamp(min=0)
    result, first = delta.clone(), rows.new_zeros(1)
    for i, row in enumerate(rows.tolist()):
        one = replace(problem.rows(slice(row, row + 1)), weight=weights[i], target=first)
        # Where the tangent is too flat to get there, part of the way leads to a steeper one.
        for forgiven in (0.0, 0.5, 0.9, 0.99):
            bias = biases[i, None].clone()
            bias[0, 0] += forgiven * behind[i] - aim[i]
            if (flip := flip_of(replace(one, bias=bias))).reached[0]:
                result[i] = flip.delta[0] if flip.delta.any() else delta[i] / 2
                break
    return result


def _shortened(lead: Callable[[Tensor, Tensor], Tensor], rows: Tensor, delta: Tensor) -> Tensor:
    """Cut changes that work back to the boundary, by bisection."""
    works = delta.new_ones(len(delta), 1)
    for halving in range(1, HALVINGS + 1 if len(rows) else 0):
        trial = works - 0.5**halving
        works = trial.where(lead(rows, trial * delta)[:, None] > 0, works)
    return works * delta


def _tangents(head: Head, rows: Tensor, point: Tensor, classes: Tensor) -> tuple[Tensor, Tensor]:
    """For R classes of each row, the tangent's weight (N x R x K) and bias (N x R)."""
    with torch.enable_grad():
        x = point.clone().requires_grad_()
        logits = head(rows, x).gather(1, classes)
        slopes = [torch.autograd.grad(total, x, retain_graph=True)[0] for total in logits.sum(0)]
    weights = torch.stack(slopes, dim=1)
    return weights, logits.detach() - (weights * point[:, None]).sum(2)
