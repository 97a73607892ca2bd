"""The linear system that gives a Newton step, and a gradient through the solution."""

from dataclasses import dataclass

import torch
from torch import Tensor

from conceptlever.runtime.blocks import rows_per_solve
from conceptlever.solvers.edit.conjugate_gradients import conjugate_gradients, dot
from conceptlever.solvers.edit.loss import Curvature
from conceptlever.solvers.edit.span import Span


@dataclass(frozen=True)
class System:
    """J = I + B G for each row, where B = `curvature` − `radial` `radial`ᵀ.

    For a shift Wᵀa of length r, let `curvature` be r times the loss's and `radial` be a / r. Then
    the objective's Hessian in the shift is (I + WᵀB W) / r, which maps Wᵀp to WᵀJ p / r.
    """

    span: Span
    curvature: Curvature
    radial: Tensor

    def __getitem__(self, rows: Tensor) -> "System":
        return System(self.span[rows], self.curvature[rows], self.radial[rows])

    def bend(self, image: Tensor) -> Tensor:
        """B times a change of the logits."""
        return self.curvature.times(image).addcmul_(self.radial, dot(self.radial, image), value=-1)

    def solve(self, right: Tensor, tolerance: Tensor | float) -> Tensor:
        """J⁻¹ `right`, with at most the share `tolerance` of the residual left."""
        if self.span.columns is not None:
            return self._factorise(self.span.gram, right)
        solution, met = self._iterate(right, tolerance)
        if not met.all():
            size = rows_per_solve(self.span.gram.numel(), right.device)
            for rows in (~met).nonzero()[:, 0].split(size):
                used = self.span.used[rows]
                own = self.span.gram * used[:, :, None] * used[:, None, :]
                solution[rows] = self[rows]._factorise(own, right[rows])
        return solution

    def step(self, right: Tensor, tolerance: Tensor) -> tuple[Tensor, Tensor]:
        """p ≈ J⁻¹ `right`, good enough for a Newton step, and G p."""
        if self.span.columns is not None:
            solution = self.solve(right, tolerance)
            return solution, self.span.image(solution)
        # A step needs few digits, so try float32, at twice the speed. Iterates of conjugate
        # gradients satisfy pᵀG J p = pᵀG right; a row where rounding has broken that is redone.
        span = Span(self.span.weight, self.span.used.float(), None, self.span.gram.float())
        rough = System(span, self.curvature.rounded(), self.radial.float())
        with torch.autocast(right.device.type, enabled=False):
            solution, met = rough._iterate(right.float(), tolerance.float())
        solution = solution.to(right.dtype)
        image = self.span.image(solution)
        promised = dot(image, right)
        sound = (dot(image, solution + self.bend(image)) - promised).abs() < 0.01 * promised
        rows = (~(met & sound[:, 0])).nonzero()[:, 0]
        if len(rows):
            rest = self[rows]
            solution[rows] = rest.solve(right[rows], tolerance[rows])
            image[rows] = rest.span.image(solution[rows])
        return solution, image

    def _iterate(self, right: Tensor, tolerance: Tensor | float) -> tuple[Tensor, Tensor]:
        # J is not symmetric, but G J is. After K / 2 products a factorisation is the cheaper way.
        return conjugate_gradients(
            lambda vector, image: self.bend(image).add_(vector),
            right,
            tolerance,
            steps=len(self.span.gram) // 2,
            metric=self.span.image,
        )

    def _factorise(self, gram: Tensor, right: Tensor) -> Tensor:
        # G is symmetric, so B times each of its rows gives the rows of (B G)ᵀ.
        transposed = self.curvature.times(gram.transpose(0, 1)).transpose(0, 1)
        radial_image = self.span.image(self.radial)
        transposed.addcmul_(radial_image[:, :, None], self.radial[:, None, :], value=-1)
        transposed.diagonal(dim1=1, dim2=2).add_(1)
        solution = torch.linalg.solve_ex(transposed.mT, right[:, :, None]).result[:, :, 0]
        return solution.nan_to_num(0.0, 0.0, 0.0)
