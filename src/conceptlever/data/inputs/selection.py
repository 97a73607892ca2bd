"""Some rows of one or more `Inputs`, one after the other."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from conceptlever.data.inputs.base import Inputs, check_shape


@dataclass(frozen=True, eq=False, repr=False)
class Selection(Inputs):
    """It copies nothing, so each source keeps its cached features.

    Attributes:
        parts: Sources in the form that one model takes, each with the rows that are selected.
    """

    parts: tuple[tuple[Inputs, Tensor], ...]

    @classmethod
    def joined(cls, *sources: Inputs) -> "Selection":
        """All rows of each source."""
        return cls(
            tuple(
                part
                for source in sources
                for part in getattr(source, "parts", [(source, torch.arange(len(source)))])
            )
        )

    def __post_init__(self) -> None:
        for name in ("kind", "columns", "preprocessing"):
            object.__setattr__(self, name, getattr(self.parts[0][0], name))

    def __len__(self) -> int:
        return sum(len(rows) for _, rows in self.parts)

    def subset(self, rows: Tensor) -> "Selection":
        """These rows, in this order."""
        ends = torch.tensor([len(own) for _, own in self.parts]).cumsum(0)
        runs = torch.bucketize(rows, ends, right=True).unique_consecutive(return_counts=True)[1]
        return Selection(tuple(self.by_source(run)[0][0] for run in rows.split(runs.tolist())))

    def by_source(self, rows: Tensor) -> tuple[list[tuple[Inputs, Tensor]], Tensor]:
        """These rows as rows of their sources, and the order that puts them back as given."""
        found = list(self._locate(rows))
        order = torch.cat([at for _, _, at in found]).argsort()
        return [(source, own) for source, own, _ in found], order

    def _locate(self, rows: Tensor) -> Iterator[tuple[Inputs, Tensor, Tensor]]:
        start = 0
        for source, own in self.parts:
            if len(at := ((rows >= start) & (rows < start + len(own))).nonzero()[:, 0]):
                yield source, own[rows[at] - start], at
            start += len(own)

    def take(self, rows: Tensor) -> Any:
        parts, order = self.by_source(rows)
        taken = [source.take(own) for source, own in parts]
        if self.are_text:
            texts = [text for part in taken for text in part]
            return [texts[at] for at in order.tolist()]
        return torch.cat([part.to(taken[0].dtype) for part in taken])[order]

    @property
    def shape(self) -> tuple[int, ...]:
        return self.parts[0][0].shape

    @property
    def bounds(self) -> tuple[float, float]:
        lows, highs = zip(*(source.bounds for source, _ in self.parts), strict=True)
        return min(lows), max(highs)

    def aligned_to(self, shape: tuple[int, ...], columns: tuple[str, ...]) -> "Selection":
        check_shape(shape, self.shape)
        return self

    def name(self, row: int) -> str:
        source, own, _ = next(self._locate(torch.tensor([row])))
        return source.name(int(own))
