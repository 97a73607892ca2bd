"""Keeps only as much of what was learnt as the validation rows can bear."""

import torch
from torch import Tensor

from conceptlever.core.errors import LeverError
from conceptlever.fitting.training_set import TrainingSet
from conceptlever.metrics.intervals import gain_in_share
from conceptlever.models.base import LeverModel

# A fall of more than this on the validation rows counts as harm to the old cases.
TOLERATED_FALL = 0.01
# The shares of the change in the weights that are tried, in turn.
KEPT_SHARES = (1.0, 0.75, 0.5, 0.25, 0.1)


def has_fallen(before: float, after: float) -> bool:
    return before - after > TOLERATED_FALL + 1e-6


class OldCasesCheck:
    """Make it before the model is trained. It notes the weights, and which rows are right."""

    def __init__(self, model: LeverModel, training: TrainingSet) -> None:
        self.model, self.training = model, training
        self.start, self.right = [p.clone() for p in model.parameters()], self._right()

    def keep_harmless_share(self) -> float:
        """Move the weights back towards the old ones, until accuracy has not fallen.

        If it always has, the share with the least fall is kept, provided that it may be chance.
        """
        end, tried = [p.clone() for p in self.model.parameters()], {}
        for share in KEPT_SHARES:
            self._interpolate(end, share)
            tried[share] = self._right()
            if not has_fallen(_mean(self.right), _mean(tried[share])):
                return share
        share = max(tried, key=lambda share: _mean(tried[share]))
        if (gain_in_share(self.right, tried[share]).high or 0) < 0:
            raise LeverError(
                f"Nothing was learnt, as the old cases would suffer: even with {share:.0%} of the "
                f"change, accuracy on the validation rows falls from {_mean(self.right):.1%} to "
                f"{_mean(tried[share]):.1%}. Check that the answers and classes belong to these "
                "cases, in this order."
            )
        self._interpolate(end, share)
        return share

    def _interpolate(self, end: list[Tensor], share: float) -> None:
        for parameter, first, last in zip(self.model.parameters(), self.start, end, strict=True):
            if not first.equal(last):
                parameter.copy_(first.lerp(last, share))

    @torch.no_grad()
    def _right(self) -> Tensor:
        model, training = self.model, self.training
        states = (model.lift(training.features(at)) for at in training.blocks(training.val))
        predicted = torch.cat([model.decide(state).argmax(1) for state in states])
        return predicted == training.labels[training.val]


def _mean(right: Tensor) -> float:
    return int(right.sum()) / len(right)
