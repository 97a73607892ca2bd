"""The fewest concepts that someone must set, through a model's own `edit`, to flip its class.

The search measures what each answer does alone, and queues the answers by that. It then sets
longer and longer fronts of each queue until the class flips. Every count that it reports was seen
to flip the class, so it is an upper bound. With no target, and where effects add up, as under a
linear head, it is the least count.
"""

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from conceptlever.attacks.concepts.access import Access
from conceptlever.attacks.concepts.answer_orders import Queue, queues_for
from conceptlever.attacks.concepts.distance import Target, class_index
from conceptlever.core.status import Status
from conceptlever.core.tabular import Tabular
from conceptlever.interventions.corrections import corrected_logits
from conceptlever.models.base import LeverModel
from conceptlever.models.state import State, take
from conceptlever.runtime.progress import track
from conceptlever.solvers.flip.checks import checked_targets


@dataclass(frozen=True)
class WrongAnswers(Tabular):
    """For each row, the shortest set of answers found.

    Attributes:
        count: How many concepts were set; 0 if the row has its target, inf if no set was found.
        edits: N x K, NaN for the concepts left alone.
        target: The class that the edits give; -1 where none was found.
    """

    count: Tensor
    edits: Tensor
    target: Tensor
    status: np.ndarray


@torch.no_grad()
def fewest_wrong_answers(
    model: LeverModel, state: State, target: Target | None = None, access: Access | None = None
) -> WrongAnswers:
    """Search for answers that give `target`, or any other class. Costs in `access` play no part."""
    concepts, logits = model.concept_set, model.decide(state)
    locked = torch.tensor((access or Access()).locks(concepts), device=logits.device)
    aim = class_index(model, target) if isinstance(target, str) else target
    aim = None if aim is None else checked_targets(aim, logits.shape[1], logits)
    wanted = torch.arange(logits.shape[1], device=logits.device)
    wanted = wanted != logits.argmax(1, keepdim=True) if aim is None else wanted == aim[:, None]
    already = wanted.gather(1, logits.argmax(1, keepdim=True))[:, 0]
    count = torch.full_like(logits[:, 0], torch.inf).masked_fill(already, 0)
    edits = logits.new_full((len(logits), concepts.width), torch.nan)
    for queue in track(queues_for(model, state, logits, aim, locked), "Trying wrong answers"):
        longest = (count - 1).clamp(max=int((~locked).sum()))
        found = _shortest_front(model, state, wanted, queue, longest)
        better = found < count
        edits[better] = concepts.reveal(queue.values, queue.place < found[:, None])[better]
        count = torch.minimum(count, found)
    reached = corrected_logits(model, state, edits).argmax(1)
    flipped = wanted.gather(1, reached[:, None])[:, 0] & count.isfinite()
    status = np.where(flipped.cpu().numpy(), Status.SOLVED, Status.NOT_FOUND)
    return WrongAnswers(
        count.where(flipped, torch.inf),
        edits.where(flipped[:, None], torch.nan),
        reached.where(flipped, -1),
        np.where(already.cpu().numpy(), Status.ALREADY, status),
    )


def _shortest_front(
    model: LeverModel, state: State, wanted: Tensor, queue: Queue, longest: Tensor
) -> Tensor:
    """The length, up to `longest`, of a front of the queue that gives a `wanted` class (N x C).

    Lengths double until one does; bisection then closes in from there.
    """
    fails, works = torch.zeros_like(longest), torch.full_like(longest, torch.inf)
    while True:
        doubled = torch.minimum((2 * fails).clamp(min=1), longest)
        if queue.guess is not None:  # a longer front may overshoot into a third class
            doubled = torch.where(fails < queue.guess, queue.guess.minimum(doubled), doubled)
        trial = torch.where(works.isinf(), doubled, ((fails + works) / 2).floor())
        rows = (trial > fails).nonzero()[:, 0]
        if not len(rows):
            return works
        edits = model.concept_set.reveal(queue.values[rows], queue.place[rows] < trial[rows, None])
        flips = wanted[rows, corrected_logits(model, take(state, rows), edits).argmax(1)]
        works[rows[flips]] = trial[rows[flips]]
        fails[rows[~flips]] = trial[rows[~flips]]
