"""A model's states and logits on one split of the data. Every metric starts from these."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace

import torch
from torch import Tensor

from conceptlever.core.errors import LeverError
from conceptlever.data.concept_data import ConceptData
from conceptlever.models.base import LeverModel
from conceptlever.models.encoding import Encoder
from conceptlever.models.spilling import spilled, spilled_state
from conceptlever.models.state import State, floats_per_row, row_blocks, take
from conceptlever.runtime.blocks import BLOCK_ROWS, rows_per_block
from conceptlever.runtime.devices import reference_tensor
from conceptlever.runtime.isolation import working_copy


@dataclass(frozen=True)
class Evaluation:
    """A copy of a model, and its outputs on N rows. Large tensors are memory-mapped.

    Attributes:
        rows: The rows' indices in `data`. Each tensor below has one entry for each of them.
        state: What `model.encode` gives, before any intervention.
        labels: The true classes.
        truth: The true concepts, N x K, with NaN where a concept has no label.
    """

    model: LeverModel
    data: ConceptData
    rows: Tensor
    state: State
    logits: Tensor
    labels: Tensor
    truth: Tensor

    @classmethod
    @torch.no_grad()
    def of(cls, model: LeverModel, data: ConceptData, split: str = "test") -> "Evaluation":
        """Run the model on all rows of the split that have a class."""
        model, data = working_copy(model), data.aligned_to(model.schema)
        rows = data.rows(split)
        if not len(rows):
            raise LeverError(
                f"The data has no {split} rows with a class, so there is nothing to measure."
            )
        n, like = len(rows), reference_tensor(model)
        state = Encoder(model, data.inputs).state(rows)
        logits = spilled((model.decide(take(state, part)) for part in row_blocks(state)), n)
        if not torch.stack(logits.aminmax()).isfinite().all():
            raise LeverError("The model gives NaN or infinite logits. Check its weights.")
        truth = spilled((data.concepts[at].to(like) for at in rows.split(BLOCK_ROWS)), n)
        return cls(model, data, rows, state, logits, data.labels[rows].to(like.device), truth)

    @property
    def correct(self) -> Tensor:
        """For each row, whether the predicted class is the true one."""
        return self.logits.argmax(1) == self.labels

    def subset(self, at: Tensor) -> "Evaluation":
        """The rows that `at` selects: a mask, or positions in this evaluation."""
        at = torch.arange(len(self.rows))[at.cpu()]
        blocks, n = at.split(rows_per_block(floats_per_row(self.state))), len(at)
        return replace(
            self,
            rows=self.rows[at],
            state=spilled_state((take(self.state, block) for block in blocks), n),
            logits=spilled((self.logits[block] for block in blocks), n),
            labels=self.labels[at],
            truth=spilled((self.truth[block] for block in blocks), n),
        )

    def sample(self, most: int) -> "Evaluation":
        """A random subset of at most `most` rows, in their original order."""
        return self.subset(torch.randperm(len(self.rows))[:most].sort().values)

    def blocks(self) -> Iterator["Evaluation"]:
        """Consecutive blocks of rows.

        The block size does not depend on the model, so all models get the same random draws.
        """
        for start in range(0, len(self.rows), BLOCK_ROWS):
            at = slice(start, start + BLOCK_ROWS)
            parts = take(self.state, at), self.logits[at], self.labels[at], self.truth[at]
            yield Evaluation(self.model, self.data, self.rows[at], *parts)

    def map_blocks(self, function: Callable[["Evaluation"], Tensor]) -> Tensor:
        """Apply `function` to each block, and concatenate the results along the rows."""
        return spilled(map(function, self.blocks()), len(self.rows))
