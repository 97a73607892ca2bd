"""Makes a calibrated rule for a model, from a data set's training and validation rows."""

from dataclasses import replace

import torch
from torch import Tensor

from conceptlever.data.concept_data import ConceptData
from conceptlever.interventions.triage.calibration import Calibration, fitted_scale
from conceptlever.interventions.triage.rule import Rule
from conceptlever.interventions.triage.sweep import Cases, rounds
from conceptlever.models.base import LeverModel
from conceptlever.models.encoding import Encoder
from conceptlever.models.state import row_blocks, take
from conceptlever.runtime.blocks import rows_per_block
from conceptlever.runtime.devices import reference_tensor

# Answer rates are counted on at most so many rows.
COUNTED_ROWS = 20_000
# The scale of edited logits is fitted to the first few questions on the cases under a threshold.
TRIAL_QUESTIONS, TRIAL_THRESHOLD = 3, 0.99


def sampled(rows: Tensor, most: int) -> Tensor:
    """At most so many of the rows, drawn at random, in their order."""
    return rows[torch.randperm(len(rows))[:most].sort().values]


def cases_of(model: LeverModel, data: ConceptData, rows: Tensor, answers: Tensor) -> Cases:
    """These rows of data that is aligned to the model, with the expert's answers to them."""
    like = reference_tensor(model)
    state = Encoder(model, data.inputs).state(rows)
    return Cases(state, data.labels[rows].to(like.device), answers.to(like))


def uncalibrated_rule(model: LeverModel, data: ConceptData, answers: Tensor) -> Rule:
    """A rule that takes the model at its word, and for which every question costs 1.

    Args:
        answers: Some of the expert's, which show what concepts they can answer, and how often.
    """
    like = reference_tensor(model)
    answered = model.concept_set.known(answers).to(like).mean(0)
    calibration = Calibration.unfitted(_answer_rates(data).to(like))
    return Rule(calibration, torch.ones_like(answered), answered, TRIAL_THRESHOLD)


def _answer_rates(data: ConceptData) -> Tensor:
    """How often each answer is the label in each class of the training rows (C x A).

    Each class gets one more row, which has the rates of all classes together.
    """
    concepts, rows = data.concept_set, data.rows("train")
    rows = sampled(rows if len(rows) else data.rows("val"), COUNTED_ROWS)
    counts = torch.zeros(len(data.classes), len(concepts.answers))
    for at in rows.split(rows_per_block(len(concepts.answers))):
        given = concepts.to_value_probabilities(data.concepts[at].float()).nan_to_num()
        counts.index_add_(0, data.labels[at], given)
    return concepts.normalise(counts + concepts.normalise(counts.sum(0, keepdim=True) + 1))


@torch.no_grad()
def calibrated(rule: Rule, model: LeverModel, cases: Cases) -> Rule:
    """The rule, with its calibration fitted to rows that the model was not trained on."""
    concepts, state = model.concept_set, cases.state
    logits = torch.cat([model.decide(take(state, at)) for at in row_blocks(state)])
    scale = fitted_scale(logits, cases.labels)
    calibration = replace(rule.calibration, scales=(scale, scale))

    labelled = concepts.known(cases.answers).any(1).nonzero()[:, 0]
    if not len(labelled):
        return replace(rule, calibration=calibration)
    at = sampled(labelled, rows_per_block(len(concepts.answers), copies=4))
    classes = (logits[at] * scale).softmax(1)
    readings = model.read(take(state, at))
    calibration = calibration.with_answers_fitted(concepts, readings, classes, cases.answers[at])

    # Answers can make a model too sure, or not sure enough, so edited logits get their own scale.
    questions = min(TRIAL_QUESTIONS, rule.max_questions)
    trial = replace(
        rule, calibration=calibration, threshold=TRIAL_THRESHOLD, max_questions=questions
    )
    cases, seen, seen_labels = cases.take(labelled), [], []
    for count, (after, edits, _) in enumerate(rounds(trial, model, cases)):
        is_new = concepts.known(edits).sum(1) == count
        seen.append(after[is_new & (count > 0)])
        seen_labels.append(cases.labels[is_new & (count > 0)])
    edited_scale = fitted_scale(torch.cat(seen), torch.cat(seen_labels), usual=scale)
    return replace(rule, calibration=replace(calibration, scales=(scale, edited_scale)))
