"""One batch under attack: where its inputs may move, and the best change seen so far."""

import math
from collections.abc import Iterator
from dataclasses import dataclass

import torch
from torch import Tensor

from conceptlever.attacks.inputs.goals import Goal


@dataclass(frozen=True)
class Slope:
    """The goal, linearised at a change.

    Attributes:
        gradient: N x D, scaled so that the steepest step of length 1 gains 1. Zero if it is flat.
        gap: N x 1. The length of the steepest step that would reach the goal; negative beyond it.
        lead: N x 1. The lead of the route followed.
        reached: N x 1. Whether any route has reached the goal.
    """

    gradient: Tensor
    gap: Tensor
    lead: Tensor
    reached: Tensor


class Search:
    """Every change that an attack tries passes through here, so none that works is lost.

    Changes are flat (N x D), and numbers for each row are columns (N x 1). No method waits for
    the device.
    """

    def __init__(
        self, goal: Goal, rows: Tensor, x: Tensor, low: Tensor, high: Tensor, norm: float
    ) -> None:
        self.goal, self.rows, self.shape, self.norm = goal, rows, x.shape, norm
        self.origin, self.low, self.high = (t.reshape(len(x), -1) for t in (x, low, high))
        self.floor, self.ceiling = self.low - self.origin, self.high - self.origin
        self.best = torch.zeros_like(self.origin)
        self.distance = torch.full_like(self.origin[:, :1], torch.inf)
        # The width of the box, with the input's own size standing in where there are no bounds.
        width = self.high - self.low
        self.width = width.where(width.isfinite(), self.origin.abs().amax(1, True).clamp(min=1))
        self.movable = width > 0
        self.diameter = self.length(self.width)

    @property
    def found(self) -> Tensor:
        return self.distance.isfinite()

    def length(self, delta: Tensor) -> Tensor:
        if self.norm == 2:
            return torch.linalg.vector_norm(delta, dim=1, keepdim=True)
        return delta.abs().amax(1, keepdim=True)

    def steepest(self, gradient: Tensor) -> Tensor:
        """The step of length 1 that gains most."""
        return gradient if self.norm == 2 else gradient.sign()

    def boxed(self, delta: Tensor) -> Tensor:
        return delta.clamp(self.floor, self.ceiling)

    def within(self, delta: Tensor, radius: Tensor) -> Tensor:
        """The change, brought into the box and then into a ball."""
        delta = self.boxed(delta)
        if self.norm == 2:
            return delta * (radius / self.length(delta)).nan_to_num(1).clamp(max=1)
        return delta.clamp(-radius, radius)

    def inputs(self, delta: Tensor) -> Tensor:
        return (self.origin + delta).clamp(self.low, self.high).view(self.shape)

    @torch.no_grad()
    def lead(self, delta: Tensor) -> Tensor:
        """Try a change, with one forward pass. It works where the result is positive."""
        lead = self.goal(self.inputs(delta), self.rows).amax(1, keepdim=True)
        self._note(delta, lead > 0)
        return lead

    def slope(self, delta: Tensor, route: Tensor | None = None) -> Slope:
        """Try a change, and linearise one route for each row; by default the leading one."""
        point, leads, reached = self._forward(delta)
        lead = leads.max(1, keepdim=True).values if route is None else leads.gather(1, route)
        return self._backward(point, lead, reached, again=False)

    def first_slopes(self, most: int) -> Iterator[tuple[Tensor, Slope]]:
        """The leading routes at the unchanged inputs, each with its slope."""
        point, leads, reached = self._forward(torch.zeros_like(self.origin))
        for route in leads.topk(min(most, leads.shape[1])).indices.split(1, dim=1):
            yield route, self._backward(point, leads.gather(1, route), reached, again=True)

    def _forward(self, delta: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        point = self.inputs(delta).requires_grad_()
        # The clone lets a network work on its input in place.
        leads = self.goal(point.clone(), self.rows)
        reached = leads.amax(1, keepdim=True) > 0
        self._note(delta, reached)
        return point, leads, reached

    def _backward(self, point: Tensor, lead: Tensor, reached: Tensor, again: bool) -> Slope:
        gradient = torch.zeros_like(point)
        if lead.requires_grad:
            (gradient,) = torch.autograd.grad(
                lead.sum(), point, retain_graph=again, materialize_grads=True
            )
        gradient = gradient.reshape_as(self.origin).nan_to_num(0, 0, 0) * self.movable
        # Dividing by the largest entry first keeps the squares of a faint gradient from vanishing.
        largest = gradient.abs().amax(1, keepdim=True)
        gradient = gradient / largest.where(largest > 0, 1)
        size = self.length(gradient) if self.norm == 2 else gradient.abs().sum(1, keepdim=True)
        size, lead = size.clamp(min=1), lead.detach().to(gradient.dtype)
        return Slope(gradient / size, (-lead / largest / size).nan_to_num(), lead, reached)

    def _note(self, delta: Tensor, reached: Tensor) -> None:
        length = self.length(delta)
        better = reached & (length < self.distance)
        self.best = delta.where(better, self.best)
        self.distance = length.where(better, self.distance)

    def shorten(self, steps: int) -> None:
        """Bisect between no change and the best one."""
        whole = self.best
        fails, works = torch.zeros_like(self.distance), torch.ones_like(self.distance)
        for _ in range(steps):
            middle = (fails + works) / 2
            reached = self.lead(whole * middle) > 0
            fails, works = fails.where(reached, middle), middle.where(reached, works)


def cosine(start: float, end: float, steps: int) -> list[float]:
    """Values that fall from `start` to `end` along half a wave."""
    waves = (math.cos(math.pi * step / max(1, steps - 1)) for step in range(steps))
    return [end + (start - end) * (1 + wave) / 2 for wave in waves]


def dot(a: Tensor, b: Tensor) -> Tensor:
    return (a * b).sum(1, keepdim=True)


def known_radius(search: Search) -> Tensor:
    return search.distance.minimum(search.diameter / 2)
