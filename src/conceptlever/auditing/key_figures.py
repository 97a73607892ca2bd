"""A small audit: the four figures by which a defence is judged.

Two are the expert's (accuracy before and after interventions), and two the attacker's (concept
distance and input distance). `harden` and the SPECTRA study both use it.
"""

import math
from dataclasses import asdict, dataclass

import pandas as pd
import torch
from torch import Tensor

from conceptlever.attacks.spaces.input_space import InputSpace
from conceptlever.attacks.spaces.search import smallest_change_in
from conceptlever.auditing.measurements import Measurements
from conceptlever.auditing.sections.input_attacks.effort import EFFORT
from conceptlever.data.concept_data import ConceptData, any_known
from conceptlever.metrics.intervals import Estimate, median_of, share_of
from conceptlever.models.base import LeverModel
from conceptlever.runtime.isolation import isolated

ATTACKED_ROWS = 48
# Each figure's label and number format in print.
PRINTED = {
    "accuracy": ("accuracy", ".1%"),
    "corrected_accuracy": ("corrected accuracy", ".1%"),
    "concept_distance_median": ("concept distance, median", ".3g"),
    "input_distance_median": ("input distance, median (upper bound)", ".3g"),
}


@dataclass(frozen=True)
class KeyFigures:
    """Each has a `value`, a 95% interval (`low`, `high`) and `n`, under its name in a report.

    Attributes:
        corrected_accuracy: After an intervention on every labelled concept, in rows that have any.
        concept_distance_median: Over the correct predictions that can be flipped. Its value is
            None if the model's head does not take concepts.
        input_distance_median: An upper bound, over a sample of the correct predictions. Its value
            is None if the attack failed on half of them, or if the inputs are not real numbers.
    """

    accuracy: Estimate
    corrected_accuracy: Estimate
    concept_distance_median: Estimate
    input_distance_median: Estimate


@dataclass(frozen=True)
class Outcome:
    """The values for each row, from which the key figures are computed.

    `right_corrected` is of the rows with concept labels.
    The distances are of correctly classified rows only, and are inf where no flip was found.
    """

    right: Tensor
    right_corrected: Tensor
    concept_distance: Tensor
    input_distance: Tensor

    def key_figures(self) -> KeyFigures:
        # Rows never flipped stay in as infinite. Without them the median would be no upper bound.
        in_inputs = median_of(self.input_distance)
        return KeyFigures(
            share_of(self.right),
            share_of(self.right_corrected),
            median_of(self.concept_distance[self.concept_distance.isfinite()]),
            Estimate(None, n=in_inputs.n) if in_inputs.value == math.inf else in_inputs,
        )


def outcome_of(
    measurements: Measurements,
    space: InputSpace | None = None,
    attack_rows: int = ATTACKED_ROWS,
    effort: int = EFFORT,
) -> Outcome:
    """The input attack takes the first correct rows of one random order, the same for any model.

    By default it keeps to the same space as that of an audit.
    """
    evaluation, model = measurements.evaluation, measurements.model
    inputs, right = evaluation.data.inputs, evaluation.correct.cpu()
    in_concepts = in_inputs = torch.empty(0)
    with isolated(), torch.no_grad():
        order = torch.randperm(len(right))
        flip = measurements.concept_distance(measurements.correct_rows) if right.any() else None
        if flip is not None:
            in_concepts = flip.distance.cpu()
        picks = order[right[order]][:attack_rows]
        if len(picks) and inputs.are_continuous:
            x, labels = inputs.take(evaluation.rows[picks]), evaluation.labels[picks]
            space = space or measurements.options.space_of(inputs)
            in_inputs = smallest_change_in(space, model, x, labels, effort).distance.cpu()
    corrected = (measurements.corrected_classes == evaluation.labels)[any_known(evaluation.truth)]
    return Outcome(right, corrected.cpu(), in_concepts, in_inputs)


def key_figures(model: LeverModel, data: ConceptData, split: str, space: InputSpace) -> KeyFigures:
    return outcome_of(Measurements.of(model, data, split), space).key_figures()


@dataclass(frozen=True, repr=False)
class BeforeAfter:
    """A model's key figures before and after `harden`, on the validation rows.

    Attributes:
        epsilon: The size of the input changes that it was trained against; None for SPECTRA.
        norm: The norm of `epsilon` and of the input distance.
        held_out: False if the validation rows were trained on too. `after` is then too good.
        unit: Of `epsilon` and of the input distance: "input units", or for a table "standard
            deviations" or "column scales".
    """

    before: KeyFigures
    after: KeyFigures
    epsilon: float | None
    norm: float
    held_out: bool
    unit: str = "input units"

    def to_frame(self) -> pd.DataFrame:
        """A row for each figure that has a value. `model` is "before" or "after"."""
        return pd.DataFrame(
            {"model": name, "figure": key, **figure}
            for name, figures in (("before", self.before), ("after", self.after))
            for key, figure in asdict(figures).items()
            if figure["value"] is not None
        )

    def __repr__(self) -> str:
        title = "Validation rows" if self.held_out else "Rows trained on"
        title += f", epsilon {self.epsilon:g}" if self.epsilon else ""
        lines = [[title, "before", "after"]]
        for key, (label, form) in PRINTED.items():
            pair = getattr(self.before, key), getattr(self.after, key)
            lines.append([label, *(with_interval(figure, form) for figure in pair)])
        if self.unit != "input units":
            lines.append([f"Epsilon and the input distance are in {self.unit}."])
        before, after = (side.input_distance_median.value for side in (self.before, self.after))
        if before is not None and after is not None and after <= before:
            lines.append(["The input distance has not grown. Try another epsilon, or more epochs."])
        return "\n".join("".join(f"{text:<38}" for text in line).rstrip() for line in lines)


def with_interval(figure: Estimate, form: str) -> str:
    if figure.value is None:
        return "–"
    interval = "" if figure.low is None else f"{figure.low:{form}} to {figure.high:{form}}, "
    return f"{figure.value:{form}} ({interval}n = {figure.n})"
