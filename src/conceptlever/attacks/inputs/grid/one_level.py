"""An attack in which no entry moves by more than one level, such as one grey level of a file."""

import math

import torch
from torch import Tensor, nn

from conceptlever.attacks.inputs.attack import InputChange, attack_with
from conceptlever.attacks.inputs.masking.surrogates import despite_masking
from conceptlever.attacks.inputs.preparation import ready_for_attack
from conceptlever.attacks.inputs.search import Search
from conceptlever.attacks.inputs.smallest_change import class_goal
from conceptlever.attacks.inputs.threat import Bounds, Threat

STEPS = 5
# How many rival classes are compared at the start, for the rows that the first step does not flip.
RIVALS = 3


def flip_within_one_level(
    net: nn.Module,
    x: Tensor,
    labels: Tensor,
    bounds: Bounds = (0.0, 1.0),
    levels: int = 256,
    steps: int = STEPS,
) -> InputChange:
    """Search, for each input, for a change of at most one level in each entry that flips it.

    Args:
        steps: The signed gradient steps that a row gets, until it flips.

    Returns:
        Distances in L∞: one level, or 0 if the row was wrong already, or inf.
    """
    with ready_for_attack(net) as net:
        threat = Threat.of(net, x, math.inf, bounds, levels=levels)
        goal, already = class_goal(net, threat, labels)
        run = despite_masking(signed_steps, goal, threat, ~already)
        return attack_with([run], goal, threat, already, steps)


def signed_steps(search: Search, steps: int) -> None:
    """The momentum iterative method (Dong et al., 2018) on the corners of the smallest cube.

    A row leaves the batch once it has flipped. Most do so in the first step, so that one is checked
    without a backward pass. The others go on against the rival whose boundary is nearest.
    """
    assert search.grid is not None
    at = torch.arange(len(search.origin), device=search.origin.device)
    rivals = search.top_candidates(RIVALS)
    rival, here = next(rivals)
    momentum, gap = here.gradient, here.gap
    search.margin(_corner(search, momentum))
    if search.found.all():
        return
    for other, here in rivals:
        nearer = here.gap < gap
        rival, gap = other.where(nearer, rival), gap.minimum(here.gap)
        momentum = here.gradient.where(nearer, momentum)
    for step in range(steps):
        if not len(at := at[~search.found[at, 0]]):
            return
        left = search.of_rows(at)
        delta = _corner(left, momentum[at])
        if step < steps - 1:
            momentum[at] = 0.7 * momentum[at] + left.linearise(delta, rival[at]).gradient
        else:
            left.margin(delta)
        search.best[at], search.distance[at] = left.best, left.distance


def _corner(search: Search, gradient: Tensor) -> Tensor:
    assert search.grid is not None
    return search.grid.snap_within(search.clip(gradient.sign() * search.grid.step))
