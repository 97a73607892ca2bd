"""The exact L2 solver on the CPU: hands a problem's rows to the kernels, on several threads."""

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from conceptlever.solvers.compiled import aligned, on_threads
from conceptlever.solvers.flip.l2.dual import INFEASIBLE, OPTIMAL, ROUNDING, STALLED, allocate_dual
from conceptlever.solvers.flip.l2.region import Region
from conceptlever.solvers.flip.l2.stages import Batch
from conceptlever.solvers.flip.l2.targeted import flip_to_target
from conceptlever.solvers.flip.l2.untargeted import flip_to_nearest_rival
from conceptlever.solvers.flip.problem import FlipProblem
from conceptlever.solvers.flip.result import Proposal

SIMD_WIDTH = 32  # float32 rows are padded to a multiple of this, as a loop's remainder is slow


def solve_l2(problem: FlipProblem, anchor: Tensor, logits: Tensor, cushion: float) -> Proposal:
    """The shortest changes that reach the class `anchor`, or leave it if there is no target.

    `logits` are `problem.logits` before any change. `cushion` is the relative rounding error of a
    logit that the changes should withstand.
    """
    weight, bias, concepts = map(_double, (problem.weight, problem.bias, problem.concepts))
    if logits.dtype != torch.float64:
        logits = torch.addmm(bias, concepts, weight.T)
    (n, k), anchor = concepts.shape, anchor.cpu().contiguous()
    lengths = weight.norm(dim=1)
    directions = (weight / lengths.clamp(min=1e-300)[:, None]).float()
    batch = Batch(
        weight=weight.numpy(),
        lengths=lengths.numpy(),
        directions=F.pad(directions, (0, -k % SIMD_WIDTH)).numpy(),
        bias=bias.numpy(),
        concepts=concepts.numpy(),
        logits=_double(logits).numpy(),
        anchor=anchor.numpy(),
        lower=_double(problem.lower).numpy(),
        upper=_double(problem.upper).numpy(),
        margin=problem.margin or 0.0,
        strict=problem.margin is None,
        cushion=float(cushion),
        delta=np.zeros((n, k)),
        lower_bound=np.zeros(n),
        outcome=np.full(n, STALLED),
    )
    columns = np.array([column for group in problem.groups for column in group], dtype=np.int64)
    starts = np.cumsum([0, *map(len, problem.groups)])
    if problem.target is None:
        anchors, slot = anchor.unique(return_inverse=True)
        weight_gaps = weight_gap_bounds(anchors, weight, problem.groups)

    def run(rows: np.ndarray) -> None:
        region = Region(aligned(k), aligned(k), columns, starts)
        if problem.target is None:
            flip_to_nearest_rival(
                batch, rows, region, allocate_dual(1, k), weight_gaps.numpy(), slot.numpy()
            )
        else:
            flip_to_target(batch, rows, region, allocate_dual(len(weight), k))

    on_threads(run, n)
    answers = batch.delta, batch.lower_bound, batch.outcome == OPTIMAL, batch.outcome == INFEASIBLE
    return Proposal(*(torch.from_numpy(array).to(problem.concepts.device) for array in answers))


def _double(tensor: Tensor) -> Tensor:
    return tensor.cpu().double().contiguous()


def weight_gap_bounds(
    anchors: Tensor, weight: Tensor, groups: tuple[tuple[int, ...], ...]
) -> Tensor:
    """Positive upper bounds on |w_c − w_anchor|, for each anchor and each class c.

    Each group's mean is taken out first, as a change that sums to 0 in the group is not affected by
    it.
    """
    weight = weight - weight.mean(dim=0)
    # |a − b|² = |a|² + |b|² − 2a·b cancels for similar rows, so its rounding error is added.
    rounding = weight.square().sum(dim=1) * (weight.shape[1] * ROUNDING) + 1e-300
    for group in groups:
        weight[:, group] -= weight[:, group].mean(dim=1, keepdim=True)
    square = weight.square().sum(dim=1) + rounding
    return (
        torch.addmm(square, weight[anchors], weight.T, alpha=-2).add_(square[anchors, None]).sqrt_()
    )
