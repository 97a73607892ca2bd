"""An L0 attack through interventions: the fewest concepts to set in order to flip the class.

The search is greedy. It measures what each answer (one value of one concept) does alone, and ranks
the concepts by that in a few ways. For each ranking it sets the top 1, 2, 4, ... concepts until
the class flips, and then finds the smallest such number by bisection.
"""

from dataclasses import dataclass
from functools import partial

import numpy as np
import torch
from torch import Tensor

from conceptlever.attacks.concepts.access import Access
from conceptlever.attacks.concepts.answer_rankings import Ranking, candidate_rankings
from conceptlever.attacks.concepts.arguments import InputsOrState, Target, class_index, run_on_state
from conceptlever.core.status import Status
from conceptlever.core.tabular import Tabular
from conceptlever.interventions.corrections import corrected_logits
from conceptlever.models.base import LeverModel
from conceptlever.models.state import State, take
from conceptlever.runtime.devices import Device
from conceptlever.runtime.progress import track
from conceptlever.solvers.flip.checks import checked_targets


@dataclass(frozen=True)
class WrongAnswers(Tabular):
    """For each of N rows, the smallest set of answers that was found to flip its class.

    Attributes:
        count: N. How many concepts were set; 0 if the row already has the target class, and inf
            if no set was found.
        edits: N x K. The answers, as `model.predict` takes them; NaN for concepts left alone.
        target: N. The class that the edits give; -1 where none were found.
        status: N `Status` strings: "solved", "already" or "not_found".
    """

    count: Tensor
    edits: Tensor
    target: Tensor
    status: np.ndarray


def fewest_wrong_answers(
    model: LeverModel,
    state: InputsOrState,
    target: Target | None = None,
    access: Access | None = None,
    *,
    device: Device = None,
) -> WrongAnswers:
    """Search, for each row, for the fewest concepts that someone must set to flip the class.

    The concepts are set through the model's own `edit`, so this works on every kind of model.
    Every count was seen to flip the class, which makes it an upper bound. It is the exact minimum
    if there is no target and the answers' effects add up, as they do under a linear head.

    "Wrong" means chosen by an attacker. No concept labels are used, so a value may be the true one.

    Args:
        state: Despite its name, a batch of raw inputs will do, as `model.predict` takes it. Or
            their state, from `model.encode`.
        target: The class to reach: a name, an index, or an index for each row. By default, any
            class but the predicted one.
        access: Which concepts may be set. Its costs are ignored.
        device: Where to compute; by default where the model is. The result is on the model's
            device either way.
    """
    attack = partial(_search, target=target, access=access or Access())
    return run_on_state(attack, model, state, device)


@torch.no_grad()
def _search(model: LeverModel, state: State, target: Target | None, access: Access) -> WrongAnswers:
    concepts, logits = model.concept_set, model.decide(state)
    locked = torch.tensor(access.locks(concepts), device=logits.device)
    target = class_index(model, target) if isinstance(target, str) else target
    targets = None if target is None else checked_targets(target, logits.shape[1], logits)
    classes, predicted = torch.arange(logits.shape[1], device=logits.device), logits.argmax(1, True)
    # N x C: the classes that count as a success.
    wanted = classes != predicted if targets is None else classes == targets[:, None]
    already = wanted.gather(1, predicted)[:, 0]
    count = torch.full_like(logits[:, 0], torch.inf).masked_fill(already, 0)
    edits = logits.new_full((len(logits), concepts.width), torch.nan)
    rankings = candidate_rankings(model, state, logits, targets, locked)
    for ranking in track(rankings, "Trying wrong answers"):
        limit = (count - 1).clamp(max=int((~locked).sum()))
        found = _fewest_from_the_top(model, state, wanted, ranking, limit)
        better = found < count
        edits[better] = concepts.reveal(ranking.values, ranking.rank < found[:, None])[better]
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


def _fewest_from_the_top(
    model: LeverModel, state: State, wanted: Tensor, ranking: Ranking, limit: Tensor
) -> Tensor:
    """For each row, a k up to `limit` such that setting the top k concepts gives a `wanted` class.

    k doubles until it works, and is then lowered by bisection. It is inf if none was found.
    """
    fails, works = torch.zeros_like(limit), torch.full_like(limit, torch.inf)
    while True:
        doubled = torch.minimum((2 * fails).clamp(min=1), limit)
        # Do not jump over the expected count: more answers may overshoot into a third class.
        if (expected := ranking.expected_count) is not None:
            doubled = torch.where(fails < expected, expected.minimum(doubled), doubled)
        k = torch.where(works.isinf(), doubled, ((fails + works) / 2).floor())
        rows = (k > fails).nonzero()[:, 0]
        if not len(rows):
            return works
        edits = model.concept_set.reveal(ranking.values[rows], ranking.rank[rows] < k[rows, None])
        flips = wanted[rows, corrected_logits(model, take(state, rows), edits).argmax(1)]
        works[rows[flips]] = k[rows[flips]]
        fails[rows[~flips]] = k[rows[~flips]]
