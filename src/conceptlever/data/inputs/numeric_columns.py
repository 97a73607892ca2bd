"""The type, range and scale of each numeric input column."""

from dataclasses import dataclass
from typing import Literal

import numpy as np


@dataclass(frozen=True)
class NumericColumn:
    """What one column holds, over all rows.

    Attributes:
        type: "binary" if it holds only 0 and 1, "integer" if only whole numbers.
        low: The least value.
        high: The greatest value.
        scale: The standard deviation, in the column's own unit. It is 0 for a constant column.
    """

    name: str
    type: Literal["binary", "integer", "continuous"]
    low: float
    high: float
    scale: float

    @classmethod
    def from_values(cls, name: str, values: np.ndarray) -> "NumericColumn":
        # Sums over the sorted values round in the same way for any order of the rows.
        values = np.sort(values).astype(np.float64)
        low, high = float(values[0]), float(values[-1])
        scale = float(values.std()) if low < high else 0.0
        if (values != values.round()).any():
            return cls(name, "continuous", low, high, scale)
        return cls(name, "binary" if low >= 0 and high <= 1 else "integer", low, high, scale)
