"""Shares a number of passes among the gradient attacks. Each row keeps the best of them all."""

import torch

from conceptlever.attacks.inputs.apgd import apgd
from conceptlever.attacks.inputs.boundary_search import FIRST_STEP, boundary_search, rank_routes
from conceptlever.attacks.inputs.ddn import ddn
from conceptlever.attacks.inputs.fmn import fmn
from conceptlever.attacks.inputs.search import Search, cosine

# The fewest steps in which a walk settles, and in which one of the published attacks does.
SHORT_WALK = 10
SHORT_RUN = 15


def gradient_search(search: Search, passes: int) -> None:
    """At most so many forward passes, and as many backward ones."""
    ranked = max(1, passes // 10)
    routes, nearest = rank_routes(search, ranked)
    search.lead(search.boxed(1.001 * nearest))
    left = passes - routes.shape[1] - 1
    run = left // 10 if left // 10 >= SHORT_RUN else 0
    left -= 3 * run

    # The nearest boundary of the linearised model is often not the nearest of the real one.
    tried = max(1, min(routes.shape[1], 9, left * 2 // 3 // SHORT_WALK))
    steps = left // 2 // tried if tried == 1 else left * 2 // 3 // tried
    start = search.within(nearest, (FIRST_STEP * search.diameter).minimum(search.distance))
    for route in routes[:, :tried].split(1, dim=1):
        boundary_search(search, start, steps, route, pulls=(0.6, 0.1))
        start = torch.zeros_like(start)
    if run:
        apgd(search, run, routes[:, :1])
        if search.norm == 2:
            ddn(search, run)
        else:
            apgd(search, run, routes[:, :2][:, -1:])
        fmn(search, run)
    boundary_search(search, search.best, left - tried * steps, pulls=(0.2, 0.005))


def climbing_search(search: Search, passes: int) -> None:
    """Reach the goal first, at any distance, and only then shorten the change.

    Momentum gets through the narrow passes that a goal of many conditions has.
    """
    delta = momentum = torch.zeros_like(search.origin)
    for rate in cosine(0.1, 0.003, passes * 2 // 3):
        momentum = 0.9 * momentum + 0.1 * search.slope(delta).gradient
        delta = search.boxed(delta + rate * search.diameter * search.steepest(momentum))
    boundary_search(search, search.best.where(search.found, delta), passes // 3, pulls=(0.1, 0.005))
