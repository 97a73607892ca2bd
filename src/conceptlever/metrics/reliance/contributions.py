"""Why one case got its class: each concept's part in the log-odds against the next class."""

from typing import Any

import pandas as pd
import torch
from torch import Tensor

from conceptlever.core.errors import LeverError
from conceptlever.data.concept_data import ConceptData
from conceptlever.metrics.reliance.trials import try_answers
from conceptlever.models.base import LeverModel, require_lever
from conceptlever.models.encoding import Encoder
from conceptlever.models.state import State
from conceptlever.runtime.blocks import BLOCK_ROWS
from conceptlever.runtime.devices import Device, using_device
from conceptlever.runtime.isolation import isolated, working_copy


def contributions(
    model: LeverModel, data: ConceptData, x: Any, *, device: Device = None
) -> pd.DataFrame:
    """What each concept adds, in one case, to the predicted class's log-odds against the next.

    It is those log-odds, minus their mean when the concept is set to each of its values, weighted
    by how common the value is. For a linear head this is weight * (reading - mean label). As in
    `reliance`, a tuned model is taken untuned, and concepts that go together share the credit.

    Args:
        data: Its training rows say how common each value is. Without labels, all count alike.
        x: A batch of one case, as for `predict`.
        device: Where to run, such as "cpu" or "cuda:1". By default CUDA if there is one.

    Returns:
        A row for each concept, indexed by its name, with the largest in size first: the likeliest
        `value` and its `probability`, and the `contribution`. A positive one speaks for the class
        `predicted`, and a negative one for the `runner_up`.
    """
    require_lever(model)
    batch = model.checked_inputs(x)
    if len(batch) != 1:
        raise LeverError(f"Contributions are for one case at a time, but got {len(batch)}.")
    with using_device(device), isolated(), torch.no_grad():
        model = working_copy(model.untuned)
        concepts, state = model.concept_set, Encoder(model, batch).state()
        logits = model.decide(state)[0]
        if not logits.isfinite().all():
            raise LeverError("The model gives NaN or infinite logits. Check its weights.")
        frequencies = value_frequencies(data.aligned_to(model.schema))
        added = concept_contributions(model, state, frequencies)[0]
        probability, answer = concepts.best_answers(
            concepts.to_value_probabilities(model.read(state))
        )
    first, second = logits.topk(2).indices.tolist()
    columns = {
        "value": [concepts.answers[a][1] for a in answer[0].tolist()],
        "probability": probability[0].tolist(),
        "contribution": added.tolist(),
        "predicted": model.classes[first],
        "runner_up": model.classes[second],
    }
    table = pd.DataFrame(columns, index=pd.Index(list(concepts.by_name), name="concept"))
    return table.sort_values("contribution", key=abs, ascending=False, kind="stable")


def value_frequencies(data: ConceptData) -> Tensor:
    """How common each answer is on the training rows (A). One unseen row is spread over all."""
    concepts = data.concept_set
    counts = concepts.normalise(torch.ones(1, len(concepts.answers)))
    for rows in data.rows("train").split(BLOCK_ROWS):
        counts = counts + concepts.to_value_probabilities(data.concepts[rows]).nansum(0)
    return concepts.normalise(counts)[0]


@torch.no_grad()
def concept_contributions(model: LeverModel, state: State, frequencies: Tensor) -> Tensor:
    """`contributions` for each row of a state, which may be an edited one (N x Q)."""
    concepts, falls = model.concept_set, []
    for now, after in try_answers(model, state, torch.arange(len(concepts.answers))):
        leading = now.topk(2).indices[:, None]
        change = (after - now[:, None]).take_along_dim(leading, 2)
        falls.append(concepts.sum_answers((change[..., 1] - change[..., 0]) * frequencies.to(now)))
    return torch.cat(falls)
