"""Reduces an edit from d features to one coefficient for each concept that it sets.

The optimal shift z′ − z lies in the span of the probe's weights W for those concepts, since any
other direction adds distance and changes no logit. So it is Wᵀa for some coefficients a. It changes
the logits by G a, where G = W Wᵀ is the Gram matrix, and its squared length is aᵀG a.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace

import torch
import torch.nn.functional as F
from torch import Tensor

from conceptlever.runtime.blocks import rows_per_solve

# If a row sets at most this many concepts, it is faster to factorise its own small Gram matrix than
# to run conjugate gradients on the shared K x K one.
MOST_TO_FACTORISE = 40
# A gathered row of W costs about as much as this many rows of a dense matrix product.
GATHER_COST = 24


@dataclass(frozen=True)
class Span:
    """The concepts that each of N rows sets.

    Each row has m *slots*, a slot being the place of one of its concepts in the solver's arrays.

    Attributes:
        weight: the probe's, K x d.
        used: N x m; 1 for a slot that holds a set concept, else 0.
        columns: N x m, the concept in each slot. None if the slots are simply all K concepts.
        gram: G. With `columns` it is each row's own, N x m x m; without, the shared K x K.
    """

    weight: Tensor
    used: Tensor
    columns: Tensor | None
    gram: Tensor

    @classmethod
    def gathered(
        cls, weight: Tensor, gram: Tensor, place: Tensor, is_set: Tensor, counts: Tensor
    ) -> "Span":
        """The span with each row's concepts packed to the left. Spare slots name concept 0.

        `place` (K) is where each concept that is set lies in `gram`.
        """
        used = torch.arange(int(counts.max()), device=is_set.device) < counts[:, None]
        columns = torch.zeros_like(used, dtype=torch.long)
        columns.masked_scatter_(used, is_set.nonzero()[:, 1])
        at = place[columns]
        own = gram.take(at[:, :, None] * len(gram) + at[:, None, :])
        own *= used[:, :, None] & used[:, None, :]
        return cls(weight, used.to(weight.dtype), columns, own)

    def __getitem__(self, rows: Tensor) -> "Span":
        if self.columns is None:
            return replace(self, used=self.used[rows])
        return Span(self.weight, self.used[rows], self.columns[rows], self.gram[rows])

    def pack(self, table: Tensor) -> Tensor:
        """N x m slots from K or N x K entries. Spare slots hold an arbitrary entry."""
        table = table.expand(len(self.used), -1)
        return table if self.columns is None else table.gather(1, self.columns)

    def unpack(self, slots: Tensor) -> Tensor:
        """N x K entries from N x m slots, of which the spare ones hold 0."""
        if self.columns is None:
            return slots
        return slots.new_zeros(len(slots), len(self.weight)).scatter_add_(1, self.columns, slots)

    def read(self, z: Tensor) -> Tensor:
        """W z, in slots."""
        if self.columns is None or GATHER_COST * self.columns.shape[1] > len(self.weight):
            return self.pack(z @ self.weight.T) * self.used
        rows = torch.empty_like(z)
        slots = [
            torch.index_select(self.weight, 0, column, out=rows).mul_(z).sum(1)
            for column in self.columns.T
        ]
        return torch.stack(slots, dim=1) * self.used

    def shift(self, coefficients: Tensor) -> Tensor:
        """Wᵀa, N x d."""
        if self.columns is None or GATHER_COST * self.columns.shape[1] > len(self.weight):
            return self.unpack(coefficients) @ self.weight
        return F.embedding_bag(
            self.columns, self.weight, per_sample_weights=coefficients, mode="sum"
        )

    def gram_times(self, coefficients: Tensor) -> Tensor:
        """G a: how the shift Wᵀa changes the logits."""
        if self.columns is None:
            return (coefficients @ self.gram).mul_(self.used)
        return (self.gram @ coefficients[:, :, None])[:, :, 0]


def spans(weight: Tensor, is_set: Tensor) -> Iterator[tuple[Tensor, Span]]:
    """The rows that set anything, in blocks, with their spans. Sorted by how many they set."""
    blocks = is_set.split(rows_per_solve(len(weight), weight.device))
    counts = torch.cat([block.sum(1, dtype=torch.int32) for block in blocks])
    order = counts.argsort(stable=True)
    start, wide = int((counts == 0).sum()), int((counts <= MOST_TO_FACTORISE).sum())
    # With thousands of concepts, the whole Gram matrix costs far more than a few small edits.
    needed = is_set.any(0) | (wide < len(order))
    gram, place = weight[needed] @ weight[needed].T, (needed.cumsum(0) - 1).clamp(min=0)
    if start < wide:
        size = max(int(counts[order[wide - 1]]) ** 2, *weight.shape)
        for rows in order[start:wide].split(rows_per_solve(size, weight.device)):
            yield rows, Span.gathered(weight, gram, place, is_set[rows], counts[rows])
    if wide < len(order):
        # Conjugate gradients keep many arrays alive, which must fit the cache together.
        for rows in order[wide:].split(rows_per_solve(8 * max(weight.shape), weight.device)):
            yield rows, Span(weight, is_set[rows].to(weight.dtype), None, gram)
