"""The one check that the probabilities of a categorical concept, a *group* of columns, sum to 1."""

from typing import TypeVar

import numpy as np
from torch import Tensor

Totals = TypeVar("Totals", Tensor, np.ndarray)

# Wide enough for probabilities that were written with two decimals, such as 0.33, 0.33 and 0.33.
SUM_TOLERANCE = 0.025
# A sum that moves by no more than this counts as unchanged: it is the noise of float arithmetic,
# or of four decimals.
SUM_NOISE = 1e-3


def sums_to_one(totals: Totals) -> Totals:
    """Which of these sums of a group's columns are accepted as 1. NaN is not."""
    return abs(totals - 1) <= SUM_TOLERANCE
