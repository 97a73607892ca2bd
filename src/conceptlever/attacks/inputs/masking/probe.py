"""Tests whether a network's gradient accounts for what a finite change of its input does.

Along a line, the slope of a continuous function integrates to the change in its value. That holds
for kinks, for saturation and for entries that the network ignores. It fails where the gradient
misses a part of the network, as it does after rounding, `detach` or a step through NumPy.
"""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import replace

import torch
from torch import Tensor, nn

from conceptlever.attacks.inputs.goals import Goal
from conceptlever.attacks.inputs.search import dot
from conceptlever.attacks.inputs.threat import Threat
from conceptlever.models.kinds.bottleneck import BottleneckModel
from conceptlever.runtime.isolation import isolated
from conceptlever.runtime.kernels import setting

FEWEST_LINES, MOST_LINES = 4, 64
# Along a line, each entry moves by up to this share of its range, or by up to one level.
# Deep networks on large images bend more, and a short line crosses enough of their steps.
LENGTH, LENGTH_IF_LARGE, LARGE = 0.03, 0.005, 4096
# The points on each line at which the slope is taken. More are tried only while it disagrees.
# Each set of midpoints includes the one before.
POINTS = (1, 3, 9, 27)
# The gradient is hidden if, on over `LINES_ALLOWED` of the lines, it misses this share of the
# typical change. To miss a fifth of the gradient makes an L2 distance about 2% too long.
MISSED_ALLOWED, LINES_ALLOWED = 0.2, 0.25
# It is also hidden if entries with no gradient move the margin on over this share of the lines.
LONG_LINES_ALLOWED = 0.1
# A difference below this share of the margin may be rounding error.
ROUNDING = 1e-4


def hides_gradient(goal: Goal, threat: Threat, rows: Tensor) -> bool:
    """Whether the goal's gradient is wrong near these rows. Call it inside `ready_for_attack`.

    On an ordinary network it takes a few passes of one batch.
    """
    if not len(rows):
        return False
    count = min(max(threat.batch_rows, FEWEST_LINES), MOST_LINES)
    rows = rows[torch.linspace(0, len(rows) - 1, count, device=rows.device).round().long()]
    with isolated(), _soft_concepts(threat.net):
        lines = _Lines(goal, threat, rows)
        return lines.slope_misses_change() or lines.flat_entries_matter()


class _Lines:
    """Random lines from the inputs. Their ends are on the grid, unlike the points between."""

    def __init__(self, goal: Goal, threat: Threat, rows: Tensor) -> None:
        self.on_grid = threat.search(goal, rows)
        self.search = replace(threat, levels=None).search(goal, rows)
        self.start, self.candidate = self._margins(self.search.best).max(1, keepdim=True)
        self.rounding = ROUNDING * self.start.abs()
        # The entries whose gradient has been zero at every point so far.
        self.flat = self.search.movable.any(0)

    def slope_misses_change(self) -> bool:
        line = self._random(LENGTH if len(self.flat) <= LARGE else LENGTH_IF_LARGE)
        change = self._margins(line).gather(1, self.candidate) - self.start
        allowed = MISSED_ALLOWED * change.abs().clamp(min=change.abs().mean()) + self.rounding
        misses = ((change - integral).abs() > allowed for integral in self._integrals(line))
        return all(missed.float().mean() > LINES_ALLOWED for missed in misses)

    def flat_entries_matter(self) -> bool:
        """A long move finds a rare step, such as a threshold, which few short lines cross."""
        if not self.flat.any():
            return False
        there = self.search.linearise(self._random(1) * self.flat, self.candidate)
        still_flat = (there.gradient * self.flat == 0).all(1, keepdim=True)
        moved = (there.margin - self.start).abs() > self.rounding
        return bool((still_flat & moved).float().mean() > LONG_LINES_ALLOWED)

    def _random(self, length: float) -> Tensor:
        stride = self.on_grid.stride(length)
        return self.on_grid.snap(self.search.clip(stride * (2 * torch.rand_like(stride) - 1)))

    @torch.no_grad()
    def _margins(self, delta: Tensor) -> Tensor:
        return self.search.goal(self.search.inputs(delta), self.search.rows)

    def _integrals(self, line: Tensor) -> Iterator[Tensor]:
        """The change in the margin that its slopes add up to, by ever finer midpoint rules."""
        slopes: dict[float, Tensor] = {}
        for points in POINTS:
            for share in ((number + 0.5) / points for number in range(points)):
                if share not in slopes:
                    here = self.search.linearise(share * line, self.candidate)
                    self.flat &= (here.gradient == 0).all(0)
                    slopes[share] = here.slope * dot(here.gradient, line)
            yield torch.stack(list(slopes.values())).mean(0)


@contextmanager
def _soft_concepts(net: nn.Module) -> Iterator[None]:
    """A hard bottleneck's gradient is that of its soft concepts, so it is tested against those."""
    with ExitStack() as stack:
        for model in net.modules():
            if isinstance(model, BottleneckModel):
                stack.enter_context(setting(model, "settings", model.settings | {"hard": False}))
        yield
