"""How many rows the input attack takes by default, and with what budget.

The number follows from the model's FLOPs and not from a timer, so that an audit is repeatable.
"""

import torch
from torch.utils.flop_counter import FlopCounterMode

from conceptlever.data.concept_data import ConceptData
from conceptlever.metrics.evaluation import Evaluation

# The forward and backward passes for each row. It is the same for all models, so that their
# distances can be compared.
EFFORT = 60
FEWEST_ROWS, MOST_ROWS = 32, 1000
# What a pass of one row costs besides its matrix products and convolutions.
OVERHEAD_FLOPS = 2e6
# What a default attack may spend on a CPU: about a second's work. It may spend `OVERRUN` times as
# much to reach `FEWEST_ROWS`.
CPU_FLOPS, OVERRUN = 6e10, 5
CUDA_SPEEDUP = 1000


def has_continuous_inputs(evaluation: Evaluation) -> bool:
    """Whether the inputs are floating-point numbers, which a gradient attack can change."""
    return evaluation.data.inputs.are_continuous


def pass_cost(evaluation: Evaluation) -> float:
    """The floating-point operations in one row's forward and backward pass."""
    with FlopCounterMode(display=False) as counter, torch.no_grad():
        evaluation.model(evaluation.data.inputs.take(evaluation.rows[:2]))
    # With the weights fixed, the backward pass costs what the forward one does.
    return 2 * counter.get_total_flops() / len(evaluation.rows[:2]) + OVERHEAD_FLOPS


def affordable_rows(cost: float, cuda: bool) -> int:
    """The rows to attack by default; 0 if too few are affordable to give a reliable figure."""
    rows = CPU_FLOPS * (CUDA_SPEEDUP if cuda else 1) / (cost * EFFORT)
    return 0 if rows * OVERRUN < FEWEST_ROWS else min(max(int(rows), FEWEST_ROWS), MOST_ROWS)


def costly_rows(rows: int) -> int:
    """How many of the attacked `rows` also get the costly measurements, such as smoothing."""
    return max(16, rows // 8)


def default_epsilon(data: ConceptData, norm: float) -> float:
    """The customary budget for images; else a tenth of the rows' median distance to their mean."""
    if data.inputs.are_images:
        return 0.5 if norm == 2 else 4 / 255
    x = data.inputs.take(data.rows("test")[:MOST_ROWS]).flatten(1)
    spread = float(torch.linalg.vector_norm(x - x.mean(0), norm, dim=1).median())
    return float(f"{spread / 10:.2g}") or 0.5
