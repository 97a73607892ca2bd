"""Flips of a nonlinear head, by linearising it. The distances are estimates or upper bounds.

The *tangent* is the head's first-order Taylor expansion at a point: a linear head, which the exact
solver can flip. A `FlipProblem` says what is asked and allowed; of its weight and bias, only the
shapes are used.
"""

import math
from collections.abc import Callable
from dataclasses import replace

import torch
from torch import Tensor

from conceptlever.core.errors import LeverError
from conceptlever.solvers.flip.closed_forms import with_outcome
from conceptlever.solvers.flip.problem import FlipProblem
from conceptlever.solvers.flip.result import Flip
from conceptlever.solvers.flip.smallest_flip import flip_of

# Takes the indices of some rows, and concepts for them. Gives their logits.
Head = Callable[[Tensor, Tensor], Tensor]

STEPS = 8
RIVALS = 6  # the classes that a step towards a target takes into account
OVERSHOOT = 0.01  # the lead to aim for, as a share of the first gap; a miss doubles it
SAFE_LEAD = 2e-5  # relative to the logits, so that a flip also holds in a batch of another size
HALVINGS = 14
SETTLED = 2e-3  # a row stops once a step changes its distance by less than this share


def one_step_flip(head: Head, problem: FlipProblem, method: str) -> Flip:
    """SPECTRA's attack: flip the head's tangent at each row, then try the change on the head."""
    concepts, flip = problem.concepts, Flip.none(problem.concepts)
    rows = torch.arange(len(concepts), device=concepts.device)
    all_classes = torch.arange(len(problem.weight), device=rows.device).expand(len(rows), -1)
    weights, biases = _tangents(head, rows, concepts, all_classes)
    for i in range(len(rows)):
        one = replace(problem.rows(slice(i, i + 1)), weight=weights[i], bias=biases[i, None])
        flip.delta[i] = flip_of(one, method).delta[0]
    start, after = head(rows, concepts).argmax(1), head(rows, concepts + flip.delta)
    return with_outcome(flip, problem, start, after, flip.delta.any(1))


def iterated_flip(head: Head, problem: FlipProblem) -> Flip:
    """Linearise at the last point found and solve again, as DeepFool does.

    Each change that works is shortened by bisection, and the shortest one is kept.
    """
    concepts, flip = problem.concepts, Flip.none(problem.concepts)
    all_rows = torch.arange(len(concepts), device=concepts.device)
    logits = head(all_rows, concepts)
    start = logits.argmax(1)
    anchor, sign = (start, -1) if problem.target is None else (problem.target, 1)

    def lead(rows: Tensor, delta: Tensor) -> Tensor:
        """Positive where the change is a safe flip."""
        after = head(rows, concepts[rows] + delta)
        own = after.gather(1, anchor[rows, None])[:, 0]
        other = after.scatter(1, anchor[rows, None], -math.inf).amax(1)
        return sign * (own - other) - SAFE_LEAD * (own.abs() + other.abs())

    aim = -OVERSHOOT * lead(all_rows, flip.delta)
    rows = all_rows if problem.target is None else all_rows[start != anchor]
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
        moving = ~((length - best).abs() <= SETTLED * best) | best.isinf()
        rows, delta = rows[moving], delta[moving]
        if not len(rows):
            break
    after = head(all_rows, concepts + flip.delta)
    return with_outcome(flip, problem, start, after, flip.distance.isfinite())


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
        # If the tangent is too flat to reach the boundary within the bounds, aim for part of the
        # way. The next tangent may be steeper.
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
        candidate = works - 0.5**halving
        works = candidate.where(lead(rows, candidate * delta)[:, None] > 0, works)
    return works * delta


def _tangents(head: Head, rows: Tensor, point: Tensor, classes: Tensor) -> tuple[Tensor, Tensor]:
    """For R classes of each row, the tangent's weight (N x R x K) and bias (N x R)."""
    with torch.enable_grad():
        x = point.clone().requires_grad_()
        logits = head(rows, x).gather(1, classes)
        if not logits.requires_grad:
            raise LeverError("The head's logits do not depend on the concepts. Run `check_model`.")
        slopes = [torch.autograd.grad(total, x, retain_graph=True)[0] for total in logits.sum(0)]
    weights = torch.stack(slopes, dim=1)
    return weights, logits.detach() - (weights * point[:, None]).sum(2)
