"""`label_curve`: how many rows are worth labelling with concepts."""

from dataclasses import replace

import pandas as pd
import torch

from conceptlever.data.dataset import ConceptData, any_known
from conceptlever.interventions.curves import labelled_evaluation
from conceptlever.interventions.policies import InterventionPlan, run_interventions
from conceptlever.methods.tune import tune
from conceptlever.metrics.intervals import gain_in_share, share_of
from conceptlever.models.base import LeverModel, require_lever
from conceptlever.runtime.isolation import isolated
from conceptlever.runtime.progress import track

FEWEST_LABELLED = 25


def label_curve(model: LeverModel, data: ConceptData, *, seed: int = 0) -> pd.DataFrame:
    """What `tune` gains when ever fewer rows have concept labels: all, half, a quarter, and so on.

    Where the gain still rises at the last row, labelling more is worth it.
    """
    require_lever(model)
    pool = data.rows("train", "val")
    pool = pool[any_known(data.concepts)[pool]]
    counts = [len(pool) >> halvings for halvings in range(7, 0, -1)]
    table = []
    with isolated(seed):
        pool = pool[torch.randperm(len(pool))]
        for count in track([*(n for n in counts if n >= FEWEST_LABELLED), len(pool)], "Tuning"):
            fewer = replace(data, concepts=data.concepts.index_fill(0, pool[count:], torch.nan))
            trial = labelled_evaluation(tune(model, fewer, seed=seed), data)
            plan = InterventionPlan(shares=(1.0,))
            (logits,) = run_interventions(trial.model, trial.state, trial.truth, trial.labels, plan)
            right = logits.argmax(1) == trial.labels
            gain = gain_in_share(trial.correct, right)
            table.append((count, gain.n, share_of(right).value, gain.value, gain.low, gain.high))
    return pd.DataFrame(
        table, columns=["labelled_rows", "n", "corrected_accuracy", "gain", "low", "high"]
    )
