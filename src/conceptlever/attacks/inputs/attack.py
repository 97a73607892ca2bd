"""Runs the searches over any number of rows, and verifies what they find."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from conceptlever.attacks.inputs.ensemble import climbing_search, gradient_search
from conceptlever.attacks.inputs.goals import Goal
from conceptlever.attacks.inputs.preparation import (
    check_budget,
    checked_inputs,
    working_like,
)
from conceptlever.attacks.inputs.random_search import random_search
from conceptlever.attacks.inputs.search import Search
from conceptlever.core.arguments import as_tensor
from conceptlever.core.errors import LeverError
from conceptlever.core.status import Status
from conceptlever.core.tabular import Tabular
from conceptlever.runtime.blocks import rows_per_pass
from conceptlever.runtime.isolation import isolated
from conceptlever.runtime.processes import shared_out

Bounds = tuple[float | Tensor, float | Tensor] | None

EFFORT = 500
LEAST_EFFORT = 10


@dataclass(frozen=True)
class InputChange(Tabular):
    """The smallest change found for each of N inputs: an upper bound on the smallest there is.

    Attributes:
        original: The inputs as given.
        changed: The inputs after the change; as they were where there is none.
        distance: N. The norm of the change, in the inputs' units; 0 if the row needed none, inf
            if none was found.
        status: N `Status` strings: "solved", "already" or "not_found".
    """

    original: Tensor
    changed: Tensor
    distance: Tensor
    status: np.ndarray

    @property
    def delta(self) -> Tensor:
        return self.changed - self.original

    def accuracy_at(self, budget: float) -> float:
        """The share of all rows that no change found within the budget takes to the goal."""
        return float((self.distance > budget).double().mean())


@dataclass(frozen=True)
class Threat:
    """Checked inputs, and how they may move. `low`, `high` and `mask` are views of their shape."""

    x: Tensor
    norm: float
    low: Tensor
    high: Tensor
    mask: Tensor
    like: Tensor

    @classmethod
    def of(cls, net: nn.Module, x: Any, norm: float, bounds: Bounds, mask: Any = None) -> "Threat":
        x = checked_inputs(net, x)
        check_budget(norm)
        ends = (-math.inf, math.inf) if bounds is None else bounds
        low, high = (_spread(as_tensor(end, "bounds", x.dtype), x, "bounds") for end in ends)
        if not ((low <= x) & (x <= high)).all():
            raise LeverError(
                f"The inputs range from {x.min():g} to {x.max():g}, which is outside the bounds, "
                f"{low.min():g} to {high.max():g}. Give raw inputs and normalise them inside the "
                "model, or state their bounds."
            )
        mask = _spread(as_tensor(True if mask is None else mask, "mask") != 0, x, "mask")
        return cls(x, norm, low, high, mask, working_like(net, x))

    @property
    def batch_rows(self) -> int:
        return rows_per_pass(self.x.shape[1:], self.like.device)

    def batches(self, rows: Tensor) -> tuple[Tensor, ...]:
        return rows.split(self.batch_rows) if len(rows) else ()

    def search(self, goal: Goal, rows: Tensor) -> Search:
        x, low, high = (t[rows].to(self.like) for t in (self.x, self.low, self.high))
        mask = self.mask[rows].to(x.device)
        return Search(
            goal, rows.to(x.device), x, low.where(mask, x), high.where(mask, x), self.norm
        )


def attack(
    goal: Goal, threat: Threat, already: Tensor, effort: int, gradients: bool = True
) -> InputChange:
    """Search for every row that is not there `already`. Call it inside `ready_for_attack`."""
    if effort < LEAST_EFFORT:
        raise LeverError(f"The effort must be at least {LEAST_EFFORT} passes, not {effort}.")
    x, already = threat.x, already.to(threat.x.device)
    changed = x.to(threat.like.dtype, copy=True)
    distance = changed.new_zeros(len(x)).where(already, torch.inf)
    blind = partial(random_search, donors=x)
    # Each search gets the rows on which those before it found nothing.
    for run in (gradient_search, climbing_search, blind) if gradients else (blind,):
        batches = threat.batches(distance.isinf().nonzero()[:, 0])
        search = partial(_searched, run, goal, threat, effort)
        found = shared_out(search, batches, "Attacking inputs")
        for rows, (points, lengths) in zip(batches, found, strict=True):
            changed[rows], distance[rows] = points.to(x.device), lengths.to(x.device)
    status = np.where(distance.isinf().cpu(), Status.NOT_FOUND, Status.SOLVED)
    return InputChange(x, changed, distance, np.where(already.cpu(), Status.ALREADY, status))


def _searched(
    run: Callable[[Search, int], None], goal: Goal, threat: Threat, effort: int, rows: Tensor
) -> tuple[Tensor, Tensor]:
    """One batch's changed inputs and their verified distances, whichever process finds them."""
    with isolated(torch.initial_seed() + int(rows[0])):
        search = threat.search(goal, rows)
        run(search, effort)
        delta = search.best.where(search.found & (search.lead(search.best) > 0), 0)
    points = search.inputs(delta)
    length = search.length(points.flatten(1) - search.origin)[:, 0]
    return points.cpu(), length.where(length > 0, torch.inf).cpu()


def _spread(values: Tensor, x: Tensor, name: str) -> Tensor:
    try:
        return values.to(x.device).expand_as(x)
    except RuntimeError as error:
        raise LeverError(
            f"The shape of the {name}, {tuple(values.shape)}, does not broadcast to that of the "
            f"inputs, {tuple(x.shape)}."
        ) from error
