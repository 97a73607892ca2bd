"""The linear system of a Newton step. The gradient through the solution solves it too."""

from dataclasses import dataclass

import torch
from torch import Tensor

from conceptlever.runtime.blocks import rows_per_solve
from conceptlever.solvers.edit.conjugate_gradients import conjugate_gradients, dot
from conceptlever.solvers.edit.loss import Curvature
from conceptlever.solvers.edit.span import Span


@dataclass(frozen=True)
class NewtonSystem:
    """J = I + B G for each row, where B = `curvature` − `radial` `radial`ᵀ.

    For a shift Wᵀa of length r, let `curvature` be r times the loss's and `radial` be a / r. Then
    the objective's Hessian in the shift is (I + WᵀB W) / r, which maps Wᵀp to WᵀJ p / r.
    """

    span: Span
    curvature: Curvature
    radial: Tensor

    def __getitem__(self, rows: Tensor) -> "NewtonSystem":
        return NewtonSystem(self.span[rows], self.curvature[rows], self.radial[rows])

    def b_times(self, logit_shift: Tensor) -> Tensor:
        """B times a change of the logits."""
        along = dot(self.radial, logit_shift)
        return self.curvature.times(logit_shift).addcmul_(self.radial, along, value=-1)

    def solve(self, rhs: Tensor, tolerance: Tensor | float) -> Tensor:
        """J⁻¹ `rhs`, to the relative residual `tolerance`."""
        if self.span.columns is not None:
            return self._factorise(self.span.gram, rhs)
        solution, met = self._iterate(rhs, tolerance)
        if not met.all():
            size = rows_per_solve(self.span.gram.numel(), rhs.device)
            for rows in (~met).nonzero()[:, 0].split(size):
                used = self.span.used[rows]
                own = self.span.gram * used[:, :, None] * used[:, None, :]
                solution[rows] = self[rows]._factorise(own, rhs[rows])
        return solution

    def step(self, rhs: Tensor, tolerance: Tensor) -> tuple[Tensor, Tensor]:
        """p ≈ J⁻¹ `rhs`, good enough for a Newton step, and G p."""
        if self.span.columns is not None:
            solution = self.solve(rhs, tolerance)
            return solution, self.span.gram_times(solution)
        # A step needs few digits, so try float32, at twice the speed. Iterates of conjugate
        # gradients satisfy pᵀG J p = pᵀG rhs. A row where rounding has broken that is redone.
        span = Span(self.span.weight, self.span.used.float(), None, self.span.gram.float())
        rough = NewtonSystem(span, self.curvature.in_float32(), self.radial.float())
        with torch.autocast(rhs.device.type, enabled=False):
            solution, met = rough._iterate(rhs.float(), tolerance.float())
        solution = solution.to(rhs.dtype)
        logit_shift = self.span.gram_times(solution)
        promised = dot(logit_shift, rhs)
        achieved = dot(logit_shift, solution + self.b_times(logit_shift))
        sound = (achieved - promised).abs() < 0.01 * promised
        rows = (~(met & sound[:, 0])).nonzero()[:, 0]
        if len(rows):
            rest = self[rows]
            solution[rows] = rest.solve(rhs[rows], tolerance[rows])
            logit_shift[rows] = rest.span.gram_times(solution[rows])
        return solution, logit_shift

    def _iterate(self, rhs: Tensor, tolerance: Tensor | float) -> tuple[Tensor, Tensor]:
        # J is not symmetric, but G J is, so G serves as the metric. Beyond K / 2 iterations a
        # factorisation costs less.
        return conjugate_gradients(
            lambda vector, logit_shift: self.b_times(logit_shift).add_(vector),
            rhs,
            tolerance,
            steps=len(self.span.gram) // 2,
            metric=self.span.gram_times,
        )

    def _factorise(self, gram: Tensor, rhs: Tensor) -> Tensor:
        # G is symmetric, so B times each of its rows gives the rows of (B G)ᵀ.
        transposed = self.curvature.times(gram.transpose(0, 1)).transpose(0, 1)
        gram_radial = self.span.gram_times(self.radial)
        transposed.addcmul_(gram_radial[:, :, None], self.radial[:, None, :], value=-1)
        transposed.diagonal(dim1=1, dim2=2).add_(1)
        solution = torch.linalg.solve_ex(transposed.mT, rhs[:, :, None]).result[:, :, 0]
        return solution.nan_to_num(0.0, 0.0, 0.0)
