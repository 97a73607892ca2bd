"""Orders in which an attacker might give wrong answers, planned from what each does alone."""

from dataclasses import dataclass

import torch
import torch.nn.functional as F
from torch import Tensor

from conceptlever.core.concepts import ConceptSet
from conceptlever.interventions.corrections import logits_after_each
from conceptlever.models.base import LeverModel
from conceptlever.models.state import State, row_blocks, take
from conceptlever.runtime.progress import track

RIVALS = 2
ROUNDS = 12  # of reweighing the classes that stand between a row and its target


@dataclass(frozen=True)
class Queue:
    """A value for every concept (N x K), and each concept's place in line (N x Q).

    Attributes:
        guess: N. The length of the front that would do if effects added up.
    """

    values: Tensor
    place: Tensor
    guess: Tensor | None = None


def queues_for(
    model: LeverModel, state: State, logits: Tensor, target: Tensor | None, locked: Tensor
) -> list[Queue]:
    """Queues that lead to `target`, or to the likeliest rivals. The `locked` (Q) come last."""
    concepts, plans = model.concept_set, []
    alone = concepts.answer_edits(logits)
    free = ~locked[concepts.layout(logits.device).answer_concept]
    parts = row_blocks(state, concepts.width + logits.shape[1], copies=len(concepts.answers))
    for rows in track(parts, "Weighing each answer"):
        after = logits_after_each(model, take(state, rows), alone.expand(len(rows), -1, -1))
        effect = ((after - logits[rows, None]) * free[:, None]).transpose(1, 2)
        if target is None:
            plans.append(_away(concepts, logits[rows], effect))
        else:
            plans.append(_towards(concepts, logits[rows], effect, target[rows]))
    answers, places, extra = (torch.cat(part) for part in zip(*plans, strict=True))
    guess, aim = (None, extra) if target is None else (extra, target)
    queues = [
        Queue(concepts.from_answers(answer).to(logits), place, guess)
        for answer, place in zip(answers.unbind(1), places.unbind(1), strict=True)
    ]
    queues.append(_by_imitation(concepts, model.read(state), logits, aim))
    last = len(concepts) * locked
    return [Queue(q.values, (q.place + last).argsort(1).argsort(1), q.guess) for q in queues]


def _away(concepts: ConceptSet, logits: Tensor, effect: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """From effects (N x C x A): answers and places for each good rival, and the best rival."""
    rows, classes = logits.shape
    start = logits.argmax(1, keepdim=True)
    lead = logits.gather(1, start) - logits
    effect = effect - effect.take_along_dim(start[..., None], 1)
    gain, answer = concepts.best_answers(effect.flatten(0, 1))
    gain, order = gain.view(rows, classes, len(concepts)).sort(2, descending=True)
    # The answers needed if effects add up; and between equal counts, the rival led by least.
    total = gain.clamp(min=0).cumsum(2)
    needed = (total <= lead[..., None]).sum(2)
    reach = total.gather(2, needed.clamp(max=len(concepts) - 1)[..., None])[..., 0]
    cost = (needed + lead / (lead + reach).clamp(min=1e-30)).scatter(1, start, torch.inf)
    best = cost.topk(min(RIVALS, classes - 1), largest=False).indices
    answers = answer.view_as(order).take_along_dim(best[..., None], 1)
    return answers, order.take_along_dim(best[..., None], 1).argsort(2), best[:, 0]


def _towards(
    concepts: ConceptSet, logits: Tensor, effect: Tensor, target: Tensor
) -> tuple[Tensor, Tensor, Tensor]:
    """From effects (N x C x A): answers and places for one queue, and the front that it needs.

    Answers are ranked by their gain on a mix of the other classes. Each round shifts the mix
    towards the class that held out longest, and the queue that needed fewest is kept.
    """
    classes, own = logits.shape[1], target[:, None]
    effect = effect.take_along_dim(own[..., None], 1) - effect
    lead = (logits.gather(1, own) - logits).scatter(1, own, torch.inf)
    mix = F.one_hot(logits.argmax(1), classes).to(logits)
    fewest = torch.full_like(logits[:, 0], torch.inf)
    kept = target.new_zeros(2, len(logits), len(concepts))
    for turn in range(ROUNDS):
        gain, answer = concepts.best_answers((mix[:, None] @ effect)[:, 0])
        order = gain.argsort(1, descending=True)
        steps = effect.take_along_dim(answer.gather(1, order)[:, None], 2)
        least, blocker = (lead[..., None] + steps.cumsum(2)).min(1)
        needed = ((least > 0).cumsum(1) == 0).sum(1) + 1
        better = needed < fewest
        kept[:, better] = torch.stack([answer, order.argsort(1)])[:, better]
        fewest = torch.minimum(fewest, needed)
        # The class in the way at the best front that is too short.
        short = torch.arange(len(concepts), device=lead.device) < (needed[:, None] - 1).clamp(min=1)
        front = least.where(short, -torch.inf).argmax(1, keepdim=True)
        mix = mix.lerp(F.one_hot(blocker.gather(1, front)[:, 0], classes).to(mix), 1 / (turn + 2))
    return kept[0, :, None], kept[1, :, None], fewest


def _by_imitation(concepts: ConceptSet, readings: Tensor, logits: Tensor, rival: Tensor) -> Queue:
    """Answer as the rival class usually reads, starting where that differs most from this row.

    This finds flips where no single answer has any effect, but many together do.
    """
    weights = logits.log_softmax(1).softmax(0)
    usual = concepts.rounded(weights.T @ readings)[rival]
    agreement = concepts.sum_answers(concepts.to_answers(usual) * concepts.to_answers(readings))
    return Queue(usual, agreement.argsort(1).argsort(1))
