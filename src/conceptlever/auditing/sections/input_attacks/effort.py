"""How much of the input attack an audit can afford by default.

That follows from the models' FLOPs and not from a timer, so that an audit is repeatable.
"""

from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils.flop_counter import FlopCounterMode

from conceptlever.attacks.inputs.attack import LEAST_EFFORT

# The forward and backward passes for each row, unless the network is costly.
EFFORT = 60
FEWEST_ROWS, MOST_ROWS = 32, 1000
# What a pass of one row costs besides its matrix products and convolutions: at least this much, and
# this much for each number that an operation writes. The latter dominates in a MobileNet.
OVERHEAD_FLOPS, ACTIVATION_FLOPS = 2e6, 100
# What a CPU may spend on more rows than the fewest, which is about a second's work; and what it may
# spend in all on one network, which is under two minutes on two cores.
CPU_FLOPS, MOST_CPU_FLOPS = 6e10, 6.5e12
CUDA_SPEEDUP = 1000

# The passes that each of the fewest rows adds for the one-level attack, and for each extra.
ONE_LEVEL_PASSES = 7
EXTRA_PASSES = {"repair": 35, "certificate": 25, "smoothing": 85}


@dataclass(frozen=True)
class Plan:
    """What is done to each model of an audit. It is the same for all, so that they can be compared.

    Attributes:
        effort: The passes in each row's search for its smallest change; 0 for no such search.
        extras: Which of "repair", "certificate" and "smoothing" are measured.
    """

    rows: int
    effort: int
    extras: tuple[str, ...] = tuple(EXTRA_PASSES)

    @property
    def check_rows(self) -> int:
        """How many rows the checks attack again."""
        return 16 if self.extras else 2

    def passes(self, images: bool) -> float:
        """About how many passes it takes, with the checks and the gallery."""
        search = (2.5 if self.extras else 1.5) * self.effort
        extras = sum(EXTRA_PASSES[extra] for extra in self.extras)
        return self.rows * (ONE_LEVEL_PASSES * images + search + extras)


def default_plan(cost: float, cuda: bool, images: bool) -> Plan | None:
    """The most thorough plan that fits, at `cost` FLOPs a pass. None if not even the least does."""
    speed = CUDA_SPEEDUP if cuda else 1
    rows = min(max(int(speed * CPU_FLOPS / (cost * EFFORT)), FEWEST_ROWS), MOST_ROWS)
    plans = [Plan(rows, EFFORT), Plan(rows, EFFORT, ("repair", "certificate"))]
    plans += [Plan(rows, effort, ()) for effort in (EFFORT, 40, 20, LEAST_EFFORT)]
    plans += [Plan(rows, 0, ())] if images else []
    return next((p for p in plans if p.passes(images) * cost <= speed * MOST_CPU_FLOPS), None)


def pass_cost(model: nn.Module, x: Tensor) -> float:
    """The floating-point operations in one row's forward and backward pass."""
    with FlopCounterMode(display=False) as counter, _Writes() as writes, torch.no_grad():
        model(x)
    # With the weights fixed, the backward pass costs what the forward one does.
    overhead = max(OVERHEAD_FLOPS, ACTIVATION_FLOPS * writes.count / len(x))
    return 2 * counter.get_total_flops() / len(x) + overhead


def costly_rows(rows: int) -> int:
    """How many of the attacked `rows` also get the costly measurements, such as smoothing."""
    return max(16, rows // 8)


class _Writes(TorchDispatchMode):
    """Counts the numbers that torch's operations write."""

    count = 0

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        result = func(*args, **kwargs or {})
        first = result[0] if isinstance(result, tuple) and result else result
        if isinstance(first, Tensor) and not getattr(func, "is_view", False):
            self.count += first.numel()
        return result
