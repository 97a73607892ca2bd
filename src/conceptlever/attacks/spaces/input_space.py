"""`InputSpace`: the threat model that the audit, its repairs and `harden` share."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from statistics import median_low
from typing import Any, Literal

import torch
from torch import Tensor, nn

from conceptlever.attacks.inputs.pgd import pgd
from conceptlever.attacks.spaces.columns import Column, ColumnScales, columns_of
from conceptlever.core.arguments import as_list
from conceptlever.core.errors import LeverError, argument
from conceptlever.data.inputs.base import Inputs
from conceptlever.runtime.blocks import rows_per_block

Unit = Literal["input units", "standard deviations", "column scales"]


@dataclass(frozen=True)
class InputSpace:
    """Where inputs may move, and how a change δ is measured: by the norm of δ / `scale`.

    Attributes:
        range: That of every entry, unless the inputs are a table.
        columns: Those of a table; otherwise none.
    """

    norm: float
    range: tuple[float, float]
    columns: tuple[Column, ...] = ()
    unit: Unit = "input units"

    @classmethod
    def of(
        cls,
        inputs: Inputs,
        norm: float,
        locked_columns: Sequence[str] = (),
        column_scales: ColumnScales = None,
    ) -> "InputSpace":
        """Without `column_scales`, distances are in the inputs' own units."""
        locked_columns = [] if locked_columns is None else as_list(locked_columns)
        if inputs.are_table and inputs.are_continuous:
            columns = columns_of(inputs, locked_columns, column_scales)
            scaled: Unit = "standard deviations" if column_scales == "std" else "column scales"
            return cls(
                norm, inputs.bounds, columns, "input units" if column_scales is None else scaled
            )
        if not inputs.are_table and (locked_columns or column_scales is not None):
            raise LeverError(
                f"{argument('locked_columns' if locked_columns else 'column_scales')} is for "
                f"tables, but these inputs are {inputs.kind} without columns."
            )
        return cls(norm, (-math.inf, math.inf) if inputs.are_text else inputs.bounds)

    @cached_property
    def bounds(self) -> tuple[float, float] | tuple[Tensor, Tensor]:
        if not self.columns:
            return self.range
        return self.entries(lambda column: column.low), self.entries(lambda column: column.high)

    @cached_property
    def scale(self) -> Tensor:
        """For each of the model's inputs; a single 1 unless they are a table."""

        def scale_of(column: Column) -> float:
            # A switch changes two entries of a one-hot group.
            entries = 2 if column.type == "category" and self.unit != "input units" else 1
            return column.scale * entries ** (1 / self.norm) or 1.0

        return self.entries(scale_of) if self.columns else torch.ones(())

    @cached_property
    def reach(self) -> Tensor:
        """`scale`, but 0 for the entries that may not move."""
        return self.scale * self.mask(lambda _: True) if self.columns else self.scale

    @cached_property
    def limits(self) -> dict[str, Any]:
        """The keyword arguments that make a gradient attack keep to this space.

        It leaves the categories alone, as it would change one entry of a group at a time.
        """
        if not self.columns:
            return {"bounds": self.bounds}

        def levels(column: Column) -> float:
            return round((column.high - column.low) / column.step) + 1 if column.step else math.inf

        mask = self.mask(lambda column: column.type != "category")
        grid = self.entries(levels) if any(column.step for column in self.columns) else None
        return {"bounds": self.bounds, "mask": mask, "levels": grid, "scale": self.scale}

    @property
    def norm_name(self) -> str:
        return "L2" if self.norm == 2 else "L∞"

    @property
    def has_locks(self) -> bool:
        """If so, some rows may be impossible to flip."""
        return any(column.locked for column in self.columns)

    def mask(self, chosen: Callable[[Column], bool]) -> Tensor:
        """For each of the model's inputs, whether its column is movable and `chosen`."""
        return self.entries(lambda column: column.is_movable and chosen(column)) > 0

    def length(self, delta: Tensor) -> Tensor:
        """The distance of each row's change."""
        return torch.linalg.vector_norm((delta / self.scale.to(delta)).flatten(1), self.norm, dim=1)

    def rescaled(self, net: nn.Module, x: Tensor) -> tuple[nn.Module, Tensor]:
        """The same network and inputs, in units in which distances are plain norms."""
        if self.unit == "input units":
            return net, x
        return _Rescaled(net, self.scale), x / self.scale.to(x)

    def default_epsilon(self, inputs: Inputs) -> float:
        """The customary budget for images; else a tenth of the rows' median distance to their mean.

        For a table it is at least enough for the smallest change of half of the movable columns.
        Otherwise nothing could move in a table of yes and no, and every model would look robust.
        """
        if inputs.are_images:
            return 0.5 if self.norm == 2 else 4 / 255
        blocks = torch.arange(len(inputs)).split(rows_per_block(math.prod(inputs.shape)))
        mean = sum(inputs.take(rows).double().sum(0) for rows in blocks) / len(inputs)
        movable = self.reach > 0
        spread = torch.cat([self.length((inputs.take(rows) - mean) * movable) for rows in blocks])
        steps = [self.least_distance(column) for column in self.columns if column.is_movable]
        # The margin keeps that step within the budget, however the budget is rounded.
        least = 1.05 * median_low(steps) if steps else 0
        return float(f"{max(float(spread.median()) / 10, least):.2g}") or 0.5

    def least_distance(self, column: Column) -> float:
        """The distance of a column's smallest possible change."""
        if column.type == "category" and self.unit == "input units" and column.is_movable:
            return 2 ** (1 / self.norm)
        return (column.step or 0) / column.scale if column.is_movable else math.inf

    def pgd(
        self, objective: Callable[[Tensor], Tensor], x: Tensor, radius: float, steps: int
    ) -> Tensor:
        """PGD for training. Columns move freely within their range, as if they had no steps.

        That covers every valid change, whereas rounding would undo most of PGD's small ones.
        """
        step_sizes = [1.5 * radius / steps] * steps
        if not self.columns:
            return pgd(objective, x, radius, self.norm, self.range, step_sizes)
        scale = self.reach.to(x)
        box = self.box(x, scale)
        origin = torch.zeros_like(x)
        scaled = pgd(lambda u: objective(x + u * scale), origin, radius, self.norm, box, step_sizes)
        return x + scaled * scale

    def box(self, x: Tensor, scale: Tensor) -> tuple[Tensor, Tensor]:
        """The range of u for which x + u · scale is within the bounds; only 0 where scale is 0."""
        low, high = ((torch.as_tensor(end).to(x) - x) / scale for end in self.bounds)
        return low.where(scale > 0, 0), high.where(scale > 0, 0)

    def entries(self, value: Callable[[Column], float]) -> Tensor:
        """For each of the model's inputs, the `value` of its column."""
        values = [value(column) for column in self.columns for _ in column.positions]
        return torch.tensor(values, dtype=torch.float64)


def default_scales(inputs: Inputs, epsilon: float | None) -> ColumnScales:
    """Standard deviations for a table, unless the user has spoken in the inputs' own units."""
    return "std" if inputs.are_table and epsilon is None and inputs.stated_bounds is None else None


class _Rescaled(nn.Module):
    def __init__(self, net: nn.Module, scale: Tensor) -> None:
        super().__init__()
        self.net, self.scale = net, scale

    def forward(self, x: Tensor) -> Tensor:
        return self.net(x * self.scale.to(x))
