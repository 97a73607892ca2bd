"""A gradient from finite differences, for any network whose inputs have few entries."""

import torch
from torch import Tensor

from conceptlever.attacks.inputs.goals import Goal
from conceptlever.attacks.inputs.search import Search

MOST_ENTRIES = 4096
# Each entry moves both ways by this share of its range, to cross the steps of a staircase.
LENGTH = 0.1
# The differences are reused for several steps, so that each costs about this many forward passes.
PASSES_PER_STEP = 20


class FiniteDifferences:
    """A goal with the same margins as the search's, and their central differences as gradient."""

    def __init__(self, search: Search) -> None:
        self.goal: Goal = search.goal
        self.search, self.stride = search, search.stride(LENGTH) * search.scale
        self.entries = search.movable.any(0).nonzero()[:, 0].tolist()
        self.rows, self.jacobian, self.credit = search.rows, torch.empty(0), 0

    def __call__(self, x: Tensor, rows: Tensor) -> Tensor:
        with torch.no_grad():
            margins = self.goal(x.clone(), rows)
        if not x.requires_grad:
            return margins
        if self.credit <= 0 or rows is not self.rows:
            self.rows, self.jacobian = rows, self._differences(x, rows, margins)
            self.credit = 2 * len(self.entries)
        self.credit -= PASSES_PER_STEP
        return margins + ((x - x.detach()).flatten(1)[:, None] @ self.jacobian)[:, 0]

    @torch.no_grad()
    def _differences(self, x: Tensor, rows: Tensor, margins: Tensor) -> Tensor:
        """For each row, each entry and each candidate: the margin's slope (N x D x R)."""
        search, flat = self.search, x.flatten(1)
        at = torch.isin(search.rows, rows)
        up = (flat + self.stride[at]).minimum(search.high[at])
        down = (flat - self.stride[at]).maximum(search.low[at])

        def margins_with(entry: int, values: Tensor) -> Tensor:
            moved = flat.clone()
            moved[:, entry] = values[:, entry]
            return self.goal(moved.view(x.shape), rows)

        rises = flat.new_zeros(*flat.shape, margins.shape[1])
        for entry in self.entries:
            rises[:, entry] = margins_with(entry, up) - margins_with(entry, down)
        return (rises / (up - down)[..., None]).nan_to_num(0, 0, 0)
