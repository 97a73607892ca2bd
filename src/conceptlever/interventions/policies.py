"""Intervention policies, which choose the concept to ask an expert about next.

A policy is a function `policy(model, state, asked)`. It is called without gradients on a block of
N rows, and returns a score for each of the Q concepts (N x Q). The highest score is asked first.

    model   the `LeverModel`
    state   the rows' state, with the answers so far already edited in
    asked   N x Q, true for the concepts that have been asked

It is given nothing else, unless it has a keyword-only parameter, without a default, that has one of
these names:

    noise            N x Q, uniform on [0, 1). The same in every call and for every model, and
                     shared by the concepts that are asked together
    group_size       N x Q, how many labelled concepts are asked together with each. Their scores
                     are added up, so dividing by this gives their mean
    expert_answers   N x K, what the expert would answer: for oracles only
    true_labels      N, the true classes: for oracles only
"""

import inspect
from collections.abc import Callable

import torch
from torch import Tensor

from conceptlever.core.arguments import as_tensor
from conceptlever.core.errors import LeverError, listed, unknown_name
from conceptlever.interventions.corrections import logits_after_each
from conceptlever.interventions.effects import (
    additive_effects,
    logits_after_answers,
    map_answer_blocks,
)
from conceptlever.models.base import LeverModel
from conceptlever.models.state import State, row_blocks, take

Policy = Callable[..., Tensor]
OPTIONAL_ARGUMENTS = ("noise", "group_size", "expert_answers", "true_labels")


def random_policy(
    model: LeverModel, state: State, asked: Tensor, *, noise: Tensor, group_size: Tensor
) -> Tensor:
    """A random order for each row."""
    return noise / group_size


def uncertainty_policy(
    model: LeverModel, state: State, asked: Tensor, *, group_size: Tensor
) -> Tensor:
    """First the concept whose likeliest value has the lowest probability."""
    return -model.concept_set.confidence(model.read(state)) / group_size


def expected_change_policy(model: LeverModel, state: State, asked: Tensor) -> Tensor:
    """First the concept whose answer is expected to move the class probabilities most."""
    return expected_change(model, state)


def oracle_policy(
    model: LeverModel, state: State, asked: Tensor, *, expert_answers: Tensor, true_labels: Tensor
) -> Tensor:
    """First the concept whose answer raises the true class's log-probability most."""
    before = model.decide(state).double().log_softmax(1).gather(1, true_labels[:, None])
    after = true_class_after_each(model, state, expert_answers, true_labels)
    return (after - before).to(expert_answers)


POLICIES: dict[str, Policy] = {
    "random": random_policy,
    "uncertainty": uncertainty_policy,
    "expected-change": expected_change_policy,
    "oracle": oracle_policy,
}


def find_policy(policy: str | Policy) -> tuple[Policy, list[str]]:
    """The policy's function, and which of the `OPTIONAL_ARGUMENTS` it takes."""
    if not callable(policy):
        if not isinstance(policy, str) or policy not in POLICIES:
            raise unknown_name("policy", policy, POLICIES)
        policy = POLICIES[policy]
    signature = inspect.signature(policy.forward if isinstance(policy, torch.nn.Module) else policy)
    required = {
        name
        for name, parameter in signature.parameters.items()
        if parameter.kind is parameter.KEYWORD_ONLY and parameter.default is parameter.empty
    }
    taken = [name for name in OPTIONAL_ARGUMENTS if name in required]
    try:
        signature.bind("model", "state", "asked", **dict.fromkeys(taken))
    except TypeError as error:
        raise LeverError(
            f"A policy is called as policy(model, state, asked), which this one refuses: {error}. "
            f"After a `*`, it may also take {listed(OPTIONAL_ARGUMENTS)}."
        ) from error
    return policy, taken


def checked_scores(returned: object, askable: Tensor) -> Tensor:
    """A policy's result as finite floats, with 0 where a concept is not `askable` (N x Q)."""
    scores = as_tensor(returned, "policy's scores").detach().to(askable.device)
    if scores.shape != askable.shape:
        raise LeverError(
            f"The policy must return scores in the shape of `asked`, {tuple(askable.shape)}, but "
            f"returned {tuple(scores.shape)}. That is one score for each row and concept. A "
            "categorical concept gets one score, though `model.read` has a column for each value."
        )
    scores = scores.to(torch.promote_types(scores.dtype, torch.float32)).where(askable, 0)
    if scores.isnan().any():
        raise LeverError("The policy gave the score NaN to a concept that can still be asked.")
    return scores.nan_to_num()


@torch.no_grad()
def expected_change(model: LeverModel, state: State) -> Tensor:
    """How far asking each concept is expected to move the class probabilities (N x Q).

    For a concept c, this is Σ_v p(c = v) · TV(p(y | c set to v), p(y)), where p(c = v) is the
    model's own reading and TV is the total variation distance. It needs no labels.
    """
    concepts = model.concept_set

    def changes(at: Tensor) -> Tensor:
        block = take(state, at)
        readings, now = model.read(block), model.decide(block).softmax(1)
        moves = (logits_after_answers(model, block).softmax(2) - now[:, None]).abs().sum(2) / 2
        return concepts.sum_answers(moves * concepts.to_value_probabilities(readings))

    return map_answer_blocks(changes, model, state)


@torch.no_grad()
def true_class_after_each(
    model: LeverModel, state: State, answers: Tensor, labels: Tensor
) -> Tensor:
    """The true class's log-probability if one concept alone is answered (N x Q, float64)."""

    def logs(at: Tensor) -> Tensor:
        after = _logits_after_each_concept(model, take(state, at), answers[at])
        return after.double().log_softmax(2).take_along_dim(labels[at, None, None], 2)[..., 0]

    return map_answer_blocks(logs, model, state)


def _logits_after_each_concept(model: LeverModel, state: State, answers: Tensor) -> Tensor:
    """The logits (N x Q x C) if only one concept of `answers` (N x K) is set."""
    concepts, layout = model.concept_set, model.concept_set.layout(answers.device)
    if (effects := additive_effects(model, state)) is not None:
        given = concepts.to_value_probabilities(answers).nan_to_num().to(effects)
        logits = model.decide(state)[:, None].expand(-1, len(concepts), -1)
        return logits.index_add(1, layout.answer_concept, given[..., None] * effects)
    own = torch.arange(len(concepts), device=answers.device)[:, None] == layout.column_concept
    after = [
        logits_after_each(model, take(state, at), torch.where(own, answers[at, None], torch.nan))
        for at in row_blocks(state, concepts.width, copies=len(concepts))
    ]
    return torch.cat(after)
