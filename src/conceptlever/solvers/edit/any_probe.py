"""The nearest representation that any probe reads as the given concept values."""

from dataclasses import dataclass
from typing import Any, Literal

import torch
from torch import Tensor, nn
from torch.autograd.function import once_differentiable
from torch.func import functional_call

from conceptlever.core.errors import LeverError, unknown_name
from conceptlever.runtime.blocks import rows_per_solve
from conceptlever.runtime.isolation import evaluating
from conceptlever.solvers.edit import checks
from conceptlever.solvers.edit.conjugate_gradients import conjugate_gradients
from conceptlever.solvers.edit.lbfgs import lbfgs
from conceptlever.solvers.edit.linear_probe import Edit, statuses
from conceptlever.solvers.edit.loss import EditLoss

DISTANCES = ("euclidean", "cosine")


def edit_through(
    z: Tensor,
    probe: nn.Module,
    values: Tensor,
    strength: float = 13.65,
    groups: checks.Groups | None = None,
    distance: Literal["euclidean", "cosine"] = "euclidean",
) -> Edit:
    """Minimise distance(z, z′) + strength · Σ cross-entropy(probe(z′), values) for each row.

    The problem need not be convex, so `solved` means that L-BFGS has converged to a local
    optimum. No row ends worse than it started. For a linear probe and the Euclidean distance,
    `edit_representation` gives the same answer much faster.

    Gradients reach `z`, `values` and the probe's parameters by the implicit function theorem. They
    are exact for a smooth probe. Where the optimum lies on a ReLU's corner, they are those of one
    of the linear pieces that meet there, and so approximate.

    Args:
        z: N x d representations.
        probe: maps each row of `z` to K logits. It runs in evaluation mode on float64 copies of
            its weights, and is left as found.
        values: N x K probabilities to move towards. NaN leaves a concept out of the sum.
        strength: the weight of the cross-entropy against the distance.
        groups: as for `edit_representation`.
        distance: "euclidean" is |z′ − z|₂. "cosine" is 1 − cos(z, z′), with |z′| held at |z|: the
            cosine ignores length, so a minimum need not exist otherwise. A row of zeros then
            stays as it is.

    Raises:
        LeverError: as `edit_representation`, and for a probe that does not give K finite logits.
    """
    if distance not in DISTANCES:
        raise unknown_name("distance", distance, DISTANCES)
    z = torch.as_tensor(z)
    values = torch.as_tensor(values, device=z.device)
    checks.check_problem(z, values, strength)
    group = checks.group_numbers(groups, values.shape[1], z.device)
    state = {**dict(probe.named_parameters()), **dict(probe.named_buffers())}
    problem = _Problem(probe, list(state), float(strength), group, distance == "cosine")

    size = rows_per_solve(8 * z.shape[1], z.device)
    blocks = [
        _edit_block(
            problem, rows, checks.checked_values(wanted, group, i * size), list(state.values())
        )
        for i, (rows, wanted) in enumerate(zip(z.split(size), values.split(size), strict=True))
    ]
    edited, objective, moved, converged = (torch.cat(part) for part in zip(*blocks, strict=True))
    return Edit(edited, objective, statuses(moved, converged))


@dataclass(frozen=True)
class _Problem:
    """The objective as a function of the step from z, which is the variable that L-BFGS moves."""

    probe: nn.Module
    names: list[str]
    strength: float
    group: Tensor | None
    cosine: bool

    def edited_by(self, z: Tensor, step: Tensor) -> Tensor:
        """z′ after this step. For the cosine, it is added to z / |z|, and the length restored."""
        if not self.cosine:
            return z + step
        heading = z / _length(z) + step
        return heading * (_length(z) / _length(heading))

    def objective(self, z: Tensor, edited: Tensor, loss: EditLoss, state: list[Tensor]) -> Tensor:
        """The objective of each row at z′ = `edited`."""
        # Dropout or batch statistics would make it random, or tie the rows together.
        with evaluating(self.probe):
            logits = functional_call(self.probe, dict(zip(self.names, state, strict=True)), edited)
        if not isinstance(logits, Tensor) or logits.shape != loss.values.shape:
            given = tuple(logits.shape) if isinstance(logits, Tensor) else type(logits).__name__
            raise LeverError(
                f"The probe must give a logit for each of the {loss.values.shape[1]} columns of "
                f"values, but for {len(z)} rows it gave {given}."
            )
        gap = _length(edited - z)[:, 0]
        if self.cosine:
            # For vectors of equal length this is 1 − cos, and it loses no digits at small angles.
            gap = (edited - z).square().sum(1) / (2 * z.square().sum(1)).clamp_min(1e-300)
        return gap + loss(logits)

    def search_objective(
        self, z: Tensor, step: Tensor, loss: EditLoss, state: list[Tensor]
    ) -> Tensor:
        """The objective after this step, plus a term that fixes the cosine's free length."""
        objective = self.objective(z, self.edited_by(z, step), loss, state)
        if not self.cosine:
            return objective
        # The length of z / |z| + step has no effect on z′. A penalty that holds it at 1 makes the
        # Hessian invertible.
        return objective + (_length(z / _length(z) + step)[:, 0] - 1).square() / 2


def _edit_block(
    problem: _Problem, z: Tensor, values: Tensor, state: list[Tensor]
) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    """The edited rows, their objectives, and which of them moved and converged."""
    moved = torch.zeros(len(z), dtype=torch.bool, device=z.device)
    converged, objective = ~moved, z.new_zeros(len(z), dtype=torch.float64)
    rows = (~values.isnan()).any(1).nonzero()[:, 0]
    if not len(rows):
        return z, objective, moved, converged
    start, values = z[rows].double(), values[rows].double()
    state = [tensor.double() if tensor.is_floating_point() else tensor for tensor in state]
    with torch.no_grad():
        loss = EditLoss.of(values, problem.strength, problem.group)
        before = problem.objective(start, start, loss, state)
    checks.check_finite("The probe's output", before)
    objective[rows] = before
    if problem.cosine:
        keep = start.any(1).nonzero()[:, 0]
        rows, start, values = rows[keep], start[keep], values[keep]
        loss, before = loss[keep], before[keep]
        if not len(rows):
            return z, objective, moved, converged

    step, converged[rows] = _Search.apply(problem, z.dtype == torch.float64, start, values, *state)
    edited = problem.edited_by(start, step).to(z.dtype)
    with torch.no_grad():
        # Judged after rounding to the caller's dtype, which can undo a small gain.
        after = problem.objective(start, edited.double(), loss, state)
    better = (after < before) & step.any(1)
    rows = rows[better]
    moved[rows], objective[rows] = True, after[better]
    return z.index_copy(0, rows, edited[better]), objective, moved, converged


class _Search(torch.autograd.Function):
    """The optimal step by L-BFGS, and its derivative by the implicit function theorem."""

    @staticmethod
    def forward(
        ctx: Any, problem: _Problem, in_float64: bool, *inputs: Tensor
    ) -> tuple[Tensor, Tensor]:
        with torch.inference_mode(False), torch.no_grad():
            # Autograd cannot record tensors made in inference mode, but it can record copies.
            z, values, *state = (tensor.detach().clone() for tensor in inputs)
            loss = EditLoss.of(values, problem.strength, problem.group)

            def evaluate(rows: Tensor, step: Tensor) -> tuple[Tensor, Tensor]:
                with torch.enable_grad():
                    step = step.detach().requires_grad_()
                    objective = problem.search_objective(z[rows], step, loss[rows], state)
                    (gradient,) = torch.autograd.grad(objective.sum(), step)
                if not problem.cosine:
                    # At step 0 the distance's subgradient is the unit ball. Take the shortest
                    # subgradient of the sum, which is 0 if the loss's gradient lies in that ball.
                    shrink = (1 - 1 / _length(gradient)).clamp_min(0)
                    gradient = gradient * torch.where(step.any(1, keepdim=True), 1.0, shrink)
                return objective.detach()[:, None], gradient

            tolerance, progress = (1e-9, 1e-9) if in_float64 else (1e-5, 1e-5)
            step, converged = lbfgs(evaluate, torch.zeros_like(z), tolerance, progress)
        ctx.problem = problem
        ctx.save_for_backward(step, *inputs)
        ctx.mark_non_differentiable(converged)
        return step, converged

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, incoming: Tensor, _: Tensor) -> tuple[Tensor | None, ...]:
        # At the optimum the gradient F in the step is 0. With H its derivative in the step and
        # v = H⁻¹ incoming, an input θ receives −vᵀ ∂F/∂θ. A row at the kink stays there.
        problem, needed = ctx.problem, ctx.needs_input_grad[2:]
        step, *saved = ctx.saved_tensors
        inputs = [t.detach().requires_grad_(need) for t, need in zip(saved, needed, strict=True)]
        rows = step.any(1).nonzero()[:, 0]
        if not len(rows):
            return (None,) * len(ctx.needs_input_grad)
        with torch.enable_grad():
            z, values, *state = inputs
            step = step.detach()[rows].requires_grad_()
            loss = EditLoss.of(values[rows], problem.strength, problem.group)
            objective = problem.search_objective(z[rows], step, loss, state)
            (gradient,) = torch.autograd.grad(objective.sum(), step, create_graph=True)

        def hessian_times(vector: Tensor, _: Tensor) -> Tensor:
            return torch.autograd.grad(gradient, step, vector, retain_graph=True)[0]

        steps = 2 * step.shape[1] + 20
        v = conjugate_gradients(hessian_times, incoming[rows], 1e-8, steps)[0]
        wanted = [tensor for tensor in inputs if tensor.requires_grad]
        found = iter(torch.autograd.grad(gradient, wanted, -v, allow_unused=True))
        return None, None, *(next(found) if need else None for need in needed)


def _length(rows: Tensor) -> Tensor:
    return torch.linalg.vector_norm(rows, dim=1, keepdim=True)
