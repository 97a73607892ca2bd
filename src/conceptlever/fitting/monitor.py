"""Watches a training run: its loss history, the user's callback, and early stopping."""

import math
from collections.abc import Callable
from dataclasses import dataclass, field
from numbers import Integral
from typing import Any

import torch
from torch import Tensor

from conceptlever.core.errors import LeverError, argument
from conceptlever.fitting.training_set import TrainingBatch, TrainingSet
from conceptlever.models.base import LeverModel
from conceptlever.runtime.isolation import evaluating, isolated
from conceptlever.runtime.processes import map_across_ranks

# One epoch's row of the history: stage, epoch, loss, val_loss and val_accuracy.
Record = dict[str, Any]
EpochCallback = Callable[[LeverModel, Record], object]


@dataclass
class Monitor:
    """Follows all stages of one call of `train`.

    Attributes:
        patience: Stop a stage after so many epochs without a lower validation loss.
        on_epoch: Called after each epoch with the model and the epoch's record.
        history: The records of the finished stages.
    """

    patience: int | None = None
    on_epoch: EpochCallback | None = None
    history: list[Record] = field(default_factory=list)

    def __post_init__(self) -> None:
        patience = self.patience
        if patience is not None and (not isinstance(patience, Integral) or patience < 1):
            raise LeverError(f"{argument('patience', patience)} must be a whole number above 0.")

    def end_epoch(self, model: LeverModel, record: Record, resume_state: dict[str, Any]) -> bool:
        """Note an epoch in the stage's `resume_state`, which checkpoints save. True to stop."""
        records = resume_state.setdefault("history", [])
        records.append(record)
        if self.on_epoch is not None:
            # Whatever the callback draws or predicts, training goes on as it would without it.
            with isolated(record["epoch"]), evaluating(model):
                self.on_epoch(model, dict(record))
        if self.patience is None:
            return False
        best = min(records, key=lambda earlier: earlier["val_loss"])
        if best is record:
            resume_state["best weights"] = {k: v.clone() for k, v in model.state_dict().items()}
        return record["epoch"] - best["epoch"] >= self.patience

    def end_stage(self, model: LeverModel, resume_state: dict[str, Any]) -> None:
        """With early stopping, the model gets the weights of its best epoch back."""
        self.history += resume_state.get("history", [])
        if "best weights" in resume_state:
            model.load_state_dict(resume_state["best weights"])


def validation_scores(
    model: LeverModel,
    training: TrainingSet,
    rows: Tensor,
    loss: Callable[[TrainingBatch], Tensor] | None = None,
    epoch: float = 0.0,
) -> tuple[float, float]:
    """The mean loss and the accuracy on these rows, in eval mode. NaN if there are no rows."""

    def sums(at: Tensor) -> tuple[float, float]:
        # A loss that draws random interventions draws the same ones after every epoch.
        with isolated(int(at[0])), evaluating(model):
            batch = TrainingBatch(training, at, epoch, augmented=False)
            total = math.nan if loss is None else len(at) * loss(batch).item()
            with torch.no_grad():
                predicted = model.decide(model.lift(batch.features)).argmax(1)
        return total, (predicted == batch.labels).sum().item()

    if not len(rows):
        return math.nan, math.nan
    losses, correct = zip(*map_across_ranks(sums, training.blocks(rows)), strict=True)
    return sum(losses) / len(rows), sum(correct) / len(rows)
