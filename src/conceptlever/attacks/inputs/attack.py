"""Runs the attacks on any number of rows, a batch at a time, and verifies what they find."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from conceptlever.attacks.inputs.ensemble import gradient_ensemble, momentum_search
from conceptlever.attacks.inputs.goals import Goal
from conceptlever.attacks.inputs.preparation import (
    check_budget,
    checked_inputs,
    working_like,
)
from conceptlever.attacks.inputs.random_search import random_search
from conceptlever.attacks.inputs.search import Search
from conceptlever.core.arguments import as_tensor
from conceptlever.core.errors import LeverError, argument
from conceptlever.core.status import Status
from conceptlever.core.tabular import Tabular
from conceptlever.runtime.blocks import rows_per_pass
from conceptlever.runtime.isolation import isolated
from conceptlever.runtime.processes import shared_out

Bounds = tuple[float | Tensor, float | Tensor] | None

# The passes through the network that each row gets, by default and at least.
EFFORT = 500
LEAST_EFFORT = 10


@dataclass(frozen=True)
class InputChange(Tabular):
    """The smallest adversarial change found for each of N inputs. A smaller one may exist.

    Attributes:
        original: The inputs as given.
        changed: The adversarial inputs; the originals for rows that are not "solved".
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
        """Robust accuracy: the share of all rows with no successful change of this norm or less."""
        return float((self.distance > budget).double().mean())


@dataclass(frozen=True)
class Threat:
    """The threat model: the inputs, and how an attacker may change them.

    Attributes:
        low, high, mask: The bounds, and which entries may change, broadcast to the shape of `x`.
        like: A tensor with the network's device and dtype, for use in `.to()`.
    """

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
        low, high = (_broadcast(as_tensor(end, "bounds", x.dtype), x, "bounds") for end in ends)
        if not ((low <= x) & (x <= high)).all():
            raise LeverError(
                f"The inputs range from {x.min():g} to {x.max():g}, which is outside the bounds, "
                f"{low.min():g} to {high.max():g}. Give raw inputs and normalise them inside the "
                "model, or state their bounds."
            )
        mask = _broadcast(as_tensor(True if mask is None else mask, "mask") != 0, x, "mask")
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
    """Attack each row that has not `already` met the goal. Call it inside `ready_for_attack`."""
    if effort < LEAST_EFFORT:
        raise LeverError(
            f"{argument('effort')} must be at least {LEAST_EFFORT} passes, not {effort}."
        )
    x, already = threat.x, already.to(threat.x.device)
    changed = x.to(threat.like.dtype, copy=True)
    distance = changed.new_zeros(len(x)).where(already, torch.inf)
    gradient_free = partial(random_search, other_inputs=x)
    attacks = (gradient_ensemble, momentum_search, gradient_free) if gradients else (gradient_free,)
    # Each attack gets the rows on which those before it found nothing.
    for run in attacks:
        batches = threat.batches(distance.isinf().nonzero()[:, 0])
        search = partial(_attack_batch, run, goal, threat, effort)
        found = shared_out(search, batches, "Attacking inputs")
        for rows, (points, lengths) in zip(batches, found, strict=True):
            changed[rows], distance[rows] = points.to(x.device), lengths.to(x.device)
    status = np.where(distance.isinf().cpu(), Status.NOT_FOUND, Status.SOLVED)
    return InputChange(x, changed, distance, np.where(already.cpu(), Status.ALREADY, status))


def _attack_batch(
    run: Callable[[Search, int], None], goal: Goal, threat: Threat, effort: int, rows: Tensor
) -> tuple[Tensor, Tensor]:
    """The changed inputs and their distances, for the successes that a fresh pass confirms."""
    # The seed depends on the batch, so the result is the same in whichever process it runs.
    with isolated(torch.initial_seed() + int(rows[0])):
        search = threat.search(goal, rows)
        run(search, effort)
        delta = search.best.where(search.found & (search.margin(search.best) > 0), 0)
    points = search.inputs(delta)
    length = search.length(points.flatten(1) - search.origin)[:, 0]
    return points.cpu(), length.where(length > 0, torch.inf).cpu()


def _broadcast(values: Tensor, x: Tensor, name: str) -> Tensor:
    try:
        return values.to(x.device).expand_as(x)
    except RuntimeError as error:
        raise LeverError(
            f"The shape of the {name}, {tuple(values.shape)}, does not broadcast to that of the "
            f"inputs, {tuple(x.shape)}."
        ) from error
