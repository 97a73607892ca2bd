"""Drops answers from a set for as long as it still succeeds."""

import torch
from torch import Tensor

from conceptlever.attacks.concepts.answer_search.problem import AnswerProblem
from conceptlever.runtime.blocks import rows_per_block


def prune(problem: AnswerProblem) -> None:
    """Afterwards, leaving any one answer out of a row's set makes it fail."""
    rows = problem.open_rows()
    rows = rows[problem.count[rows].isfinite()]
    while len(rows):
        before = problem.count[rows]
        for block in rows.split(rows_per_block(problem.concepts.width, copies=int(before.max()))):
            _drop_answers(problem, block)
        after = problem.count[rows]
        rows = rows[(after < before) & (after > problem.at_least[rows])]


def _drop_answers(problem: AnswerProblem, rows: Tensor) -> None:
    """Offer each set without each of its answers, and then without the 2, 3, ... least needed."""
    concepts, edits = problem.concepts, problem.edits[rows]
    owner, given = concepts.layout(rows.device).column_concept, concepts.known(edits)
    sizes = given.sum(1, keepdim=True)
    places = torch.arange(int(sizes.max()), device=rows.device)
    # Each column's place among its row's answers; -1 if its concept is not set.
    place = (given.cumsum(1) - 1).where(given, -1)[:, owner]
    without_one = edits[:, None].where(place[:, None] != places[:, None], torch.nan)
    needless, logits = problem.offer(rows, without_one, places < sizes)

    leads = problem.lead(rows, logits).nan_to_num().where(needless, -torch.inf)
    turn = leads.argsort(dim=1, descending=True, stable=True).argsort(1)
    dropped = turn.gather(1, place.clamp(min=0))[:, None] <= places[:, None]
    several = (places > 0) & (places < needless.sum(1, keepdim=True))
    problem.offer(rows, edits[:, None].where(~dropped, torch.nan), several)
