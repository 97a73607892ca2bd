"""The nearest representation that a linear probe reads as the given concept values."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.autograd.function import once_differentiable

from conceptlever.core.status import Status
from conceptlever.runtime.blocks import rows_per_solve
from conceptlever.solvers.edit import checks
from conceptlever.solvers.edit.conjugate_gradients import dot
from conceptlever.solvers.edit.newton_system import NewtonSystem
from conceptlever.solvers.edit.problem import EditProblem, loss_in_slots
from conceptlever.solvers.edit.span import spans


@dataclass(frozen=True)
class Edit:
    """Edited representations.

    Attributes:
        z: N x d, with the input's dtype and device.
        objective: N, the objective at the solution, in float64. It carries no gradient.
        status: N strings. `already`: the row is returned bit for bit, because it sets no concept
            or z itself is the optimum. `solved`: it was moved to the optimum. `step_limit`: it
            was improved, but the search had not converged.
    """

    z: Tensor
    objective: Tensor
    status: np.ndarray


def statuses(moved: Tensor, converged: Tensor) -> np.ndarray:
    """The `status` of an `Edit`, from two masks of rows."""
    names = np.array([Status.ALREADY, Status.SOLVED, Status.STEP_LIMIT])
    return names[torch.where(converged, moved.long(), 2).cpu().numpy()]


def edit_representation(
    z: Tensor,
    weight: Tensor,
    bias: Tensor,
    values: Tensor,
    strength: float = 13.65,
    groups: checks.Groups | None = None,
) -> Edit:
    """Minimise |z′ − z|₂ + strength · Σ cross-entropy(weight z′ + bias, values) for each row.

    This is the intervention of Laguna et al. (2024) on a black box. The problem is convex, and is
    solved by Newton's method, in float64 whatever the inputs' dtype. Gradients reach `z`,
    `weight`, `bias` and `values` by the implicit function theorem (first derivatives only).

    Args:
        z: N x d representations.
        weight: K x d, the probe's.
        bias: K, the probe's.
        values: N x K probabilities to move towards. NaN leaves a concept out of the sum.
        strength: the weight of the cross-entropy against the distance.
        groups: lists of columns that are the exclusive values of one concept, read by a softmax.
            A row leaves a group all NaN, sets it whole to a sum of 1, or gives a single 1. A sum
            within 0.025 of 1 is rescaled to 1.

    Raises:
        LeverError: for shapes that do not fit, numbers that are not finite, values that are not
            probabilities, a group that is partly set, or a negative strength.
    """
    z = torch.as_tensor(z)
    weight, bias, values = (torch.as_tensor(t, device=z.device) for t in (weight, bias, values))
    checks.check_problem(z, values, strength)
    checks.check_linear_probe(weight, bias, values.shape[1], z.shape[1])
    group = checks.group_numbers(groups, len(weight), z.device)
    edited, objective, moved, converged = _LinearEdit.apply(
        z, weight.double(), bias.double(), values, float(strength), group, torch.is_grad_enabled()
    )
    return Edit(edited, objective, statuses(moved, converged))


class _LinearEdit(torch.autograd.Function):
    """Solves block by block, and differentiates by the implicit function theorem."""

    @staticmethod
    def forward(
        ctx: Any,
        z: Tensor,
        weight: Tensor,
        bias: Tensor,
        values: Tensor,
        strength: float,
        group: Tensor | None,
        grad_enabled: bool,
    ) -> tuple[Tensor, Tensor, Tensor, Tensor]:
        edited, objective = z.clone(), weight.new_zeros(len(z))
        moved = torch.zeros(len(z), dtype=torch.bool, device=z.device)
        converged = ~moved
        tolerance = 1e-10 if z.dtype == torch.float64 else 1e-5
        problem = EditProblem(z, weight, bias, values, strength, group, tolerance)
        is_set = _set_entries(values, group)
        needs_gradient = grad_enabled and any(ctx.needs_input_grad)
        coefficients = weight.new_zeros(values.shape) if needs_gradient else None
        for rows, columns, a, shift, reached, done in problem.solutions(is_set):
            shifted = a.any(1)
            objective[rows], converged[rows], moved[rows] = reached, done, shifted
            shift[(~shifted).nonzero()[:, 0]] = -0.0  # x + -0.0 is x bit for bit, even for -0.0
            edited.index_copy_(0, rows, shift.add_(z.index_select(0, rows)).to(z.dtype))
            if coefficients is not None:
                coefficients[rows[:, None], columns] = a
        ctx.save_for_backward(z, weight, bias, values, is_set, moved, coefficients)
        ctx.settings = strength, group, tolerance
        ctx.mark_non_differentiable(objective, moved, converged)
        return edited, objective, moved, converged

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, incoming: Tensor, *_: Tensor) -> tuple[Tensor | None, ...]:
        # At the optimum F = δ/|δ| + Wᵀ ∇loss(W (z + δ) + b) is 0, where δ = z′ − z. With H its
        # derivative in δ and v = H⁻¹ incoming, an input θ receives −vᵀ ∂F/∂θ. A row with δ = 0
        # keeps it under any small change of the inputs, so it passes `incoming` straight on to z.
        z, weight, bias, values, is_set, moved, coefficients = ctx.saved_tensors
        strength, group, tolerance = ctx.settings
        to_z = incoming.clone()
        to_weight, to_bias = torch.zeros_like(weight), torch.zeros_like(bias)
        to_values = torch.zeros_like(values) if ctx.needs_input_grad[3] else None
        for rows, span in spans(weight, is_set & moved[:, None]):
            loss = loss_in_slots(span, values[rows], strength, group)
            a = span.pack(coefficients[rows]) * span.used
            shift, outer = span.shift(a), incoming[rows].double()
            logits = span.read(z[rows] + shift) + span.pack(bias)
            radius = dot(shift, shift).sqrt()
            probabilities = loss.probabilities(logits)
            system = NewtonSystem(span, loss.curvature(probabilities, radius), a / radius)
            # H = (I + WᵀB W) / r, so H⁻¹ = r (I − WᵀJ⁻¹B W). See `NewtonSystem`.
            inner = system.solve(system.b_times(span.read(outer)), tolerance / 100)
            v = radius * (outer - span.shift(inner))
            reading = span.read(v)
            to_logits = -system.curvature.times(reading) / radius
            to_z[rows] = (outer + span.shift(to_logits)).to(z.dtype)
            to_logits = span.unpack(to_logits)
            to_bias += to_logits.sum(0)
            if ctx.needs_input_grad[1]:
                loss_gradient = span.unpack(loss.gradient(probabilities))
                to_weight += to_logits.T @ (z[rows] + shift) - loss_gradient.T @ v
            if to_values is not None:
                given = span.pack(values[rows]).double().nan_to_num()
                to_slots = loss.through_rescaling(loss.strength * reading, given)
                to_values[rows] = (span.unpack(to_slots) * ~values[rows].isnan()).to(values.dtype)
        return to_z, to_weight, to_bias, to_values, None, None, None


def _set_entries(values: Tensor, group: Tensor | None) -> Tensor:
    """Check the values, and mark those that enter the loss."""
    size = rows_per_solve(4 * values.shape[1], values.device)
    blocks = enumerate(values.split(size))
    return torch.cat(
        [~checks.checked_values(block, group, i * size).isnan() for i, block in blocks]
    )
