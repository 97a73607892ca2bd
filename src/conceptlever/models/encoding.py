"""A model's states for any number of rows: batched, cached where that pays, without gradients."""

from collections.abc import Iterator

import torch
from torch import Tensor

from conceptlever.data.inputs.base import Inputs, TensorInputs
from conceptlever.data.inputs.text import TextInputs
from conceptlever.models.backbones.backbone import Batch
from conceptlever.models.backbones.features import Features
from conceptlever.models.base import LeverModel
from conceptlever.models.spilling import spilled_state
from conceptlever.models.state import State
from conceptlever.runtime.isolation import evaluating


class Encoder:
    """`model.encode` for rows of a data set's inputs, or of a batch that lies in memory.

    Keep it only for as long as the backbone's weights stay the same.
    """

    def __init__(self, model: LeverModel, inputs: Inputs | Batch) -> None:
        if not isinstance(inputs, Inputs):
            inputs = TensorInputs(inputs) if isinstance(inputs, Tensor) else TextInputs((*inputs,))
        self.model, self.features = model, Features(model.backbone, inputs)
        self._all_rows = torch.arange(len(inputs))

    def blocks(self, rows: Tensor | None = None) -> Iterator[tuple[Tensor, State]]:
        """A block of these rows at a time, with its state. By default all rows."""
        for block, features in self.features.blocks(self._all_rows if rows is None else rows):
            with torch.no_grad(), evaluating(self.model):
                state = self.model.lift(features)
            yield block, state

    def state(self, rows: Tensor | None = None) -> State:
        """The state of these rows in one piece, which lies in a mapped file if it is large."""
        count = len(self._all_rows if rows is None else rows)
        return spilled_state((state for _, state in self.blocks(rows)), count)
