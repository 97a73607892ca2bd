"""The smallest change within an `InputSpace`, with switches of categories and binary columns."""

from collections.abc import Callable

import torch
from torch import Tensor, nn

from conceptlever.attacks.inputs.attack import InputChange, attack, change_of
from conceptlever.attacks.inputs.goals import Goal, untargeted_margins
from conceptlever.attacks.inputs.preparation import ready_for_attack
from conceptlever.attacks.inputs.threat import Threat
from conceptlever.attacks.spaces.columns import Column
from conceptlever.attacks.spaces.input_space import InputSpace
from conceptlever.models.backbones.single_rows import with_two_rows

MOST_SWITCHES = 3  # in one row
MOST_BINARY = 100  # if a table has more binary columns, all are left to the gradient attack
# Gives the logits of a prepared network for changed inputs, whose row numbers are given too.
Logits = Callable[[nn.Module, Tensor, Tensor], Tensor]


def smallest_change_in(
    space: InputSpace,
    net: nn.Module,
    x: Tensor,
    labels: Tensor,
    effort: int,
    *,
    gradients: bool = True,
    logits: Logits = lambda net, x, _: with_two_rows(net, x),
) -> InputChange:
    """`smallest_input_change` within `space`, for a network that gives logits."""
    with ready_for_attack(net) as net:
        threat = Threat.of(net, x, space.norm, **space.limits)

        def on_all(score: Goal, points: Tensor, rows: Tensor) -> Tensor:
            pairs = zip(points.split(threat.batch_rows), rows.split(threat.batch_rows), strict=True)
            with torch.no_grad():
                parts = [score(part.to(threat.like, copy=True), at) for part, at in pairs]
            return torch.cat(parts).to(x.device)

        def goal(inputs: Tensor, rows: Tensor) -> Tensor:
            return untargeted_margins(logits(net, inputs, rows), labels[rows])

        def attack_from(start: Tensor, skipped: Tensor) -> InputChange:
            if not space.limits.get("mask", torch.tensor(True)).any():
                return change_of(start, start, x.new_zeros(len(x)).where(skipped, torch.inf))
            from_start = Threat.of(net, start, space.norm, **space.limits)
            return attack(goal, from_start, skipped, effort, gradients)

        def margin(points: Tensor, rows: Tensor) -> Tensor:
            return on_all(goal, points, rows).amax(1)

        before = on_all(lambda part, at: logits(net, part, at), x, torch.arange(len(x)))
        change = attack_from(x, before.argmax(1) != labels.to(x.device))
        start = x
        for _ in range(MOST_SWITCHES):
            further, change = _switch_one_more(space, change, start, margin)
            # A row is done once its switches alone are as long as its best change.
            done = (further == start).flatten(1).all(1) | (
                space.length(further - x) >= change.distance
            )
            if done.all():
                break
            start, found = further, attack_from(further, done)
            works = (found.distance > 0) & found.distance.isfinite()
            change = shortened(change, found.changed, works, space)
        return change


def _switch_one_more(
    space: InputSpace,
    change: InputChange,
    start: Tensor,
    margin: Callable[[Tensor, Tensor], Tensor],
) -> tuple[Tensor, InputChange]:
    """Try each other value of each category and binary column that is not switched yet.

    A gradient says little about so long a move.

    Returns:
        `start` with each row's switch that gains the most margin for its distance, if any gains;
        and `change`, shortened by the switches that are enough to flip a row.
    """
    if not (columns := _switches(space)):
        return start, change
    x, rows = change.original, torch.arange(len(start))
    base, best, best_gain = margin(start, rows), start, start.new_zeros(len(start))
    for column in columns:
        group = list(column.positions)
        untouched = (start[:, group] == x[:, group]).all(1)
        other = torch.where(x[:, group] == column.low, column.high, column.low).to(x)
        for value in torch.eye(len(group)).to(x) if column.values else [other]:
            trial = start.clone()
            trial[:, group] = value
            is_open = untouched & (space.length(trial - x) < change.distance)
            if not is_open.any():
                continue
            reached = margin(trial, rows)
            change = shortened(change, trial, is_open & (reached > 0), space)
            gain = ((reached - base) / space.length(trial - start)).nan_to_num(0, 0, 0)
            better = is_open & (gain > best_gain) & (reached <= 0)
            best, best_gain = trial.where(better[:, None], best), gain.where(better, best_gain)
    return best, change


def _switches(space: InputSpace) -> list[Column]:
    movable = [column for column in space.columns if column.is_movable]
    two_valued = [c for c in movable if not c.values and c.step == c.high - c.low]
    return [c for c in movable if c.values] + two_valued * (len(two_valued) <= MOST_BINARY)


def shortened(change: InputChange, points: Tensor, works: Tensor, space: InputSpace) -> InputChange:
    """`change`, with those `points` in its place that are known to work and are nearer."""
    distance = space.length(points - change.original).to(change.distance)
    better = works & (distance < change.distance)
    changed = points.where(better.view(-1, *[1] * (points.ndim - 1)), change.changed)
    return change_of(change.original, changed, distance.where(better, change.distance))
