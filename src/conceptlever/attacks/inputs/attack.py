"""Runs the attacks on any number of rows, a batch at a time, and verifies what they find."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np
import torch
from torch import Tensor

from conceptlever.attacks.inputs.ensemble import gradient_ensemble, momentum_search
from conceptlever.attacks.inputs.goals import Goal
from conceptlever.attacks.inputs.grid.grid_search import grid_search
from conceptlever.attacks.inputs.masking.surrogates import despite_masking
from conceptlever.attacks.inputs.random_search import random_search
from conceptlever.attacks.inputs.search import Attack
from conceptlever.attacks.inputs.threat import Threat
from conceptlever.core.errors import LeverError, argument
from conceptlever.core.status import Status
from conceptlever.core.tabular import Tabular
from conceptlever.runtime.isolation import isolated
from conceptlever.runtime.processes import map_across_ranks

# The passes through the network that each row gets, by default and at least.
EFFORT = 500
LEAST_EFFORT = 10


@dataclass(frozen=True)
class InputChange(Tabular):
    """The smallest adversarial change found for each of N inputs. A smaller one may exist.

    Attributes:
        original: The inputs as given.
        changed: The adversarial inputs; the originals for rows that are not "solved".
        distance: N. The norm of the change, in the inputs' units or those of `scale`; 0 if the row
            needed none, inf if none was found.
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


def change_of(original: Tensor, changed: Tensor, distance: Tensor) -> InputChange:
    """An `InputChange` with the status that each row's distance implies."""
    status = np.where(distance.isinf().cpu(), Status.NOT_FOUND, Status.SOLVED)
    status = np.where((distance == 0).cpu(), Status.ALREADY, status)
    return InputChange(original, changed, distance, status)


def attack(
    goal: Goal, threat: Threat, already: Tensor, effort: int, gradients: bool = True
) -> InputChange:
    """Attack each row that has not `already` met the goal. Call it inside `ready_for_attack`."""
    if effort < LEAST_EFFORT:
        raise LeverError(
            f"{argument('effort')} must be at least {LEAST_EFFORT} passes, not {effort}."
        )
    attacks: list[Attack] = [partial(random_search, other_inputs=threat.x)]
    if gradients:
        first = gradient_ensemble if threat.levels is None else grid_search
        attacks = [despite_masking(first, goal, threat, ~already), momentum_search, *attacks]
    return attack_with(attacks, goal, threat, already, effort)


def attack_with(
    attacks: Sequence[Attack], goal: Goal, threat: Threat, already: Tensor, effort: int
) -> InputChange:
    """Run these attacks in turn. Each gets the rows on which those before it found nothing."""
    x, already = threat.x, already.to(threat.x.device)
    changed = x.to(threat.like.dtype, copy=True)
    distance = changed.new_zeros(len(x)).where(already, torch.inf)
    for run in attacks:
        batches = threat.batches(distance.isinf().nonzero()[:, 0])
        search = partial(_attack_batch, run, goal, threat, effort)
        found = map_across_ranks(search, batches, "Attacking inputs")
        for rows, (points, lengths) in zip(batches, found, strict=True):
            changed[rows], distance[rows] = points.to(x.device), lengths.to(x.device)
    return change_of(x, changed, distance)


def _attack_batch(
    run: Attack, goal: Goal, threat: Threat, effort: int, rows: Tensor
) -> tuple[Tensor, Tensor]:
    """The changed inputs and their distances, for the successes that a fresh pass confirms."""
    # The seed depends on the batch, so the result is the same in whichever process it runs.
    with isolated(torch.initial_seed() + int(rows[0])):
        search = threat.search(goal, rows)
        run(search, effort)
        delta = search.best
        confirmed = search.found & (search.margin(delta) > 0)
    points = search.inputs(delta).flatten(1).where(confirmed, search.origin)
    length = search.distance_to(points).where(confirmed, 0)[:, 0]
    return points.view(search.shape).cpu(), length.where(length > 0, torch.inf).cpu()
