"""Which concept to ask an expert about next, and what comes of asking in that order."""

from dataclasses import dataclass

import torch
from torch import Tensor

from conceptlever.core.concepts import ConceptSet
from conceptlever.core.errors import LeverError, unknown_name
from conceptlever.interventions.corrections import count_for, logits_after_each
from conceptlever.interventions.experts import mistaken
from conceptlever.models.base import LeverModel
from conceptlever.models.state import State, row_blocks, take
from conceptlever.runtime.blocks import BLOCK_ROWS
from conceptlever.runtime.progress import track

SHARES = (0.0, 0.1, 0.2, 0.3, 0.4, 0.5, 0.6, 0.8, 1.0)
POLICIES = ("random", "uncertainty", "expected-change", "oracle")


@dataclass(frozen=True)
class InterventionPlan:
    """How an expert is questioned.

    Attributes:
        policy: "random"; "uncertainty", the least sure reading first; "expected-change", the
            answer expected to move the class probabilities most; or "oracle", which knows the
            answers and the class, and is there as an upper reference.
        by: "concept", or "group" to ask all concepts that share a name before `::` at once.
        error_rate: How often the expert gives another value than the true one.
        shares: Of each row's labelled concepts or groups, rounded down.
        rankings: How often the questions left are ranked afresh, in the light of the answers.
    """

    policy: str = "random"
    by: str = "concept"
    error_rate: float = 0.0
    shares: tuple[float, ...] = SHARES
    rankings: int = len(SHARES)

    def __post_init__(self) -> None:
        if self.policy not in POLICIES:
            raise unknown_name("policy", self.policy, POLICIES)
        if self.by not in ("concept", "group"):
            raise unknown_name("unit to ask by", self.by, ("concept", "group"))
        if not 0 <= self.error_rate <= 1:
            raise LeverError(f"The error rate must be from 0 to 1, not {self.error_rate}.")


@torch.no_grad()
def run_interventions(
    model: LeverModel, state: State, truth: Tensor, labels: Tensor, plan: InterventionPlan
) -> Tensor:
    """The logits (S x N x C) after each of the plan's S shares has been asked.

    All is drawn first, so every model meets one expert.
    """
    concepts = model.concept_set
    answers = torch.cat([mistaken(concepts, t, plan.error_rate) for t in truth.split(BLOCK_ROWS)])
    members = _members(concepts, plan.by).to(truth)
    draws = torch.rand(len(truth), members.shape[1]).to(truth)
    parts = row_blocks(state, concepts.width + len(plan.shares) * len(model.classes))
    curves = [
        _ask(model, take(state, at), answers[at], labels[at], draws[at], members, plan)
        for at in track(parts, "Correcting concepts")
    ]
    return torch.cat(curves, dim=1)


def _members(concepts: ConceptSet, by: str) -> Tensor:
    """Q x U: which concepts each question covers."""
    names = [concept.family if by == "group" else concept.name for concept in concepts]
    place = {name: i for i, name in enumerate(dict.fromkeys(names))}
    return torch.eye(len(place))[[place[name] for name in names]]


def _ask(
    model: LeverModel,
    state: State,
    answers: Tensor,
    labels: Tensor,
    scores: Tensor,
    members: Tensor,
    plan: InterventionPlan,
) -> Tensor:
    known = model.concept_set.known(answers)
    sizes = known.to(members) @ members
    asked, now, logits = torch.zeros_like(sizes, dtype=torch.bool), state, model.decide(state)
    rankings, curve = 0 if plan.policy == "random" else plan.rankings, []
    for share in plan.shares:
        count = count_for(sizes > 0, share)
        if (count > asked.sum(1, keepdim=True)).any():
            if rankings > 0 and share < 1:
                scores = (_worth(model, now, answers, labels, plan.policy) * known) @ members
                scores = scores / sizes if plan.policy == "uncertainty" else scores
                rankings -= 1
            queue = scores.masked_fill(asked, torch.inf).masked_fill(sizes == 0, -torch.inf)
            asked = queue.argsort(dim=1, descending=True, stable=True).argsort(1) < count
            edits = model.concept_set.reveal(answers, asked.to(members) @ members.T > 0)
            now = model.edit(state, edits)
            logits = model.decide(now)
        curve.append(logits)
    return torch.stack(curve)


def _worth(model: LeverModel, state: State, answers: Tensor, labels: Tensor, policy: str) -> Tensor:
    if policy == "uncertainty":
        return -model.concept_set.best_answers(model.concept_set.to_answers(model.read(state)))[0]
    if policy == "expected-change":
        return expected_change(model, state)
    before = model.decide(state).double().log_softmax(1).gather(1, labels[:, None])
    return (true_class_after_each(model, state, answers, labels) - before).to(answers)


@torch.no_grad()
def expected_change(model: LeverModel, state: State) -> Tensor:
    """How far asking each concept should move the class probabilities (N x Q). Needs no truth.

    It is the total variation distance, averaged over the answers as the model expects them.
    """
    concepts, changes = model.concept_set, []
    for at in row_blocks(state, concepts.width + len(model.classes), copies=len(concepts.answers)):
        part = take(state, at)
        readings, now = model.read(part), model.decide(part).softmax(1)
        alone = concepts.answer_edits(readings).expand(len(at), -1, -1)
        moves = (logits_after_each(model, part, alone).softmax(2) - now[:, None]).abs().sum(2) / 2
        changes.append(concepts.sum_answers(moves * concepts.to_answers(readings)))
    return torch.cat(changes)


@torch.no_grad()
def true_class_after_each(
    model: LeverModel, state: State, answers: Tensor, labels: Tensor
) -> Tensor:
    """The log-probability of the true class if one concept alone is set (N x Q, float64)."""
    concepts, logs = model.concept_set, []
    owner = concepts.layout(answers.device).column_concept
    own = torch.arange(len(concepts), device=answers.device)[:, None] == owner
    for at in row_blocks(state, concepts.width + len(model.classes), copies=len(concepts)):
        alone = torch.where(own, answers[at, None], torch.nan)
        after = logits_after_each(model, take(state, at), alone).double().log_softmax(2)
        logs.append(after.take_along_dim(labels[at, None, None], 2)[..., 0])
    return torch.cat(logs)
