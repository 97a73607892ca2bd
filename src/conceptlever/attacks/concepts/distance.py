"""The concept distance: the smallest change of a model's concepts that flips its class."""

import logging
from dataclasses import fields
from functools import partial

import numpy as np
import torch
from torch import Tensor

from conceptlever.attacks.concepts.access import Access
from conceptlever.attacks.concepts.arguments import InputsOrState, Target, class_index, run_on_state
from conceptlever.models.base import LeverModel
from conceptlever.models.state import State, row_blocks, take
from conceptlever.runtime.devices import Device
from conceptlever.runtime.isolation import evaluating, without_cudnn_for_rnns
from conceptlever.solvers.flip.checks import checked_problem, with_rules
from conceptlever.solvers.flip.nonlinear import iterated_flip, one_step_flip
from conceptlever.solvers.flip.problem import FlipProblem
from conceptlever.solvers.flip.result import Flip
from conceptlever.solvers.flip.smallest_flip import flip_of


def concept_distance(
    model: LeverModel,
    state: InputsOrState,
    target: Target | None = None,
    *,
    norm: float = 2,
    method: str = "exact",
    access: Access | None = None,
    exhaustive: bool = False,
    device: Device = None,
) -> Flip | None:
    """Find, for each row, the smallest change of the concept probabilities that flips the class.

    This is `smallest_flip` for a model: probabilities stay in [0, 1], and those of a categorical
    concept keep summing to 1. A head that is not affine is linearised, once for SPECTRA's closed
    forms, and for "exact" repeatedly until the real head flips. The distance is then an upper
    bound, and `lower_bound` is 0.

    Args:
        state: Despite its name, a batch of raw inputs will do, as `model.predict` takes it. Or
            their state, from `model.encode`.
        target: The class to reach: a name, an index, or an index for each row. By default, any
            class but the predicted one.
        norm, method, exhaustive: As for `smallest_flip`.
        access: Which concepts may change, and at what cost.
        device: Where to compute; by default where the model is. The result is on the model's
            device either way.

    Returns:
        The changes and their norms. None, with a logged warning, for a model whose head does not
        take the concepts, such as one from `attach`. `fewest_wrong_answers` works on any model.
    """
    attack = partial(
        concept_flip, target=target, norm=norm, method=method, access=access, exhaustive=exhaustive
    )
    flip = run_on_state(attack, model, state, device)
    if flip is None:
        logging.getLogger(__name__).warning(
            "This %s model has no concept distance, so concept_distance returns None: its class "
            "is not computed from its concept probabilities, as a bottleneck's is. Use "
            "fewest_wrong_answers to attack it through its concepts, or smallest_input_change to "
            "attack its inputs.%s",
            model.kind,
            " The bottleneck that it was tuned from, model.untuned, does have a concept distance."
            if model.untuned.head_takes_concepts
            else "",
        )
    return flip


@torch.no_grad()
def concept_flip(
    model: LeverModel,
    state: State,
    target: Target | None = None,
    *,
    norm: float = 2,
    method: str = "exact",
    access: Access | None = None,
    exhaustive: bool = False,
) -> Flip | None:
    """`concept_distance` for callers that hold a state and expect None: it logs nothing."""
    affine = model.affine_head(state)
    if affine is None and not model.head_takes_concepts:
        return None
    readings, concepts, access = model.read(state), model.concept_set, access or Access()
    weight, bias = affine or (readings.new_zeros(len(model.classes), concepts.width), None)
    target = class_index(model, target) if isinstance(target, str) else target
    problem = checked_problem(weight, bias, readings, target, None, (0.0, 1.0), concepts.groups)
    locked, costs = access.locked_columns(concepts), access.column_costs(concepts)
    problem = with_rules(problem, norm, locked, costs, exhaustive)
    if affine is not None or not len(problem):
        return flip_of(problem, method)
    blocks = row_blocks(state, weight.numel())
    return _joined(
        [_nonlinear_flip(model, take(state, b), problem.rows(b), method) for b in blocks]
    )


def _nonlinear_flip(model: LeverModel, state: State, problem: FlipProblem, method: str) -> Flip:
    def head(rows: Tensor, concepts: Tensor) -> Tensor:
        return model.decide(model.with_readings(take(state, rows), concepts))

    with (
        torch.inference_mode(False),
        torch.no_grad(),
        torch.autocast(problem.concepts.device.type, enabled=False),
        evaluating(model),
        without_cudnn_for_rnns(model),
    ):
        if method == "exact":
            return iterated_flip(head, problem)
        return one_step_flip(head, problem, method)


def _joined(flips: list[Flip]) -> Flip:
    names = (field.name for field in fields(Flip) if field.name != "status")
    tensors = {name: torch.cat([getattr(flip, name) for flip in flips]) for name in names}
    return Flip(**tensors, status=np.concatenate([flip.status for flip in flips]))
