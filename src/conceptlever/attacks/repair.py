"""Interventions as a defence: whether an expert can undo an attack on the inputs."""

from functools import partial

import torch
from torch import Tensor

from conceptlever.attacks.inputs.attack import InputChange, attack
from conceptlever.attacks.inputs.goals import untargeted_margins
from conceptlever.attacks.inputs.pgd import pgd
from conceptlever.attacks.inputs.preparation import ready_for_attack
from conceptlever.attacks.inputs.search import cosine_schedule
from conceptlever.attacks.inputs.threat import Bounds, Threat
from conceptlever.interventions.corrections import corrected_logits
from conceptlever.models.base import LeverModel
from conceptlever.models.encoding import Encoder
from conceptlever.models.state import State, take

PGD_STEPS = 10


def spend_budget(
    model: LeverModel,
    change: InputChange,
    labels: Tensor,
    budget: float,
    norm: float,
    bounds: Bounds,
) -> Tensor:
    """Continue from the smallest change with PGD, to inputs as adversarial as the budget allows.

    The smallest change ends on the decision boundary, where any correction at all might undo it.
    That would flatter the defence.
    """
    step_sizes = [budget * share for share in cosine_schedule(1.0, 0.1, PGD_STEPS)]
    with ready_for_attack(model) as model:
        threat = Threat.of(model, change.original, norm, bounds)

        def margin(rows: Tensor, inputs: Tensor) -> Tensor:
            return untargeted_margins(model(inputs), labels[rows]).max(1).values

        tensors, attacked = (threat.x, threat.low, threat.high, change.delta), []
        for rows in threat.batches(torch.arange(len(labels))):
            x, low, high, start = (tensor[rows].to(threat.like) for tensor in tensors)
            problem = partial(margin, rows), x, budget, norm, (low, high), step_sizes
            worst = pgd(*problem, start=start, clip_first=True, keep_best=True)
            attacked.append(worst.clamp(low, high))
        return torch.cat(attacked)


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
    model: LeverModel,
    x: Tensor,
    labels: Tensor,
    edits: Tensor,
    norm: float,
    bounds: Bounds,
    effort: int,
) -> InputChange:
    """An adaptive attack: the smallest change that flips the class even after these edits."""
    with ready_for_attack(model) as model:
        threat = Threat.of(model, x, norm, bounds)

        def goal(inputs: Tensor, rows: Tensor) -> Tensor:
            return untargeted_margins(
                model.decide(model.edit(model.encode(inputs), edits[rows])), labels[rows]
            )

        with torch.no_grad():
            start = corrected_logits(model, Encoder(model, x).state(), edits)
        return attack(goal, threat, start.argmax(1) != labels, effort)
