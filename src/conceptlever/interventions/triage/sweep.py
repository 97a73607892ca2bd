"""Runs the triage rule with an expert, and gives its outcome at every threshold.

Which question comes next does not depend on the threshold. So one run, at the highest threshold,
contains the run at every lower one: each case just stops earlier.
"""

from collections.abc import Iterator
from dataclasses import dataclass

import torch
from torch import Tensor

from conceptlever.interventions.corrections import corrected_logits
from conceptlever.interventions.triage.rule import SETTLED, Rule
from conceptlever.models.base import LeverModel
from conceptlever.models.state import State, row_blocks, take
from conceptlever.runtime.progress import track

# In thousandths: steps of 0.005 up to 0.95, and of 0.001 above. At 0, nothing is asked.
THRESHOLDS = tuple(step / 1000 for step in (*range(0, 950, 5), *range(950, 1000)))


@dataclass(frozen=True)
class Cases:
    """Rows on which the rule can be run: their unedited state, and their true classes.

    Attributes:
        answers: N x K. What the expert would say; NaN is "I do not know".
    """

    state: State
    labels: Tensor
    answers: Tensor

    def take(self, at: Tensor) -> "Cases":
        return Cases(take(self.state, at), self.labels[at], self.answers[at])


@dataclass(frozen=True)
class Sweep:
    """Each case's outcome at the first T of the `THRESHOLDS` (all T x N, on the CPU).

    Attributes:
        right: Whether its class is right when it is settled.
        confidence: The calibrated probability of that class.
        questions: How many questions it was asked; `unanswered` of them in vain.
        cost: What they cost together.
    """

    right: Tensor
    confidence: Tensor
    questions: Tensor
    unanswered: Tensor
    cost: Tensor


def rounds(rule: Rule, model: LeverModel, cases: Cases) -> Iterator[tuple[Tensor, Tensor, Tensor]]:
    """The logits, edits and asked concepts of all cases: at first, and after each round.

    In a round, every case that is not settled gets one question.
    """
    concepts, state = model.concept_set, cases.state
    logits = torch.cat([model.decide(take(state, at)) for at in row_blocks(state)])
    edits = torch.full_like(cases.answers, torch.nan)
    asked = concepts.known(edits)
    at = torch.arange(len(edits), device=edits.device)
    yield logits, edits, asked
    for _ in track(range(min(rule.max_questions, len(concepts))), "Asking the expert"):
        at = at[rule.needs_person(rule.classes(logits[at], edits[at]), asked[at])]
        if not len(at):
            return
        chosen = rule.next_concepts(model, take(state, at), edits[at], asked[at])
        at, chosen = at[chosen != SETTLED], chosen[chosen != SETTLED]
        asked = asked.index_put((at, chosen), asked.new_ones(()))
        edits = concepts.reveal(cases.answers, asked)
        if len(at):
            logits = logits.index_copy(0, at, corrected_logits(model, state, edits[at], at))
        yield logits, edits, asked


@torch.no_grad()
def sweep(rule: Rule, model: LeverModel, cases: Cases) -> Sweep:
    """The outcome at each of the `THRESHOLDS` up to the rule's own."""
    steps = []
    for logits, edits, asked in rounds(rule, model, cases):
        steps.append(
            (
                logits.argmax(1) == cases.labels,
                rule.classes(logits, edits).amax(1),
                asked.sum(1),
                (asked & ~model.concept_set.known(edits)).sum(1),
                rule.costs.where(asked, 0).sum(1),
            )
        )
    right, confidence, *counts = (torch.stack(part).cpu() for part in zip(*steps, strict=True))
    # A case stops at the first step whose confidence reaches the threshold, or else at the last.
    highest_so_far = confidence.cummax(0).values.T.contiguous()
    thresholds = confidence.new_tensor([t for t in THRESHOLDS if t <= rule.threshold])
    thresholds = thresholds.repeat(len(cases.labels), 1)
    stop = torch.searchsorted(highest_so_far, thresholds).clamp(max=len(steps) - 1).T
    return Sweep(*(part.gather(0, stop) for part in (right, confidence, *counts)))
