"""A model's predictions for a whole data set, as a table."""

import torch
from torch import Tensor

from conceptlever.data.csv_text import csv_text
from conceptlever.data.edit_table import KEY
from conceptlever.data.inputs import Inputs
from conceptlever.models.base import LeverModel
from conceptlever.models.features import features_of
from conceptlever.models.runtime import working_copy
from conceptlever.progress import track

ROWS_AT_ONCE = 512


@torch.no_grad()
def predictions_csv(model: LeverModel, inputs: Inputs, edits: Tensor) -> str:
    """For each input: its class, each class's probability, and the concepts after `edits`."""
    model = working_copy(model)
    titles = [KEY, "prediction", *(f"p({name})" for name in model.classes), *model.concept_names]
    parts = [csv_text([titles])]
    for rows in track(torch.arange(len(inputs)).split(ROWS_AT_ONCE), "Predicting"):
        state = model.edit(model.lift(features_of(model.backbone, inputs, rows)), edits[rows])
        logits = model.decide(state)
        numbers = torch.cat([logits.softmax(1), model.read(state)], dim=1).tolist()
        lines = zip(rows.tolist(), logits.argmax(1).tolist(), numbers, strict=True)
        parts.append(
            csv_text(
                [inputs.name(row), model.classes[best], *(f"{value:.5g}" for value in values)]
                for row, best, values in lines
            )
        )
    return "".join(parts)
