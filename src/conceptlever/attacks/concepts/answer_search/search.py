"""Runs the stages of the search, the cheapest first. Each leaves the settled rows alone."""

from collections.abc import Iterator

from torch import Tensor

from conceptlever.attacks.concepts.answer_search.beam_search import MOST_STEPS, beam_search
from conceptlever.attacks.concepts.answer_search.exhaustive import (
    try_single_answers,
    try_small_sets,
)
from conceptlever.attacks.concepts.answer_search.integer_program import solve_integer_programs
from conceptlever.attacks.concepts.answer_search.problem import AnswerProblem
from conceptlever.attacks.concepts.answer_search.pruning import prune
from conceptlever.attacks.concepts.answer_search.rankings import follow_rankings
from conceptlever.models.base import LeverModel
from conceptlever.models.state import State, floats_per_row, length, take
from conceptlever.runtime.blocks import rows_per_block
from conceptlever.runtime.progress import track

# The beam search and the exhaustive search may each spend so many floats on one row. An edit costs
# the floats of the row's state, and `SOLVE_COST` times as much if it moves an activation.
FLOATS_PER_ROW, SOLVE_COST = 1_000_000, 12
FEWEST_EDITS, MOST_EDITS = 32, 7_000


def edits_per_row(model: LeverModel, state: State) -> int:
    """How many edits a stage may try on one row. It does not depend on the number of rows."""
    cost = floats_per_row(state) + model.concept_set.width + len(model.classes)
    cost *= SOLVE_COST if model.edits_activation else 1
    return min(max(FLOATS_PER_ROW // cost, FEWEST_EDITS), MOST_EDITS)


def search_blocks(
    model: LeverModel, state: State, target: Tensor | None, locked: Tensor
) -> Iterator[AnswerProblem]:
    """The finished search of each block of rows."""
    concepts, budget = model.concept_set, edits_per_row(model, state)
    # A row holds the effects of all answers, and one step of the beam search.
    step = budget // min(len(concepts), MOST_STEPS) * (concepts.width + len(model.classes))
    size = rows_per_block(len(concepts.answers) * len(model.classes) + step)
    for start in track(range(0, max(length(state), 1), size), "Trying wrong answers"):
        rows = slice(start, start + size)
        aim = None if target is None else target[rows]
        problem = AnswerProblem(model, take(state, rows), aim, locked)
        try_single_answers(problem)
        follow_rankings(problem)
        solve_integer_programs(problem)
        prune(problem)
        beam_search(problem, budget)
        prune(problem)
        try_small_sets(problem, budget)
        yield problem
