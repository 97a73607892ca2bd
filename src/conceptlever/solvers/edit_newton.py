"""Damped Newton steps on |Wᵀa| + loss(logits + G a), for all rows of a block at once."""

import torch
from torch import Tensor

from conceptlever.solvers.edit_cg import dot
from conceptlever.solvers.edit_loss import EditLoss
from conceptlever.solvers.edit_span import Jacobian, Span

MAX_STEPS = 200
MAX_HALVINGS = 50
# The share of the decrease promised by the slope that a step must deliver.
SUFFICIENT = 0.1
# The relative error of a computed objective.
ROUNDING = 1e-14
DAMPING = 0.1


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
        gradient_image = span.image(gradient)
        steepness = dot(gradient, gradient_image).abs().sqrt()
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

        # The distance has no curvature along the shift, nor has a saturated logit, so a pure
        # Newton step can be endless. The damping fades with the gradient, which keeps the
        # convergence quadratic.
        damping = DAMPING * steepness.clamp_max(1)
        curvature = loss.curvature(probabilities, damping * _secant(pull, logits + image))
        along = (1 - damping).sqrt() / radius
        jacobian = Jacobian(curvature, radius, along * a, along * image)
        accuracy = steepness.sqrt().clamp_max(0.3).maximum(0.3 * tolerance / steepness)
        move = span.solve(jacobian, -radius * gradient, accuracy)
        move_image = span.image(move)
        slope = dot(gradient, move_image)[:, 0]
        noise = ROUNDING * (objective + dot(loss.strength, (logits + image).abs())[:, 0])
        length, objective = _backtrack(
            loss, logits, a, image, move, move_image, objective + noise, slope
        )
        a, image = torch.addcmul(a, length, move), torch.addcmul(image, length, move_image)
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
    bend = dot(image, loss.curvature(probabilities, DAMPING * _secant(pull, logits)).times(image))
    scale = torch.where(steepness > 1, steepness * (1 - steepness) / bend, 0.0)
    move, image, zero = scale * pull, scale * image, torch.zeros_like(pull)
    slope = (scale * steepness * (steepness - 1))[:, 0]
    length, objective = _backtrack(loss, logits, zero, zero, move, image, loss(logits), slope)
    return length * move, length * image, objective


def _secant(pull: Tensor, logits: Tensor) -> Tensor:
    """The curvature under which a Newton step takes a wrongly saturated logit to about 0."""
    return pull.abs() / (1 + logits.abs())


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
