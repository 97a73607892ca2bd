"""Beam search: add one answer at a time, and plan again from the logits that the model gives."""

import torch
from torch import Tensor

from conceptlever.attacks.concepts.answer_search.problem import AnswerProblem
from conceptlever.interventions.effects import with_answer

MOST_STEPS, WIDEST = 16, 16


def beam_search(problem: AnswerProblem, budget: int) -> None:
    """Grow the most promising sets of answers, with about `budget` edits for each open row.

    Each step ranks all ways to add an answer to a set in the beam, by the set's real logits plus
    the answer's effect. The best are tried on the model, and the best of those are the next beam.
    """
    concepts, rows = problem.concepts, problem.open_rows()
    steps, answers = min(problem.free_concepts, MOST_STEPS), len(problem.owner)
    tries = max(budget // max(steps, 1), 2)
    width = min(max(tries // answers, 1), WIDEST)
    # A set's key is the sum of its answers' codes, whatever the order in which they were added.
    codes = torch.randint(2**56, (answers,), generator=torch.Generator().manual_seed(0))
    codes = codes.to(rows.device)

    # The beam, which starts as the empty set: R x B x K, R x B x C and R x B.
    edits = torch.full_like(problem.edits[rows, None], torch.nan)
    logits, keys = problem.logits[rows, None], codes.new_zeros(len(rows), 1)
    alive = torch.ones_like(keys, dtype=torch.bool)
    for size in range(1, steps + 1):
        going = size < problem.count[rows]
        rows, edits, logits, keys, alive = (t[going] for t in (rows, edits, logits, keys, alive))
        if not len(rows):
            return
        answered = concepts.known(edits.flatten(0, 1))[:, problem.owner].view(*keys.shape, answers)
        valid = (alive[..., None] & problem.free & ~answered).flatten(1)
        keys = (keys[..., None] + codes).flatten(1)
        valid &= _first_of_each(keys.where(valid, -1))
        expected = (logits[:, :, None] + problem.effects[rows, None]).flatten(1, 2)
        picks = _best(problem.lead(rows, expected), valid, tries if size > 1 else width)
        parents = edits.take_along_dim(picks[..., None] // answers, 1)
        edits, valid = with_answer(concepts, parents, picks % answers), valid.gather(1, picks)
        _, logits = problem.offer(rows, edits, valid)

        kept = _best(problem.lead(rows, logits), valid, width)
        edits, logits = (t.take_along_dim(kept[..., None], 1) for t in (edits, logits))
        keys, alive = keys.gather(1, picks.gather(1, kept)), valid.gather(1, kept)


def _best(scores: Tensor, valid: Tensor, most: int) -> Tensor:
    """The positions of each row's highest scores, the valid ones first."""
    scores = scores.nan_to_num().where(valid, -torch.inf)
    return scores.argsort(dim=1, descending=True, stable=True)[:, :most]


def _first_of_each(keys: Tensor) -> Tensor:
    """True at the first place of each key in its row."""
    ordered, order = keys.sort(dim=1, stable=True)
    is_new = ordered.diff(dim=1, prepend=ordered[:, :1] - 1) != 0
    return is_new.scatter(1, order, is_new)
