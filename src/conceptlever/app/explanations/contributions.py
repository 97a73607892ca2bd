"""Each concept's part in one case's log-odds: that of the model's reading, and that of an answer.

A reading's part is as in `conceptlever.contributions`. An answer's part is the fall of the log-odds
when it alone is taken back. Under a linear head the two sum to weight * (answer - mean label).
"""

from dataclasses import dataclass

import torch
from torch import Tensor

from conceptlever.app.schemas.base import Answers
from conceptlever.app.schemas.explanations import Contribution, Why
from conceptlever.core.edits import as_edit_tensor
from conceptlever.core.errors import LeverError
from conceptlever.data.concept_data import ConceptData
from conceptlever.interventions.corrections import logits_after_each
from conceptlever.metrics.reliance.contributions import value_frequencies
from conceptlever.metrics.reliance.trials import try_answers
from conceptlever.models.base import LeverModel
from conceptlever.models.state import State

# The relative and the absolute tolerance within which the parts count as adding up to the lead.
SHARE_MISSED, ROUNDING = 0.001, 1e-3


@dataclass(frozen=True)
class ReadingParts:
    """What one case's readings add to each logit. No answer changes that, so it can be kept.

    Attributes:
        parts: Q x C.
        usual_logits: C. The logits if every concept were read at its usual values.
    """

    parts: Tensor
    usual_logits: Tensor

    @classmethod
    def of(cls, model: LeverModel, features: State, frequencies: Tensor | None) -> "ReadingParts":
        """`frequencies` are those of `usual_values`."""
        concepts, base = model.concept_set, model.untuned
        logits, state = model.decide(model.lift(features))[0], base.lift(features)
        if not logits.isfinite().all():
            raise LeverError("The model gives no answer for this input: a logit is not finite.")
        if not model.reads_concepts:
            return cls(logits.new_zeros(len(concepts), len(logits)), logits)
        weights = logits.new_ones(len(concepts.answers)) if frequencies is None else frequencies
        weights = concepts.normalise(weights.to(logits)[None])
        ((now, after),) = try_answers(base, state, torch.arange(len(concepts.answers)))
        parts = concepts.sum_answers((now - after[0]).T * weights).T
        usual = base.decide(base.with_readings(state, concepts.from_value_weights(weights)))[0]
        # A tuned model multiplies its base model's logits by one number.
        scale = (logits.std() / now.std()).nan_to_num(1.0)
        return cls(scale * parts, scale * usual)


def usual_values(model: LeverModel, data: ConceptData | None) -> Tensor | None:
    """How common each answer is in the training labels; None if there are no such labels."""
    if data is None:
        return None
    data = data.aligned_to(model.schema)
    return None if data.concepts[data.rows("train")].isnan().all() else value_frequencies(data)


def why(
    model: LeverModel, state: State, readings: ReadingParts, answers: Answers, labelled: bool
) -> Why:
    """`state` is unedited. `labelled` says whether the usual values came from labels."""
    logits, answer_parts = _answer_parts(model, state, answers)
    # The first of equal logits leads, as in the prediction.
    first, second = logits.argsort(descending=True, stable=True)[:2].tolist()
    lead, usual, read, answered = (
        values[..., first] - values[..., second]
        for values in (logits, readings.usual_logits, readings.parts, answer_parts)
    )
    total = read + answered
    adds_up = (lead - usual - total.sum()).abs() <= SHARE_MISSED * total.abs().sum() + ROUNDING
    contributions = [
        Contribution(concept=name, reading=reading, answer=answer)
        for name, reading, answer in zip(
            model.concept_set.by_name, read.tolist(), answered.tolist(), strict=True
        )
    ]
    return Why(
        leading=model.classes[first],
        runner_up=model.classes[second],
        log_odds=float(lead),
        contributions=sorted(contributions, key=_size, reverse=True),
        rest=float(usual) if adds_up else None,
        usual="training labels" if labelled else "even",
    )


def _size(part: Contribution) -> float:
    """An answer that cancels a strong reading leaves a total near 0, but has mattered."""
    return max(abs(part.reading + part.answer), abs(part.answer))


def _answer_parts(model: LeverModel, state: State, answers: Answers) -> tuple[Tensor, Tensor]:
    """The logits after all answers (C), and how they fall without each concept's answer (Q x C)."""
    concepts, logits = model.concept_set, model.decide(state)[0]
    parts = logits.new_zeros(len(concepts), len(logits))
    edits = as_edit_tensor(answers, concepts, 1).to(logits)
    answered = concepts.known(edits)[0].nonzero()[:, 0]
    if not len(answered):
        return logits, parts
    logits = model.decide(model.edit(state, edits))[0]
    others = torch.arange(len(concepts), device=logits.device) != answered[:, None]
    without = concepts.reveal(edits.expand(len(answered), -1), others)
    parts[answered] = logits - logits_after_each(model, state, without[None])[0]
    return logits, parts
