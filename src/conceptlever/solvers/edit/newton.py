"""A damped Newton method with backtracking, for a block of rows at once.

The edit is z′ = z + Wᵀa, where W holds the probe's weights for the concepts that a row sets (see
`span`). With G = W Wᵀ, the objective in the coefficients a is

    sqrt(aᵀG a) + loss(logits + G a)

In the code, `logit_shift` is G a and `radius` is the distance sqrt(aᵀG a). `move` is a Newton step
in a, and `move_logits` is G times that step.
"""

import torch
from torch import Tensor

from conceptlever.solvers.edit.conjugate_gradients import dot
from conceptlever.solvers.edit.loss import EditLoss
from conceptlever.solvers.edit.newton_system import NewtonSystem
from conceptlever.solvers.edit.span import Span

MAX_STEPS = 200
MAX_HALVINGS = 50
# Armijo's condition: a step must lower the objective by this share of what its slope predicts.
ARMIJO = 0.1
# The relative error of a computed objective.
ROUNDING = 1e-14
# Levenberg-Marquardt damping, for the logits and for the distance. Less overshoots on hard
# problems, and more takes extra steps on easy ones.
LOGIT_DAMPING, DISTANCE_DAMPING = 0.4, 0.1


def damped_newton(
    span: Span, loss: EditLoss, logits: Tensor, tolerance: float
) -> tuple[Tensor, Tensor]:
    """The optimal coefficients a (N x m; exactly 0 where z is optimal), and which converged.

    Args:
        span: the concepts that each row sets.
        loss: the concept term, in the span's slots.
        logits: before the edit, in the span's slots.
        tolerance: the gradient norm at which a row stops. The distance's own gradient has norm 1.
    """
    solution, logit_shift, objective = _first_step(span, loss, logits)
    converged = torch.ones(len(logits), dtype=torch.bool, device=logits.device)
    rows = torch.arange(len(logits), device=logits.device)
    a, active = solution.clone(), dot(solution, logit_shift)[:, 0] > 0
    for step in range(MAX_STEPS + 1):
        radius = dot(a, logit_shift).sqrt()
        probabilities = loss.probabilities(logits + logit_shift)
        # The objective's gradient in the shift is Wᵀ gradient.
        gradient = a / radius + loss.gradient(probabilities)
        gradient_norm = dot(gradient, span.gram_times(gradient)).abs().sqrt()
        active &= gradient_norm[:, 0] > tolerance
        if not active.all():
            solution[rows] = a
            keep = active.nonzero()[:, 0]
            rows, span, loss, logits = rows[keep], span[keep], loss[keep], logits[keep]
            a, logit_shift, radius = a[keep], logit_shift[keep], radius[keep]
            objective, probabilities = objective[keep], probabilities[keep]
            gradient, gradient_norm = gradient[keep], gradient_norm[keep]
        if not len(rows) or step == MAX_STEPS:
            break

        current = logits + logit_shift
        # The distance has no curvature along the shift, nor has a saturated logit, so a pure
        # Newton step can be unbounded. The damping fades with the gradient, which keeps the
        # convergence quadratic.
        extra = radius * _damping(gradient, current)
        radial = (1 - DISTANCE_DAMPING * gradient_norm.clamp_max(1)).sqrt() / radius * a
        system = NewtonSystem(span, loss.curvature(probabilities, radius, extra), radial)
        # Inexact Newton: solve the system roughly far from the optimum, and never more finely than
        # the tolerance needs.
        accuracy = gradient_norm.sqrt().clamp(0.05, 0.4).maximum(0.5 * tolerance / gradient_norm)
        move, move_logits = system.step(-radius * gradient, accuracy)
        slope = dot(gradient, move_logits)[:, 0]
        noise = ROUNDING * (objective + dot(loss.strength, current.abs())[:, 0])
        length, objective = _backtrack(
            loss, logits, a, logit_shift, move, move_logits, objective + noise, slope
        )
        a = torch.addcmul(a, length, move)
        logit_shift = torch.addcmul(logit_shift, length, move_logits)
        # A step that promised less than the rounding error was the last useful one.
        active = slope.abs() > 0.01 * noise
    solution[rows] = a
    converged[rows] = False
    return solution, converged


def _first_step(span: Span, loss: EditLoss, logits: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """A gradient step from a = 0, where the Hessian is undefined. Gives a, G a and the objective.

    a = 0 is optimal if the loss's gradient in z has a norm of at most 1. Otherwise this step ends
    below the objective at 0. All later steps descend, so none of them returns to 0.
    """
    probabilities = loss.probabilities(logits)
    loss_gradient = loss.gradient(probabilities)
    logit_shift = span.gram_times(loss_gradient)
    gradient_norm = dot(loss_gradient, logit_shift).abs().sqrt()
    hessian = loss.curvature(probabilities, 1.0, _damping(loss_gradient, logits))
    curvature = dot(logit_shift, hessian.times(logit_shift))
    scale = torch.where(gradient_norm > 1, gradient_norm * (1 - gradient_norm) / curvature, 0.0)
    move, move_logits = scale * loss_gradient, scale * logit_shift
    zero = torch.zeros_like(move)
    slope = (scale * gradient_norm * (gradient_norm - 1))[:, 0]
    length, objective = _backtrack(loss, logits, zero, zero, move, move_logits, loss(logits), slope)
    return length * move, length * move_logits, objective


def _damping(gradient: Tensor, logits: Tensor) -> Tensor:
    """Extra curvature for each logit. |gradient| / |logit| would make a step take it to 0."""
    return LOGIT_DAMPING * gradient.abs() / (1 + logits.abs())


def _backtrack(
    loss: EditLoss,
    logits: Tensor,
    a: Tensor,
    logit_shift: Tensor,
    move: Tensor,
    move_logits: Tensor,
    ceiling: Tensor,
    slope: Tensor,
) -> tuple[Tensor, Tensor]:
    """Halve each row's step until Armijo's condition holds. Gives the lengths and objectives."""
    length = torch.ones_like(slope)[:, None]
    for _ in range(MAX_HALVINGS):
        new_logit_shift = torch.addcmul(logit_shift, length, move_logits)
        radius = dot(torch.addcmul(a, length, move), new_logit_shift)[:, 0].abs().sqrt()
        objective = radius + loss(logits + new_logit_shift)
        good = objective <= ceiling + ARMIJO * length[:, 0] * slope
        if good.all():
            return length, objective
        length = torch.where(good[:, None], length, length / 2)
    return length * good[:, None], torch.where(good, objective, ceiling)
