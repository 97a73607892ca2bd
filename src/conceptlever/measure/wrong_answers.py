"""The fewest concepts that someone must set, through a model's own `edit`, to flip its class.

The search measures what each answer does alone, and for the most promising rival classes queues
the answers by that. It then sets longer and longer fronts of each queue until the class flips.
Every count that it reports was seen to flip the class, so it is an upper bound. Where effects add
up, as under a linear head, it is the least count.
"""

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from conceptlever.concepts import ConceptSet
from conceptlever.measure.corrections import corrected_logits, logits_after_each
from conceptlever.models.base import LeverModel
from conceptlever.models.state import State, chunks, take
from conceptlever.progress import track
from conceptlever.solvers.status import Status

RIVALS = 2


@dataclass(frozen=True)
class WrongAnswers:
    """For each row, the shortest set of answers found.

    Attributes:
        count: How many concepts were set; inf where no set was found.
        edits: N x K, NaN for the concepts left alone.
        target: The class that the edits give; -1 where none was found.
    """

    count: Tensor
    edits: Tensor
    target: Tensor
    status: np.ndarray


@dataclass(frozen=True)
class _Queue:
    """A value for every concept (N x K), and each concept's place in line (N x Q)."""

    values: Tensor
    place: Tensor


@torch.no_grad()
def fewest_wrong_answers(model: LeverModel, state: State) -> WrongAnswers:
    readings, logits = model.read(state), model.decide(state)
    queues, rival = _queues_by_effect(model, state, logits)
    queues.append(_queue_by_imitation(model.concept_set, readings, logits, rival))
    count = torch.full_like(logits[:, 0], torch.inf)
    edits = torch.full_like(readings, torch.nan)
    start = logits.argmax(1)
    for queue in track(queues, "Trying wrong answers"):
        found = _shortest_front(model, state, start, queue, count)
        better = found < count
        edits[better] = model.concept_set.reveal(queue.values, queue.place < found[:, None])[better]
        count = torch.minimum(count, found)
    reached = corrected_logits(model, state, edits).argmax(1)
    flipped = reached != start
    return WrongAnswers(
        count.where(flipped, torch.inf),
        edits.where(flipped[:, None], torch.nan),
        reached.where(flipped, -1),
        np.where(flipped.cpu().numpy(), Status.SOLVED, Status.NOT_FOUND),
    )


def _queues_by_effect(
    model: LeverModel, state: State, logits: Tensor
) -> tuple[list[_Queue], Tensor]:
    """A queue for each of the most promising rivals, and the first of those rivals."""
    concepts, classes = model.concept_set, logits.shape[1]
    answers, places, rivals = [], [], []
    alone = concepts.answer_edits(logits)
    parts = chunks(state, concepts.width + classes, copies=len(concepts.answers))
    for rows in track(parts, "Weighing each answer"):
        start = logits[rows].argmax(1, keepdim=True)
        lead = logits[rows].gather(1, start) - logits[rows]
        after = logits_after_each(model, take(state, rows), alone.expand(len(rows), -1, -1))
        effect = (after - logits[rows, None]).transpose(1, 2)
        effect = effect - effect.take_along_dim(start[..., None], 1)
        gain, answer = concepts.best_answers(effect.flatten(0, 1))
        gain, order = gain.view(len(rows), classes, -1).sort(2, descending=True)
        # The answers needed if effects add up; and between equal counts, the rival led by least.
        total = gain.clamp(min=0).cumsum(2)
        needed = (total <= lead[..., None]).sum(2)
        reach = total.gather(2, needed.clamp(max=len(concepts) - 1)[..., None])[..., 0]
        cost = (needed + lead / (lead + reach).clamp(min=1e-30)).scatter(1, start, torch.inf)
        best = cost.topk(min(RIVALS, classes - 1), largest=False).indices
        answers.append(answer.view_as(order).take_along_dim(best[..., None], 1))
        places.append(order.take_along_dim(best[..., None], 1).argsort(2))
        rivals.append(best[:, 0])
    pairs = zip(torch.cat(answers).unbind(1), torch.cat(places).unbind(1), strict=True)
    queues = [_Queue(concepts.from_answers(a).to(logits), place) for a, place in pairs]
    return queues, torch.cat(rivals)


def _queue_by_imitation(
    concepts: ConceptSet, readings: Tensor, logits: Tensor, rival: Tensor
) -> _Queue:
    """Answer as the rival class usually reads, starting where that differs most from this row.

    This finds flips where no single answer has any effect, but many together do.
    """
    weights = logits.log_softmax(1).softmax(0)
    usual = concepts.harden(weights.T @ readings)[rival]
    agreement = concepts.sum_answers(concepts.to_answers(usual) * concepts.to_answers(readings))
    return _Queue(usual, agreement.argsort(1).argsort(1))


def _shortest_front(
    model: LeverModel, state: State, start: Tensor, queue: _Queue, to_beat: Tensor
) -> Tensor:
    """The length of a front of the queue that flips the class, if one is below `to_beat`.

    Lengths double until one flips; bisection then closes in from there.
    """
    longest = (to_beat - 1).clamp(max=queue.place.shape[1])
    fails, works = torch.zeros_like(to_beat), torch.full_like(to_beat, torch.inf)
    while True:
        doubled = torch.minimum((2 * fails).clamp(min=1), longest)
        trial = torch.where(works.isinf(), doubled, ((fails + works) / 2).floor())
        rows = (trial > fails).nonzero()[:, 0]
        if not len(rows):
            return works
        edits = model.concept_set.reveal(queue.values[rows], queue.place[rows] < trial[rows, None])
        flips = corrected_logits(model, take(state, rows), edits).argmax(1) != start[rows]
        works[rows[flips]] = trial[rows[flips]]
        fails[rows[~flips]] = trial[rows[~flips]]
