"""Tries all sets of one answer, then of two, and so on, for as long as they are few."""

from collections.abc import Iterator

import torch
from torch import Tensor

from conceptlever.attacks.concepts.answer_search.problem import AnswerProblem
from conceptlever.interventions.effects import with_answer
from conceptlever.runtime.blocks import rows_per_block


def try_single_answers(problem: AnswerProblem) -> None:
    """Their logits are known from the effects, so only each row's best is offered."""
    rows = problem.open_rows()
    logits = problem.logits[rows, None] + problem.effects[rows]
    works = problem.wanted[rows].gather(1, logits.argmax(2)) & problem.free
    best = problem.lead(rows, logits).nan_to_num().where(works, -torch.inf).argmax(1, keepdim=True)
    edits = with_answer(problem.concepts, problem.edits[rows, None], best)
    problem.offer(rows, edits, works.gather(1, best))
    problem.prove(rows[~works.any(1)], 2)


def try_small_sets(problem: AnswerProblem, budget: int) -> None:
    """Try every set that is smaller than a row's best, up to the size that `budget` edits allow."""
    if not len(problem.open_rows()):
        return
    for size, edits in enumerate(_sets_by_size(problem, budget), 1):
        rows = problem.open_rows()
        rows = rows[problem.at_least[rows] == size]
        floats = problem.concepts.width + problem.logits.shape[1]
        for block in rows.split(rows_per_block(floats, copies=len(edits))):
            works, _ = problem.offer(block, edits.expand(len(block), -1, -1))
            problem.prove(block[~works.any(1)], size + 1)


def _sets_by_size(problem: AnswerProblem, budget: int) -> Iterator[Tensor]:
    """The edits (M x K) of all sets of 1, 2, ... free answers, until there are `budget` in all."""
    edits = torch.full_like(problem.edits[:1], torch.nan)
    last = problem.owner.new_full((1,), -1)
    for _ in range(problem.free_concepts):
        # A set is only extended by concepts after its last, so that each arises once.
        extends = problem.free & (problem.owner > last[:, None])
        if (budget := budget - int(extends.sum())) < 0:
            return
        parent, answer = extends.nonzero().unbind(1)
        edits, last = with_answer(problem.concepts, edits[parent], answer), problem.owner[answer]
        yield edits
