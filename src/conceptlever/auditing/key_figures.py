"""The four figures by which a defence is judged: two for the expert, and two for the attacker."""

import math
from dataclasses import dataclass

import torch
from torch import Tensor

from conceptlever.attacks.concepts.distance import concept_distance
from conceptlever.attacks.inputs.smallest_change import smallest_input_change
from conceptlever.core.errors import LeverError
from conceptlever.data.dataset import ConceptData
from conceptlever.interventions.corrections import corrected_logits
from conceptlever.metrics.intervals import Estimate, median_of, share_of
from conceptlever.models.backbones.features import Features
from conceptlever.models.base import LeverModel
from conceptlever.models.state import State, take
from conceptlever.runtime.isolation import isolated, working_copy

ATTACKED_ROWS, EFFORT = 48, 60


@dataclass(frozen=True)
class Outcome:
    """Row by row. The distances are of rows that the model gets right; inf if none was found."""

    right: Tensor
    right_corrected: Tensor
    concept_distance: Tensor
    input_distance: Tensor


def outcome_of(
    model: LeverModel,
    data: ConceptData,
    split: str,
    norm: float = 2,
    attacked: int = ATTACKED_ROWS,
    effort: int = EFFORT,
) -> Outcome:
    """The inputs of a random few of the split's rows are attacked, the same for every model."""
    if not len(rows := data.rows(split)):
        raise LeverError(f"The data has no {split} rows with a class to measure on.")
    with isolated(), torch.no_grad():
        model, order = working_copy(model), torch.randperm(len(rows))
        blocks = Features(model.backbone, data.inputs).blocks(rows)
        parts = (_at_concepts(model, data, *block) for block in blocks)
        right, corrected, in_concepts = map(torch.cat, zip(*parts, strict=True))
        labels, in_inputs = data.labels[rows], torch.empty(0)
        picks = order[right[order]][:attacked]
        x = data.inputs.take(rows[picks])
        if len(picks) and not data.inputs.are_text and x.is_floating_point():
            change = smallest_input_change(
                model, x, labels[picks], norm, data.inputs.bounds, effort=effort
            )
            in_inputs = change.distance.cpu()
    return Outcome(right, corrected, in_concepts, in_inputs)


def _at_concepts(
    model: LeverModel, data: ConceptData, rows: Tensor, features: State
) -> tuple[Tensor, Tensor, Tensor]:
    """The first three parts of an `Outcome`."""
    state, labels = model.lift(features), data.labels[rows]
    right = model.decide(state).argmax(1).cpu() == labels
    corrected = corrected_logits(model, state, data.concepts[rows]).argmax(1).cpu() == labels
    flip = concept_distance(model, take(state, right)) if right.any() else None
    return right, corrected, torch.empty(0) if flip is None else flip.distance.cpu()


def key_figures(
    model: LeverModel, data: ConceptData, split: str, norm: float
) -> dict[str, Estimate]:
    outcome = outcome_of(model, data, split, norm)
    # Rows never flipped stay in as infinite. Without them the median would be no upper bound.
    in_inputs = median_of(outcome.input_distance)
    return {
        "accuracy": share_of(outcome.right),
        "corrected_accuracy": share_of(outcome.right_corrected),
        "concept_distance": median_of(
            outcome.concept_distance[outcome.concept_distance < math.inf]
        ),
        "input_distance": Estimate(None, n=in_inputs.n)
        if in_inputs.value == math.inf
        else in_inputs,
    }


def comparison(title: str, **columns: dict[str, Estimate]) -> str:
    """Key figures side by side, as text, each with its 95% interval and n."""
    labels = {
        "accuracy": "accuracy",
        "corrected_accuracy": "corrected accuracy",
        "concept_distance": "concept distance, median",
        "input_distance": "input distance, median (upper bound)",
    }

    def cell(figure: Estimate, form: str) -> str:
        if figure.value is None:
            return "–"
        reach = "" if figure.low is None else f"{figure.low:{form}} to {figure.high:{form}}, "
        return f"{figure.value:{form}} ({reach}n = {figure.n})"

    lines = [[title, *columns]]
    for key, label in labels.items():
        form = ".1%" if "accuracy" in key else ".3g"
        lines.append([label, *(cell(figures[key], form) for figures in columns.values())])
    return "\n".join("".join(f"{text:<38}" for text in line).rstrip() for line in lines)
