"""The smallest change of a model's concepts that flips its class."""

from dataclasses import fields

import numpy as np
import torch
from torch import Tensor

from conceptlever.attacks.concepts.access import Access
from conceptlever.core.errors import unknown_name
from conceptlever.models.base import LeverModel
from conceptlever.models.state import State, row_blocks, take
from conceptlever.runtime.isolation import evaluating
from conceptlever.solvers.flip.checks import checked_problem, with_rules
from conceptlever.solvers.flip.nonlinear import iterated_flip, one_step_flip
from conceptlever.solvers.flip.problem import FlipProblem
from conceptlever.solvers.flip.result import Flip
from conceptlever.solvers.flip.smallest_flip import flip_of

# A class by its name or index, or an index for each row.
Target = str | int | Tensor


@torch.no_grad()
def concept_distance(
    model: LeverModel,
    state: State,
    target: Target | None = None,
    *,
    norm: float = 2,
    method: str = "exact",
    access: Access | None = None,
    exhaustive: bool = False,
) -> Flip | None:
    """`smallest_flip` within [0, 1] for a model. None if its head does not take concepts.

    A head that is not affine is linearised: once for the paper's methods, and for "exact" until
    the real head flips. That gives an upper bound, and a `lower_bound` of 0.
    """
    affine = model.affine_head(state)
    if affine is None and not model.head_takes_concepts:
        return None
    concepts, names, access = model.read(state), model.concept_set, access or Access()
    weight, bias = affine or (concepts.new_zeros(len(model.classes), names.width), None)
    aim = class_index(model, target) if isinstance(target, str) else target
    problem = checked_problem(weight, bias, concepts, aim, None, (0.0, 1.0), names.groups)
    locked, costs = access.locked_columns(names), access.column_costs(names)
    problem = with_rules(problem, norm, locked, costs, exhaustive)
    if affine is not None or not len(problem):
        return flip_of(problem, method)
    parts = row_blocks(state, weight.numel())
    return _joined([_linearised(model, take(state, at), problem.rows(at), method) for at in parts])


def class_index(model: LeverModel, name: str) -> int:
    if name not in model.classes:
        raise unknown_name("class", name, model.classes)
    return model.classes.index(name)


def _linearised(model: LeverModel, state: State, problem: FlipProblem, method: str) -> Flip:
    def head(rows: Tensor, concepts: Tensor) -> Tensor:
        return model.decide(model.edit(take(state, rows), concepts))

    with (
        torch.inference_mode(False),
        torch.no_grad(),
        torch.autocast(problem.concepts.device.type, enabled=False),
        evaluating(model),
    ):
        if method == "exact":
            return iterated_flip(head, problem)
        return one_step_flip(head, problem, method)


def _joined(flips: list[Flip]) -> Flip:
    names = (field.name for field in fields(Flip) if field.name != "status")
    tensors = {name: torch.cat([getattr(flip, name) for flip in flips]) for name in names}
    return Flip(**tensors, status=np.concatenate([flip.status for flip in flips]))
