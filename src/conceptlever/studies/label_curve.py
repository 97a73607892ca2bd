"""`label_curve`: how the gain from interventions grows with the number of labelled rows."""

from dataclasses import replace

import pandas as pd
import torch

from conceptlever.data.concept_data import ConceptData, any_known
from conceptlever.interventions.curves import labelled_evaluation, labelled_rows
from conceptlever.interventions.simulation import InterventionPlan, run_interventions
from conceptlever.methods.tune import tune
from conceptlever.metrics.intervals import gain_in_share, share_of
from conceptlever.models.base import LeverModel, require_lever
from conceptlever.runtime.devices import Device, using_device
from conceptlever.runtime.isolation import isolated
from conceptlever.runtime.progress import track

FEWEST_LABELLED = 25


def label_curve(
    model: LeverModel, data: ConceptData, *, seed: int = 0, device: Device = None
) -> pd.DataFrame:
    """Tune the model with the concept labels of all rows, of half of them, a quarter, and so on.

    The table has a row for each number of `labelled_rows`, in rising order. It gives the accuracy
    on the `n` test rows that have concept labels, after an intervention on all of these, and the
    `gain` over no intervention with its 95% interval (`low`, `high`). If the gain is still rising
    in the last row, it is worth labelling more. A bounded model is tuned with its own bound.

    Args:
        device: Where to run, such as "cpu" or "cuda:1". By default CUDA if there is one.
    """
    require_lever(model)
    pool = data.rows("train", "val")
    pool = pool[any_known(data.concepts)[pool]]
    counts = [len(pool) >> halvings for halvings in range(7, 0, -1)]
    table, bound = [], getattr(model, "max_influence", None)
    with using_device(device), isolated(seed):
        pool = pool[torch.randperm(len(pool))]
        for count in track([*(n for n in counts if n >= FEWEST_LABELLED), len(pool)], "Tuning"):
            fewer = replace(data, concepts=data.concepts.index_fill(0, pool[count:], torch.nan))
            tuned = tune(model, fewer, max_influence=bound, seed=seed)
            test = labelled_rows(labelled_evaluation(tuned, data))
            plan = InterventionPlan(shares=(1.0,))
            (logits,) = run_interventions(test.model, test.state, test.truth, test.labels, plan)
            right = logits.argmax(1) == test.labels
            gain = gain_in_share(test.correct, right)
            table.append((count, gain.n, share_of(right).value, gain.value, gain.low, gain.high))
    return pd.DataFrame(
        table, columns=["labelled_rows", "n", "corrected_accuracy", "gain", "low", "high"]
    )
