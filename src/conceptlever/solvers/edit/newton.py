"""Damped Newton steps on |Wᵀa| + loss(logits + G a), for all rows of a block at once."""

import torch
from torch import Tensor

from conceptlever.solvers.edit.conjugate_gradients import dot
from conceptlever.solvers.edit.loss import EditLoss
from conceptlever.solvers.edit.span import Span
from conceptlever.solvers.edit.system import System

MAX_STEPS = 200
MAX_HALVINGS = 50
# The share of the decrease promised by the slope that a step must deliver.
SUFFICIENT = 0.1
# The relative error of a computed objective.
ROUNDING = 1e-14
# The shares of a safe curvature that are added for the logits, and for the distance. Less of it
# overshoots on hard problems, and more takes extra steps on easy ones.
LOGIT_DAMPING, DISTANCE_DAMPING = 0.4, 0.1


def minimise(span: Span, loss: EditLoss, logits: Tensor, tolerance: float) -> tuple[Tensor, Tensor]:
    """The best coefficients a (N x m, exactly 0 at the kink), and which rows converged.

    Args:
        span: the concepts that each row sets.
        loss: the concept term, in the span's slots.
        logits: before the edit, in the span's slots.
        tolerance: the gradient's length at which a row is done. That of the distance alone is 1.
    """
    answer, image, objective = _leave_kink(span, loss, logits)
    converged = torch.ones(len(logits), dtype=torch.bool, device=logits.device)
    rows = torch.arange(len(logits), device=logits.device)
    a, live = answer.clone(), dot(answer, image)[:, 0] > 0
    for step in range(MAX_STEPS + 1):
        radius = dot(a, image).sqrt()
        probabilities = loss.probabilities(logits + image)
        pull = loss.gradient(probabilities)
        # The objective's gradient in the shift is Wᵀ gradient.
        gradient = a / radius + pull
        steepness = dot(gradient, span.image(gradient)).abs().sqrt()
        live &= steepness[:, 0] > tolerance
        if not live.all():
            answer[rows] = a
            keep = live.nonzero()[:, 0]
            rows, span, loss, logits = rows[keep], span[keep], loss[keep], logits[keep]
            a, image, radius, objective = a[keep], image[keep], radius[keep], objective[keep]
            probabilities, pull, gradient = probabilities[keep], pull[keep], gradient[keep]
            steepness = steepness[keep]
        if not len(rows) or step == MAX_STEPS:
            break

        current = logits + image
        # The distance has no curvature along the shift, nor has a saturated logit, so a pure
        # Newton step can be endless. The damping fades with the gradient, which keeps the
        # convergence quadratic.
        extra = radius * _damping(gradient, current)
        radial = (1 - DISTANCE_DAMPING * steepness.clamp_max(1)).sqrt() / radius * a
        system = System(span, loss.curvature(probabilities, radius, extra), radial)
        # Far from the optimum a rough step does as well, and the last one need not overshoot.
        accuracy = steepness.sqrt().clamp(0.05, 0.4).maximum(0.5 * tolerance / steepness)
        move, move_image = system.step(-radius * gradient, accuracy)
        slope = dot(gradient, move_image)[:, 0]
        noise = ROUNDING * (objective + dot(loss.strength, current.abs())[:, 0])
        length, objective = _backtrack(
            loss, logits, a, image, move, move_image, objective + noise, slope
        )
        a, image = torch.addcmul(a, length, move), torch.addcmul(image, length, move_image)
        # A step that promised less than the rounding error was the last useful one.
        live = slope.abs() > 0.01 * noise
    answer[rows] = a
    converged[rows] = False
    return answer, converged


def _leave_kink(span: Span, loss: EditLoss, logits: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """A first step down the loss's gradient: its coefficients, their image and the objective.

    No shift is optimal when that gradient is at most 1 long. Otherwise this step ends below the
    objective at 0, and as all later steps descend, none of them comes back to the kink.
    """
    probabilities = loss.probabilities(logits)
    pull = loss.gradient(probabilities)
    image = span.image(pull)
    steepness = dot(pull, image).abs().sqrt()
    bend = dot(image, loss.curvature(probabilities, 1.0, _damping(pull, logits)).times(image))
    scale = torch.where(steepness > 1, steepness * (1 - steepness) / bend, 0.0)
    move, image, zero = scale * pull, scale * image, torch.zeros_like(pull)
    slope = (scale * steepness * (steepness - 1))[:, 0]
    length, objective = _backtrack(loss, logits, zero, zero, move, image, loss(logits), slope)
    return length * move, length * image, objective


def _damping(gradient: Tensor, logits: Tensor) -> Tensor:
    """A share of the curvature under which a Newton step takes a saturated logit to about 0."""
    return LOGIT_DAMPING * gradient.abs() / (1 + logits.abs())


def _backtrack(
    loss: EditLoss,
    logits: Tensor,
    a: Tensor,
    image: Tensor,
    move: Tensor,
    move_image: Tensor,
    ceiling: Tensor,
    slope: Tensor,
) -> tuple[Tensor, Tensor]:
    """Halve each row's step until it descends enough. Gives the lengths and the objectives."""
    length = torch.ones_like(slope)[:, None]
    for _ in range(MAX_HALVINGS):
        new_image = torch.addcmul(image, length, move_image)
        radius = dot(torch.addcmul(a, length, move), new_image)[:, 0].abs().sqrt()
        objective = radius + loss(logits + new_image)
        good = objective <= ceiling + SUFFICIENT * length[:, 0] * slope
        if good.all():
            return length, objective
        length = torch.where(good[:, None], length, length / 2)
    return length * good[:, None], torch.where(good, objective, ceiling)
