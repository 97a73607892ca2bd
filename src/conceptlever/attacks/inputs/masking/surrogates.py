"""Repeats a gradient attack with surrogate gradients, if the network hides its own."""

import math

from torch import Tensor

from conceptlever.attacks.inputs.goals import Goal
from conceptlever.attacks.inputs.masking.finite_differences import MOST_ENTRIES, FiniteDifferences
from conceptlever.attacks.inputs.masking.probe import hides_gradient
from conceptlever.attacks.inputs.masking.straight_through import straight_through
from conceptlever.attacks.inputs.search import Attack, Search
from conceptlever.attacks.inputs.threat import Threat
from conceptlever.runtime.kernels import setting


def despite_masking(run: Attack, goal: Goal, threat: Threat, attacked: Tensor) -> Attack:
    """`run` itself for an ordinary network, and otherwise a run with each gradient that may help.

    A surrogate changes no margin, so whatever it finds succeeds on the network itself.

    Args:
        attacked: Which of the threat's rows will be attacked.
    """
    rows = attacked.to(threat.x.device).nonzero()[:, 0]
    if not hides_gradient(goal, threat, rows):
        return run
    small = math.prod(threat.x.shape[1:]) <= MOST_ENTRIES
    needs_differences = small and hides_gradient(straight_through(goal), threat, rows)

    def with_each_gradient(search: Search, passes: int) -> None:
        differences = [FiniteDifferences(search)] if needs_differences else []
        for surrogate in (*differences, straight_through(goal), goal):
            with setting(search, "goal", surrogate):
                run(search, passes)

    return with_each_gradient
