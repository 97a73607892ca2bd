"""How much of an input attack an audit runs. It follows the model's cost, never the clock."""

import torch
from torch.utils.flop_counter import FlopCounterMode

from conceptlever.data.dataset import ConceptData
from conceptlever.metrics.evaluation import Evaluation

# Forward and backward passes for each row: the same for all models, so that they can be compared.
EFFORT = 60
FEWEST_ROWS, MOST_ROWS = 32, 1000
# Operations that a pass of one row costs besides its products, and that a default attack may
# spend on a CPU: about a second's worth, or up to ten if the fewest rows need that.
OVERHEAD = 2e6
BUDGET = 6e10
STRETCH = 5
CUDA_SPEED = 1000


def has_continuous_inputs(evaluation: Evaluation) -> bool:
    """Whether the inputs are floating-point numbers, which a gradient attack can change."""
    inputs = evaluation.data.inputs
    return not inputs.are_text and inputs.take(evaluation.rows[:1]).is_floating_point()


def pass_cost(trial: Evaluation) -> float:
    """The floating-point operations in one row's forward and backward pass."""
    with FlopCounterMode(display=False) as counter, torch.no_grad():
        trial.model(trial.data.inputs.take(trial.rows[:2]))
    # With the weights fixed, the backward pass costs what the forward one does.
    return 2 * counter.get_total_flops() / len(trial.rows[:2]) + OVERHEAD


def affordable_rows(cost: float, cuda: bool) -> int:
    """The rows to attack by default; 0 if too few fit for a true figure."""
    rows = BUDGET * (CUDA_SPEED if cuda else 1) / (cost * EFFORT)
    return 0 if rows * STRETCH < FEWEST_ROWS else min(max(int(rows), FEWEST_ROWS), MOST_ROWS)


def side_rows(rows: int) -> int:
    """The rows for the costlier measurements that go with an attack on so many."""
    return max(16, rows // 8)


def usual_epsilon(data: ConceptData, norm: float) -> float:
    """The customary budget for images; else a tenth of the rows' distance from their mean."""
    if data.inputs.are_images:
        return 0.5 if norm == 2 else 4 / 255
    x = data.inputs.take(data.rows("test")[:MOST_ROWS]).flatten(1)
    spread = float(torch.linalg.vector_norm(x - x.mean(0), norm, dim=1).median())
    return float(f"{spread / 10:.2g}") or 0.5
