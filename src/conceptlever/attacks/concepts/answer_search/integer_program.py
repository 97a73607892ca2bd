"""The exact count for a chosen class, where effects add up. With x_a = 1 if answer a is given:

minimise    Σ x_a
subject to  Σ x_a (effect_a,target - effect_a,c) >= logit_c - logit_target  for each class c
            Σ x_a <= 1 over the answers of each concept
"""

import numpy as np
import torch
from scipy.optimize import LinearConstraint, milp

from conceptlever.attacks.concepts.answer_search.problem import AnswerProblem
from conceptlever.attacks.concepts.answer_search.rankings import rounding_slack
from conceptlever.solvers.flip.linear_programs.highs import is_infeasible

# Larger programs (answers x classes) can take seconds each, and are left to the other stages.
MOST_ENTRIES, MOST_NODES = 2_000, 200
# A program takes about as long as so many edits.
COST_IN_EDITS = 2_000


def solve_integer_programs(problem: AnswerProblem) -> None:
    """Settle the open rows of a small additive model with a target. Otherwise do nothing."""
    if problem.target is None or not problem.additive:
        return
    if problem.effects.shape[1:].numel() > MOST_ENTRIES:
        return
    concepts, owner = problem.concepts, problem.owner.cpu().numpy()
    one_each = LinearConstraint(np.arange(len(concepts))[:, None] == owner, ub=1)
    ones, free = np.ones(len(owner)), problem.free.cpu().numpy()
    for row in problem.open_rows()[:, None]:
        target, logits = problem.target[row], problem.logits[row][0].double()
        effects, slack = problem.effects[row][0].double(), rounding_slack(problem, row)[0]
        # The solver's tolerances are absolute, so the logits are brought to a size near 1.
        scale = effects.abs().max().clamp(min=1e-30)
        gains = (effects[:, target] - effects).T / scale
        behind = (logits - logits[target] - slack) / scale
        result = milp(
            ones,
            integrality=ones,
            bounds=(0, free),
            constraints=[one_each, LinearConstraint(gains.cpu().numpy(), behind.cpu().numpy())],
            options={"node_limit": MOST_NODES},
        )
        problem.edits_tried += COST_IN_EDITS
        if result.success or is_infeasible(result):
            problem.prove(row, round(result.fun) if result.success else torch.inf)
        if result.x is not None:
            given = torch.as_tensor(result.x.round()).to(problem.edits)[None]
            chosen, answers = concepts.best_answers(given)
            edits = concepts.reveal(concepts.from_value_indices(answers).to(given), chosen > 0)
            problem.offer(row, edits[None])
