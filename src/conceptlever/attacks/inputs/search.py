"""The state that all minimum-norm attacks share for one batch: its box, and its best results.

The attacks measure their steps relative to the perturbation's own norm, and use normalised
gradients. So neither the scale of the inputs nor that of the logits matters, and none needs tuning.
"""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass

import torch
from torch import Tensor

from conceptlever.attacks.inputs.goals import Goal
from conceptlever.attacks.inputs.grid.levels import Grid
from conceptlever.attacks.inputs.masking.gradients import gradient_of, traced


@dataclass(frozen=True)
class Linearisation:
    """One candidate's margin and its gradient, at some perturbation.

    Attributes:
        gradient: N x D, divided by its dual norm (L2 for L2, L1 for L∞). Zero where it is flat.
        slope: N x 1. That dual norm.
        gap: N x 1. The distance to the linearised boundary, −margin / dual norm, as in DeepFool.
            It is negative on the adversarial side.
        margin: N x 1.
        adversarial: N x 1. Whether any candidate's margin is positive, not only this one's.
    """

    gradient: Tensor
    slope: Tensor
    gap: Tensor
    margin: Tensor
    adversarial: Tensor


class Search:
    """Evaluates perturbations of one batch, and records each row's smallest adversarial one.

    Every attack evaluates through `margin` or `linearise`, so no success is lost. Perturbations
    (`delta`) are flat, N x D, and in units of the scale. A number for each row is a column, N x 1.
    No method makes the CPU wait for a GPU.

    Attributes:
        origin: The unperturbed inputs.
        grid: The levels, if any entry has some. A perturbation is evaluated at the nearest ones.
        delta_min, delta_max: The *box*: the range of each entry of a perturbation.
        best: Each row's smallest adversarial perturbation so far, or zeros.
        distance: The norm of `best`; inf while there is none.
        width: The box's width in each entry. Where it is unbounded, the input's own size.
        diameter: The norm of `width`, which sets the scale of first steps.
    """

    def __init__(
        self,
        goal: Goal,
        rows: Tensor,
        x: Tensor,
        low: Tensor,
        high: Tensor,
        scale: Tensor,
        levels: Tensor | None,
        norm: float,
    ) -> None:
        self.goal, self.rows, self.shape, self.norm = goal, rows, x.shape, norm
        self.origin, self.low, self.high = (t.reshape(len(x), -1) for t in (x, low, high))
        self.levels, self.exact_scale = levels, scale.reshape_as(self.origin)
        self.scale, self.grid = self.exact_scale.to(x.dtype), None
        if levels is not None:
            limits = self.low, self.high, levels.reshape_as(self.origin), self.exact_scale
            self.grid = Grid.of(self.origin, *limits)
        self.delta_min, self.delta_max = self.delta_to(self.low), self.delta_to(self.high)
        self.best = torch.zeros_like(self.origin)
        self.distance = torch.full_like(self.origin[:, :1], torch.inf)
        width = (self.high - self.low) / self.scale
        self.movable = width > 0
        size = (self.origin * self.movable / self.scale).abs().amax(1, True).clamp(min=1)
        self.width = width.where(width.isfinite(), size)
        self.diameter = self.length(self.width)

    def of_rows(self, at: Tensor) -> "Search":
        """A new search for the rows at these positions in the batch."""
        x, levels = self.origin.view(self.shape), None if self.levels is None else self.levels[at]
        limits = self.low[at], self.high[at], self.exact_scale[at], levels
        return type(self)(self.goal, self.rows[at], x[at], *limits, self.norm)

    @property
    def found(self) -> Tensor:
        return self.distance.isfinite()

    def starting_radius(self) -> Tensor:
        """A first budget for an attack: the best distance so far, up to half the box's diameter."""
        return self.distance.minimum(self.diameter / 2)

    def length(self, delta: Tensor) -> Tensor:
        """Each row's norm, L2 or L∞ as the attack's is."""
        if self.norm == 2:
            return torch.linalg.vector_norm(delta, dim=1, keepdim=True)
        return delta.abs().amax(1, keepdim=True)

    def stride(self, share: float) -> Tensor:
        """This share of the box's width in each entry, but at least one level."""
        stride = share * self.width
        if self.grid is None:
            return stride
        return stride.maximum(self.grid.step * self.grid.discrete)

    def steepest(self, gradient: Tensor) -> Tensor:
        """The direction of steepest ascent: the gradient under L2, and its sign under L∞."""
        return gradient if self.norm == 2 else gradient.sign()

    def clip(self, delta: Tensor) -> Tensor:
        return delta.clamp(self.delta_min, self.delta_max)

    def project(self, delta: Tensor, radius: Tensor) -> Tensor:
        """Clip to the box, and then project onto the ball of this radius."""
        delta = self.clip(delta)
        if self.norm == 2:
            return delta * (radius / self.length(delta)).nan_to_num(1).clamp(max=1)
        return delta.clamp(-radius, radius)

    def snap(self, delta: Tensor) -> Tensor:
        """The perturbation that is evaluated in place of `delta`."""
        return delta if self.grid is None else self.grid.snap(self.clip(delta))

    def delta_to(self, inputs: Tensor) -> Tensor:
        return (inputs.flatten(1) - self.origin) / self.scale

    def inputs(self, delta: Tensor) -> Tensor:
        inputs = torch.addcmul(self.origin, delta, self.scale)
        if self.grid is not None:
            inputs = self.grid.values(delta).where(self.grid.discrete, inputs)
        return inputs.clamp(self.low, self.high).view(self.shape)

    def distance_to(self, inputs: Tensor) -> Tensor:
        """The norm of the change, so exact that one level is within a budget of one level."""
        change = inputs.flatten(1).double() - self.origin
        if self.grid is not None:
            change = self.grid.without_rounding_error(change)
        return self.length(change / self.exact_scale).to(self.origin.dtype)

    @torch.no_grad()
    def margin(self, delta: Tensor) -> Tensor:
        """The largest margin, from one forward pass. Where it is positive, `delta` succeeds."""
        margin = self.goal(self.inputs(delta), self.rows).amax(1, keepdim=True)
        self._record(delta, margin > 0)
        return margin

    def linearise(self, delta: Tensor, candidate: Tensor | None = None) -> Linearisation:
        """One forward and backward pass, for each row's `candidate` or else its largest margin."""
        point, margins, adversarial = self._forward(delta)
        if candidate is None:
            margin = margins.max(1, keepdim=True).values
        else:
            margin = margins.gather(1, candidate)
        return self._backward(point, margin, adversarial, retain_graph=False)

    def top_candidates(self, count: int) -> Iterator[tuple[Tensor, Linearisation]]:
        """The candidates with the largest margins at the unperturbed inputs, each linearised."""
        point, margins, adversarial = self._forward(torch.zeros_like(self.origin))
        for candidate in margins.topk(min(count, margins.shape[1])).indices.split(1, dim=1):
            margin = margins.gather(1, candidate)
            yield candidate, self._backward(point, margin, adversarial, retain_graph=True)

    def bisect(self, steps: int) -> None:
        """Shorten the best perturbation by a binary search on its scale, from 0 to 1."""
        whole = self.best
        fails, works = torch.zeros_like(self.distance), torch.ones_like(self.distance)
        for _ in range(steps):
            middle = (fails + works) / 2
            adversarial = self.margin(whole * middle) > 0
            fails, works = fails.where(adversarial, middle), middle.where(adversarial, works)

    def _forward(self, delta: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        point = self.inputs(delta).requires_grad_()
        margins = traced(lambda x: self.goal(x, self.rows), point)
        adversarial = margins.amax(1, keepdim=True) > 0
        self._record(delta, adversarial)
        return point, margins, adversarial

    def _backward(
        self, point: Tensor, margin: Tensor, adversarial: Tensor, retain_graph: bool
    ) -> Linearisation:
        gradient = gradient_of(margin, point, retain_graph)
        gradient = (gradient.reshape_as(self.origin) * self.scale).nan_to_num(0, 0, 0)
        gradient = gradient * self.movable
        # Dividing by the largest entry first keeps the squares of a tiny gradient from underflow.
        largest = gradient.abs().amax(1, keepdim=True)
        gradient = gradient / largest.where(largest > 0, 1)
        dual = self.length(gradient) if self.norm == 2 else gradient.abs().sum(1, keepdim=True)
        dual, margin = dual.clamp(min=1), margin.detach().to(gradient.dtype)
        gap = (-margin / largest / dual).nan_to_num()
        return Linearisation(gradient / dual, largest * dual, gap, margin, adversarial)

    def _record(self, delta: Tensor, adversarial: Tensor) -> None:
        delta = self.snap(delta)
        length = self.length(delta)
        better = adversarial & (length < self.distance)
        self.best = delta.where(better, self.best)
        self.distance = length.where(better, self.distance)


# Takes a batch's search, and the passes that it may spend.
Attack = Callable[[Search, int], None]


def cosine_schedule(start: float, end: float, steps: int) -> list[float]:
    """Cosine annealing: `steps` values that fall from `start` to `end`."""
    cosines = (math.cos(math.pi * step / max(1, steps - 1)) for step in range(steps))
    return [end + (start - end) * (1 + cosine) / 2 for cosine in cosines]


def dot(a: Tensor, b: Tensor) -> Tensor:
    return (a * b).sum(1, keepdim=True)
