"""Interventions as a defence: whether an expert can undo an attack on the inputs."""

from typing import Any

import torch
from torch import Tensor

from conceptlever.attacks.inputs.attack import InputChange
from conceptlever.attacks.inputs.goals import untargeted_margins
from conceptlever.attacks.inputs.pgd import pgd
from conceptlever.attacks.inputs.preparation import ready_for_attack
from conceptlever.attacks.inputs.search import cosine_schedule
from conceptlever.attacks.inputs.threat import Threat
from conceptlever.attacks.spaces.input_space import InputSpace
from conceptlever.attacks.spaces.search import smallest_change_in
from conceptlever.interventions.corrections import corrected_logits
from conceptlever.models.base import LeverModel
from conceptlever.models.state import State, take

PGD_STEPS = 10


def spend_budget(
    model: LeverModel, change: InputChange, labels: Tensor, budget: float, space: InputSpace
) -> Tensor:
    """Continue from the smallest change with PGD, to inputs as adversarial as the budget allows.

    The smallest change ends on the decision boundary, where any correction at all might undo it.
    That would flatter the defence. A table's categories and binary columns stay as the smallest
    change has set them, and the other columns share what is left of the budget.
    """
    with ready_for_attack(model) as model:
        threat = Threat.of(model, change.original, space.norm, **space.limits)
        batches = threat.batches(torch.arange(len(labels)))
        problems = (
            (threat.x[rows].to(threat.like), change.changed[rows].to(threat.like), labels[rows])
            for rows in batches
        )
        return torch.cat([_deepest(model, *problem, budget, space) for problem in problems])


def _deepest(
    model: LeverModel, x: Tensor, start: Tensor, labels: Tensor, budget: float, space: InputSpace
) -> Tensor:
    """PGD in the unit ball, which each row's `reach` stretches to what is left of its budget."""
    is_free, step = torch.tensor(True, device=x.device), x.new_zeros(())
    if space.columns:
        is_free = space.mask(lambda c: c.type not in ("binary", "category")).to(x.device)
        step = space.entries(lambda column: column.step or 0).to(x)
    centre = x.where(is_free, start)
    spent = space.length(centre - x) if space.norm == 2 else x.new_zeros(len(x))
    left = (budget**2 - spent**2).clamp(min=0).sqrt().view(-1, *[1] * (x.ndim - 1))
    reach = left * space.scale.to(x) * is_free

    def inputs(u: Tensor) -> Tensor:
        # Rounding towards no change keeps to the budget. The gradient passes straight through it.
        delta = u * reach
        whole = (delta / step + 1e-3 * delta.sign()).trunc() * step
        return centre + delta + (whole - delta).where(step > 0, 0).detach()

    def margin(u: Tensor) -> Tensor:
        return untargeted_margins(model(inputs(u)), labels).max(1).values

    first = ((start - centre) / reach).where(reach > 0, 0)
    problem = margin, torch.zeros_like(x), 1.0, space.norm, space.box(centre, reach)
    step_sizes = cosine_schedule(1.0, 0.1, PGD_STEPS)
    worst = pgd(*problem, step_sizes, start=first, clip_first=True, keep_best=True)
    return inputs(worst).clamp(*(torch.as_tensor(end).to(x) for end in space.bounds))


@torch.no_grad()
def corrections_to_repair(model: LeverModel, state: State, labels: Tensor, truth: Tensor) -> Tensor:
    """How many concepts must be corrected to restore each row's label; inf if all are not enough.

    Concepts are corrected in the order of their reading's error, the largest first. Bisection finds
    a count that restores the label while one fewer does not.
    """
    concepts = model.concept_set
    known = concepts.known(truth)
    read, true = (
        concepts.to_value_probabilities(model.read(state)),
        concepts.to_value_probabilities(truth).nan_to_num(),
    )
    error = concepts.sum_answers((read - true).abs()).where(known, -1)
    rank = error.argsort(dim=1, descending=True, stable=True).argsort(1)

    def restores(rows: Tensor, counts: Tensor) -> Tensor:
        edits = concepts.reveal(truth[rows], rank[rows] < counts[:, None])
        return corrected_logits(model, take(state, rows), edits).argmax(1) == labels[rows]

    right = model.decide(state).argmax(1) == labels
    fails, works = torch.zeros_like(labels), known.sum(1).where(~right, 0)
    possible = restores(torch.arange(len(labels), device=labels.device), works)
    while len(rows := (possible & (works - fails > 1)).nonzero()[:, 0]):
        middle = (fails[rows] + works[rows]) // 2
        worked = restores(rows, middle)
        works[rows[worked]], fails[rows[~worked]] = middle[worked], middle[~worked]
    return works.float().where(possible, torch.inf)


def change_despite_corrections(
    model: LeverModel, x: Tensor, labels: Tensor, edits: Tensor, space: InputSpace, effort: int
) -> InputChange:
    """An adaptive attack: the smallest change that flips the class even after these edits."""

    def logits(ready: Any, inputs: Tensor, rows: Tensor) -> Tensor:
        return ready.decide(ready.edit(ready.encode(inputs), edits[rows]))

    return smallest_change_in(space, model, x, labels, effort, logits=logits)
