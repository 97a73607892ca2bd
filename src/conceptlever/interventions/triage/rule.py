"""The triage rule on states: whether a case needs a person, and what to ask them."""

import math
from dataclasses import dataclass

import torch
from torch import Tensor
from torch.special import entr

from conceptlever.core.concepts import ConceptSet
from conceptlever.interventions.corrections import corrected_logits
from conceptlever.interventions.effects import with_answer
from conceptlever.interventions.triage.calibration import Calibration
from conceptlever.models.base import LeverModel
from conceptlever.models.state import State, row_blocks, take
from conceptlever.runtime.blocks import rows_per_block

SETTLED = -1
MAX_QUESTIONS = 20
# For each case, the answers of only this many concepts are tried on the model.
SHORTLIST = 12
# After its first question, a case is settled if none would remove this share of its entropy.
LEAST_FALL = 0.01


@dataclass(frozen=True)
class Rule:
    """Ask while the likeliest class is under `threshold`, and ask what tells most for its cost.

    In its methods, `edits` (N x K) are the answers so far, and `asked` (N x Q) marks the concepts
    that were asked, even if the expert did not know.

    Attributes:
        costs: Q. A concept that costs infinitely much is never asked.
        answered: Q. The share of cases in which the expert can answer each concept.
        max_questions: A case is settled after so many, however unsure it still is.
    """

    calibration: Calibration
    costs: Tensor
    answered: Tensor
    threshold: float
    max_questions: int = MAX_QUESTIONS

    def classes(self, logits: Tensor, edits: Tensor) -> Tensor:
        """The calibrated class probabilities, from the logits after `edits`."""
        return self.calibration.classes(logits, ~edits.isnan().all(1))

    def needs_person(self, classes: Tensor, asked: Tensor) -> Tensor:
        """Which cases are unsure and can still be asked (N), from `classes`. This needs no model.

        Of those that were asked already, `next_concepts` may find that no question is worth it.
        """
        can_ask = self._askable(asked).any(1) & (asked.sum(1) < self.max_questions)
        return can_ask & (classes.amax(1) < self.threshold)

    @torch.no_grad()
    def next_concepts(
        self, model: LeverModel, state: State, edits: Tensor, asked: Tensor
    ) -> Tensor:
        """The index of the concept to ask about (N), or SETTLED. `state` is the unedited one."""
        chosen = torch.full((len(asked),), SETTLED, device=asked.device)
        for at in row_blocks(state, len(model.concept_set.answers) + len(model.classes), copies=8):
            now = model.edit(take(state, at), edits[at])
            classes = self.classes(model.decide(now), edits[at])
            if (unsure := self.needs_person(classes, asked[at])).any():
                at, readings = at[unsure], model.read(take(now, unsure))
                block = take(state, at), edits[at], asked[at], readings, classes[unsure]
                chosen[at] = self._best_concepts(model, *block)
        return chosen

    def _askable(self, asked: Tensor) -> Tensor:
        return ~asked & self.costs.isfinite() & (self.answered > 0)

    def _best_concepts(
        self,
        model: LeverModel,
        state: State,
        edits: Tensor,
        asked: Tensor,
        readings: Tensor,
        classes: Tensor,
    ) -> Tensor:
        """The question with the largest expected fall in entropy for its cost, or SETTLED."""
        concepts, askable = model.concept_set, self._askable(asked)
        chances = self.calibration.answers(concepts, readings, classes)
        tried = askable & self._shortlisted(concepts, classes, askable)
        owner = concepts.layout(edits.device).answer_concept
        rows, answers = tried[:, owner].nonzero().unbind(1)
        size = rows_per_block(concepts.width)
        logits = [
            corrected_logits(model, state, with_answer(concepts, edits[row], answer), row)
            for row, answer in zip(rows.split(size), answers.split(size), strict=True)
        ]
        after = self.calibration.classes(torch.cat(logits), torch.ones_like(rows))
        questions, question_of = (rows * len(concepts) + owner[answers]).unique(return_inverse=True)
        falls = _fall_in_entropy(after, chances[rows, answers], question_of, len(questions))
        fall = falls.new_zeros(tried.numel()).index_copy(0, questions, falls).view_as(tried)
        best = self._for_cost(fall).masked_fill(~tried, -math.inf).argmax(1)
        in_vain = asked.any(1) & (fall.amax(1) < LEAST_FALL * entr(classes).sum(1))
        return best.masked_fill(in_vain, SETTLED)

    def _shortlisted(self, concepts: ConceptSet, classes: Tensor, askable: Tensor) -> Tensor:
        """The concepts whose answer tells most about the class, by the answer rates (N x Q).

        That is the mutual information H(Σ_y p(y) rates[y]) - Σ_y p(y) H(rates[y]), which takes two
        matrix products, where trying an answer on the model takes an edit.
        """
        if len(concepts) <= SHORTLIST:
            return askable
        rates = self.calibration.rates
        information = concepts.sum_answers(entr(classes @ rates) - classes @ entr(rates))
        best = self._for_cost(information).masked_fill(~askable, -math.inf).topk(SHORTLIST).indices
        return torch.zeros_like(askable).scatter(1, best, True)

    def _for_cost(self, gain: Tensor) -> Tensor:
        # The floor makes the cheapest question win where none is expected to gain anything.
        return gain.clamp(min=1e-7) * self.answered / self.costs


def _fall_in_entropy(after: Tensor, chances: Tensor, question_of: Tensor, count: int) -> Tensor:
    """For each of `count` questions, H(Σ_a p(a) p(y | a)) - Σ_a p(a) H(p(y | a)) over its answers.

    For a coherent model the first term is the entropy before the question. But many models grow
    surer from an answer that they expected anyway. This form does not count that as a gain.
    """
    mixture = after.new_zeros(count, after.shape[1])
    mixture = mixture.index_add(0, question_of, chances[:, None] * after)
    return entr(mixture).sum(1).index_add(0, question_of, -chances * entr(after).sum(1))
