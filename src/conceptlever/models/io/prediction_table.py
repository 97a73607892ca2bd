"""A model's predictions for a whole data set, as a table."""

import torch
from torch import Tensor

from conceptlever.data.inputs.base import Inputs
from conceptlever.data.tables.edit_table import key_title
from conceptlever.data.tables.files.writing import csv_text
from conceptlever.models.base import LeverModel
from conceptlever.models.encoding import Encoder
from conceptlever.models.prediction import Prediction, check_logits
from conceptlever.runtime.isolation import working_copy


@torch.no_grad()
def predictions_csv(model: LeverModel, inputs: Inputs, edits: Tensor) -> str:
    """For each input: its class, each class's probability, and the concepts after `edits`."""
    model = working_copy(model)
    parts: list[str] = []
    for rows, state in Encoder(model, inputs).blocks():
        state = model.edit(state, edits[rows])
        logits, keys = model.decide(state), [inputs.name(row) for row in rows.tolist()]
        check_logits(logits, keys.__getitem__)
        frame = Prediction(logits, model.read(state), model.classes, model.concept_names).to_frame()
        lines = [] if parts else [[key_title(model.concept_set), *frame.columns]]
        for key, (best, *values) in zip(keys, frame.to_numpy(), strict=True):
            lines.append([key, best, *(f"{value:.5g}" for value in values)])
        parts.append(csv_text(lines))
    return "".join(parts)
