"""What the stages of the search share: the rows, their goals, and the best answers so far."""

import torch
from torch import Tensor

from conceptlever.interventions.corrections import corrected_logits
from conceptlever.interventions.effects import effects_add_up, logits_after_answers
from conceptlever.models.base import LeverModel
from conceptlever.models.state import State


class AnswerProblem:
    """A block of N rows, each of which is to be given a wanted class by few answers.

    The stages close in on each row's true count from both sides: `offer` lowers `count`, and
    proofs raise `at_least`. Nothing that is done for a row may depend on the other rows.

    Attributes:
        target: N. The class to reach; None for any but the predicted one.
        wanted: N x C. The classes that count as a success.
        free: A. The answers whose concept is not locked.
        effects: N x A x C. How each answer alone changes the logits; 0 if it is not free.
        additive: Whether the model states that the effects add up.
        count, edits, reached: The smallest set of answers that was seen to succeed: its size (N;
            inf if there is none), its edits (N x K), and the class that it gave (N; or -1).
        at_least: N. It is proven that fewer answers fail; inf if all sets do.
        edits_tried: The work done so far, on all rows together.
    """

    def __init__(
        self, model: LeverModel, state: State, target: Tensor | None, locked: Tensor
    ) -> None:
        self.model, self.state, self.target, self.locked = model, state, target, locked
        self.concepts, self.logits = model.concept_set, model.decide(state)
        self.owner = self.concepts.layout(locked.device).answer_concept
        self.free, self.free_concepts = ~locked[self.owner], int((~locked).sum())

        predicted = self.logits.argmax(1)
        classes = torch.arange(self.logits.shape[1], device=locked.device)
        self.wanted = (
            classes != predicted[:, None] if target is None else classes == target[:, None]
        )
        already = self.wanted.gather(1, predicted[:, None])[:, 0]
        # Counts are whole numbers, which half precision could not hold.
        dtype = torch.promote_types(self.logits.dtype, torch.float32)
        self.count = torch.where(already, 0, torch.inf).to(dtype)
        self.edits = self.logits.new_full((len(predicted), self.concepts.width), torch.nan)
        self.reached, self.at_least = predicted.where(already, -1), (~already).to(dtype)

        after = logits_after_answers(model, state).to(dtype)
        self.effects = (after - self.logits[:, None]) * self.free[:, None]
        self.additive, self.edits_tried = effects_add_up(model, state), after.shape[:2].numel()

    def open_rows(self) -> Tensor:
        """The rows for which a smaller set may still exist."""
        return (self.at_least < self.count).nonzero()[:, 0]

    def prove(self, rows: Tensor, at_least: Tensor | float) -> None:
        """Record that these rows need at least so many answers."""
        bound = self.at_least[rows].clamp(min=at_least)
        self.at_least[rows] = bound.where(bound <= self.free_concepts, torch.inf)

    def lead(self, rows: Tensor, logits: Tensor) -> Tensor:
        """For R x M x C logits, the log-odds of the best wanted class against the unwanted ones."""
        wanted = self.wanted[rows, None]
        best = logits.where(wanted, -torch.inf).amax(2)
        return best - logits.where(~wanted, -torch.inf).logsumexp(2)

    def offer(
        self, rows: Tensor, edits: Tensor, valid: Tensor | None = None
    ) -> tuple[Tensor, Tensor]:
        """Try M sets of answers on each of R rows, and keep a row's smallest that succeeds.

        Among equally small sets, the one with the largest `lead` is kept.

        Args:
            edits: R x M x K.
            valid: R x M. The sets to try; by default all. The others fail.

        Returns:
            Whether each set succeeds (R x M), and its logits (R x M x C).
        """
        valid = edits.new_ones(edits.shape[:2], dtype=torch.bool) if valid is None else valid
        logits = self.effects.new_zeros(*valid.shape, self.logits.shape[1])
        if not valid.any():
            return valid, logits
        row_of = rows[:, None].expand_as(valid)[valid]
        logits[valid] = corrected_logits(self.model, self.state, edits[valid], row_of).to(logits)
        self.edits_tried += len(row_of)

        classes = logits.argmax(2)
        works = self.wanted[rows].gather(1, classes) & valid
        sizes = self.concepts.known(edits.flatten(0, 1)).sum(1).view_as(valid)
        sizes = sizes.to(self.count).where(works, torch.inf)
        fewest = sizes.amin(1)
        leads = self.lead(rows, logits).nan_to_num().where(sizes == fewest[:, None], -torch.inf)
        better = (fewest < self.count[rows]).nonzero()[:, 0]
        at, best = rows[better], leads.argmax(1)[better]
        self.count[at], self.edits[at] = fewest[better], edits[better, best]
        self.reached[at] = classes[better, best]
        return works, logits
