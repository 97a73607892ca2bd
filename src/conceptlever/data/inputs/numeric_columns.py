"""The type, range and scale of each numeric input column."""

from dataclasses import dataclass
from typing import Literal

import numpy as np

# float32 has too few digits to tell more steps than these from a continuous range.
MOST_STEPS = 2**22
# How far a fraction may lie from a point of its grid, in steps.
GRID_TOLERANCE = 1e-3


@dataclass(frozen=True)
class NumericColumn:
    """What one column holds, over all rows.

    Attributes:
        type: "binary" if it holds only 0 and 1, "integer" if only whole numbers.
        low: The least value.
        high: The greatest value.
        scale: The standard deviation, in the column's own unit. It is 0 for a constant column.
        step: The spacing of the coarsest even grid that holds all values; None if there is none.
            It is 1 for ages in years, and 12 for the same ages in months.
    """

    name: str
    type: Literal["binary", "integer", "continuous"]
    low: float
    high: float
    scale: float
    step: float | None

    @classmethod
    def from_values(cls, name: str, values: np.ndarray) -> "NumericColumn":
        # Sums over the sorted values round in the same way for any order of the rows.
        values = np.sort(values).astype(np.float64)
        low, high = float(values[0]), float(values[-1])
        scale = float(values.std()) if low < high else 0.0
        whole = bool((values == values.round()).all())
        step = _grid_step(np.unique(values) - low, whole) if low < high else None
        if not whole:
            return cls(name, "continuous", low, high, scale, step)
        return cls(name, "binary" if low >= 0 and high <= 1 else "integer", low, high, scale, step)


def _grid_step(offsets: np.ndarray, whole: bool) -> float | None:
    """`offsets` are the distinct values minus the least, in rising order."""
    span = offsets[-1]
    gap = np.diff(offsets).min()
    if whole and span < 2**53:
        gap = np.gcd.reduce(offsets.astype(np.int64))
    if span / gap > MOST_STEPS:
        return None
    step = float(span / round(span / gap))
    places = offsets / step
    return step if np.abs(places - places.round()).max() <= GRID_TOLERANCE else None
