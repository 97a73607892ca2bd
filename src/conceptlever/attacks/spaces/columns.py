"""A table's columns as an attacker meets them: each with its range, its steps and its scale."""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import groupby
from numbers import Real
from typing import Any, Literal

import torch

from conceptlever.core.errors import LeverError, argument, unknown_name
from conceptlever.data.inputs.base import Inputs
from conceptlever.data.inputs.numeric_columns import MOST_STEPS, NumericColumn

# "std", or the size of one unit of change for some columns; the others then have "std".
ColumnScales = Literal["std"] | Mapping[str, float] | None


@dataclass(frozen=True)
class Column:
    """One column of the user's table. A category is a one-hot group of the model's inputs.

    Attributes:
        positions: Its places among the model's inputs.
        values: A category's values, one for each position.
        step: The values that it can take are this far apart; None if it is continuous.
        scale: The change that counts as a distance of 1. To switch a category is a change of 1,
            as it is to flip a binary column.
    """

    name: str
    type: Literal["binary", "integer", "continuous", "category"]
    low: float
    high: float
    step: float | None
    scale: float
    positions: tuple[int, ...]
    values: tuple[str, ...] = ()
    locked: bool = False

    @property
    def is_movable(self) -> bool:
        return not self.locked and self.low < self.high and self.scale > 0


def check_column_scales(scales: Any) -> None:
    if isinstance(scales, Mapping):
        for name, size in scales.items():
            if not isinstance(size, Real) or not 0 < float(size) < math.inf:
                raise LeverError(
                    f"In {argument('column_scales')}, the scale of {name!r} must be a number above "
                    f"0, not {size!r}. To keep a column still, use {argument('locked_columns')}."
                )
    elif not (scales is None or (isinstance(scales, str) and scales == "std")):
        raise LeverError(
            f"{argument('column_scales')} must be 'std', or give each column's name with the size "
            f"of one unit of change, not {scales!r}."
        )


def columns_of(inputs: Inputs, locked: Sequence[str], scales: ColumnScales) -> tuple[Column, ...]:
    """The columns of a table. Without `scales`, each is measured in its own unit."""
    columns = list(_grouped(inputs))
    sizes = scales if isinstance(scales, Mapping) else {}
    for what, names in (("locked_columns", locked), ("column_scales", sizes)):
        for name in set(names) - {column.name for column in columns}:
            raise unknown_name(f"column in {argument(what)},", name, (c.name for c in columns))
    return tuple(
        replace(
            column,
            locked=column.name in locked,
            scale=1.0 if scales is None else float(sizes.get(column.name, column.scale)),
        )
        for column in columns
    )


def _grouped(inputs: Inputs) -> Iterator[Column]:
    numeric, done = inputs.numeric_columns, 0
    categories = {positions[0]: (name, positions) for name, positions in _categories(inputs)}
    while done < len(numeric):
        if done in categories:
            name, positions = categories[done]
            parts = [numeric[k] for k in positions]
            # With two values, this is the standard deviation of the same column coded as 0 and 1.
            scale = math.sqrt(sum(part.scale**2 for part in parts) / 2)
            values = tuple(part.name.removeprefix(f"{name}=") for part in parts)
            yield Column(name, "category", 0.0, 1.0, 1.0, scale, positions, values)
            done += len(positions)
        else:
            yield _single(numeric[done], done, inputs.stated_bounds)
            done += 1


def _single(column: NumericColumn, position: int, stated: tuple[float, float] | None) -> Column:
    kind, low, high, step = column.type, column.low, column.high, column.step
    if stated is not None and (kind == "continuous" or low == high):
        kind, (low, high), step = "continuous", stated, None
    elif stated is not None and kind == "integer":
        if stated[1] - stated[0] <= MOST_STEPS:
            low, high, step = math.ceil(stated[0]), math.floor(stated[1]), 1.0
        else:
            (low, high), step = stated, None
    return Column(column.name, kind, low, high, step, column.scale, (position,))


def _categories(inputs: Inputs) -> Iterator[tuple[str, tuple[int, ...]]]:
    """The name and positions of each one-hot group, whether we coded it or the user did."""
    numeric = inputs.numeric_columns
    position = {column.name: k for k, column in enumerate(numeric)}
    coded = {r.name: tuple(position[n] for n in r.input_names) for r in inputs.coding if r.values}
    yield from ((name, positions) for name, positions in coded.items() if len(positions) > 1)
    taken = {k for positions in coded.values() for k in positions}
    flags = [column.type == "binary" and k not in taken for k, column in enumerate(numeric)]
    if sum(flags) < 2:
        return
    values = inputs.take(torch.arange(len(inputs)))
    for is_run, run in groupby(range(len(numeric)), flags.__getitem__):
        for positions in _one_hot_runs(values, list(run)) if is_run else ():
            names = [numeric[k].name for k in positions]
            stems = {name.partition("=")[0] for name in names}
            yield stems.pop() if len(stems) == 1 else " / ".join(names), positions


def _one_hot_runs(values: torch.Tensor, binary: list[int]) -> Iterator[tuple[int, ...]]:
    """Runs of these neighbouring columns in which every row has exactly one 1."""
    start = 0
    while start < len(binary):
        total, end = values[:, binary[start]].clone(), start + 1
        while end < len(binary) and total.min() == 0 and total.max() <= 1:
            total, end = total + values[:, binary[end]], end + 1
        is_one_hot = end - start > 1 and bool((total == 1).all())
        if is_one_hot:
            yield tuple(binary[start:end])
        start = end if is_one_hot else start + 1
