"""Test-time interventions (Koh et al., 2020): a policy asks, and a simulated expert answers."""

from dataclasses import dataclass

import torch
from torch import Tensor

from conceptlever.core.concepts import ConceptSet
from conceptlever.core.errors import LeverError, argument, unknown_name
from conceptlever.interventions.corrections import concept_count_at_share
from conceptlever.interventions.experts import Expert, answers_of, mistaken
from conceptlever.interventions.policies import Policy, checked_scores, find_policy
from conceptlever.models.base import LeverModel
from conceptlever.models.state import State, row_blocks, take
from conceptlever.runtime.blocks import BLOCK_ROWS
from conceptlever.runtime.progress import track

SHARES = (0.0, 0.1, 0.2, 0.3, 0.4, 0.5, 0.6, 0.8, 1.0)


@dataclass(frozen=True)
class InterventionPlan:
    """Who is asked what, and when the model is scored.

    Attributes:
        policy, by, error_rate: As for `correction_curve`.
        expert: A function from the true concepts to the answers.
        shares: Rising shares of each row's labelled concepts, or families, to have asked about.
        max_policy_calls: The policy is called before each new share, but at most this many times.
            After that its last scores stay in use, which saves time.
    """

    policy: str | Policy = "random"
    by: str = "concept"
    error_rate: float = 0.0
    shares: tuple[float, ...] = SHARES
    max_policy_calls: int = len(SHARES)
    expert: Expert | None = None

    def __post_init__(self) -> None:
        find_policy(self.policy)
        if self.by not in ("concept", "family", "group"):
            raise unknown_name("unit to ask by", self.by, ("concept", "family", "group"))
        if not 0 <= self.error_rate <= 1:
            raise LeverError(
                f"{argument('error_rate')} must be from 0 to 1, not {self.error_rate}."
            )


@torch.no_grad()
def run_interventions(
    model: LeverModel, state: State, truth: Tensor, labels: Tensor, plan: InterventionPlan
) -> Tensor:
    """The logits (S x N x C) after each of the plan's S shares has been asked.

    The expert's errors and the random order are drawn before the model runs. So under one seed,
    every model and every policy gets the same ones.
    """
    concepts = model.concept_set
    answers = truth if plan.expert is None else answers_of(plan.expert, concepts, truth)
    answers = torch.cat([mistaken(concepts, a, plan.error_rate) for a in answers.split(BLOCK_ROWS)])
    family_of = _family_indices(concepts, plan.by).to(truth.device)
    noise = torch.rand(len(truth), int(family_of.max()) + 1).to(truth)
    curves = []
    blocks = row_blocks(state, concepts.width + len(plan.shares) * len(model.classes))
    for rows in track(blocks, "Correcting concepts"):
        block = take(state, rows), concepts.known(truth[rows]), answers[rows], labels[rows]
        curves.append(_run_block(model, *block, noise[rows], family_of, plan))
    return torch.cat(curves, dim=1)


def _family_indices(concepts: ConceptSet, by: str) -> Tensor:
    """The index of each concept's family (Q). With by="concept", each is its own."""
    names = [concept.name if by == "concept" else concept.family for concept in concepts]
    index = {name: i for i, name in enumerate(dict.fromkeys(names))}
    return torch.tensor([index[name] for name in names])


def _run_block(
    model: LeverModel,
    state: State,
    labelled: Tensor,
    answers: Tensor,
    labels: Tensor,
    noise: Tensor,
    family_of: Tensor,
    plan: InterventionPlan,
) -> Tensor:
    """`run_interventions` for one block. `labelled` is N x Q, and `noise` is N x F."""

    def family_sums(values: Tensor) -> Tensor:
        return torch.zeros_like(noise, dtype=torch.double).index_add(1, family_of, values.double())

    sizes = family_sums(labelled).to(noise)
    policy, taken = find_policy(plan.policy)
    optional = {
        "noise": noise[:, family_of],
        "group_size": sizes.clamp(min=1)[:, family_of],
        "expert_answers": answers,
        "true_labels": labels,
    }

    def family_scores(now: State, asked: Tensor) -> Tensor:
        returned = policy(model, now, asked[:, family_of], **{key: optional[key] for key in taken})
        scores = checked_scores(returned, labelled & ~asked[:, family_of])
        return family_sums(scores).to(scores).nan_to_num()

    asked, scores = torch.zeros_like(sizes, dtype=torch.bool), torch.zeros_like(sizes)
    now, logits, calls_left, curve = state, model.decide(state), plan.max_policy_calls, []
    for share in plan.shares:
        count = concept_count_at_share(sizes > 0, share)
        if (count > asked.sum(1, keepdim=True)).any():
            if calls_left > 0 and share < 1:
                scores, calls_left = family_scores(now, asked), calls_left - 1
            # What was asked stays asked, and a family without labels is never asked.
            priority = scores.masked_fill(asked, torch.inf).masked_fill(sizes == 0, -torch.inf)
            asked = priority.argsort(dim=1, descending=True, stable=True).argsort(1) < count
            now = model.edit(state, model.concept_set.reveal(answers, asked[:, family_of]))
            logits = model.decide(now)
        curve.append(logits)
    return torch.stack(curve)
