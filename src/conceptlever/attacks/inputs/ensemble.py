"""Divides a budget of passes among the gradient attacks. Each row keeps its best result."""

import torch

from conceptlever.attacks.inputs.apgd import apgd
from conceptlever.attacks.inputs.boundary_search import FIRST_STEP, boundary_search, rank_candidates
from conceptlever.attacks.inputs.ddn import ddn
from conceptlever.attacks.inputs.fmn import fmn
from conceptlever.attacks.inputs.search import Search, cosine_schedule

# With fewer steps than these, an attack does not converge, so its passes would be wasted.
MIN_BOUNDARY_STEPS = 10
MIN_APGD_DDN_FMN_STEPS = 15
MAX_CANDIDATES = 9


def gradient_ensemble(search: Search, passes: int) -> None:
    """Run these in turn, within `passes` forward passes and as many backward ones.

    1. Rank the candidates by the distance to their linearised boundaries.
    2. Run the boundary search on each of the nearest few. The nearest boundary of the linearised
       model is often not the nearest of the real one.
    3. Run APGD, DDN and FMN, with a tenth of the passes each, if that is enough. Under L∞, APGD on
       the second candidate replaces DDN.
    4. Refine the best perturbation with the boundary search.
    """
    candidates, nearest = rank_candidates(search, max(1, passes // 10))
    search.margin(search.clip(1.001 * nearest))
    left = passes - candidates.shape[1] - 1
    tenth = left // 10 if left // 10 >= MIN_APGD_DDN_FMN_STEPS else 0
    left -= 3 * tenth

    tried = max(1, min(candidates.shape[1], MAX_CANDIDATES, left * 2 // 3 // MIN_BOUNDARY_STEPS))
    steps = left // 2 if tried == 1 else left * 2 // 3 // tried
    start = search.project(nearest, (FIRST_STEP * search.diameter).minimum(search.distance))
    for candidate in candidates[:, :tried].split(1, dim=1):
        boundary_search(search, start, steps, candidate, pulls=(0.6, 0.1))
        start = torch.zeros_like(start)
    if tenth:
        apgd(search, tenth, candidates[:, :1])
        if search.norm == 2:
            ddn(search, tenth)
        else:
            apgd(search, tenth, candidates[:, :2][:, -1:])
        fmn(search, tenth)
    boundary_search(search, search.best, left - tried * steps, pulls=(0.2, 0.005))


def momentum_search(search: Search, passes: int) -> None:
    """Find a success at any distance, and only then shorten it with the boundary search.

    The first part is the momentum iterative method (Dong et al., 2018) without a budget:
    m ← 0.9·m + 0.1·g, and δ takes a step along m, or its sign under L∞. Momentum helps where the
    goal has many conditions, and their gradients pull in different directions.
    """
    delta = momentum = torch.zeros_like(search.origin)
    for rate in cosine_schedule(0.1, 0.003, passes * 2 // 3):
        momentum = 0.9 * momentum + 0.1 * search.linearise(delta).gradient
        delta = search.clip(delta + rate * search.diameter * search.steepest(momentum))
    boundary_search(search, search.best.where(search.found, delta), passes // 3, pulls=(0.1, 0.005))
