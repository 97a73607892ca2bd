"""What a flip solver proposes, and what the caller gets once that has been checked."""

import math
from dataclasses import dataclass
from typing import Self

import numpy as np
import torch
from torch import Tensor

from conceptlever.core.status import Status
from conceptlever.core.tabular import Tabular


@dataclass(frozen=True)
class Flip(Tabular):
    """The smallest flip of each of N rows.

    The methods "single" and "pinv" return their change whether or not it works. It counts as
    "solved" only if it is both `reached` and `in_range`.

    Attributes:
        delta: N x K. The change to add to the concepts; zero where there is none.
        distance: N. The norm of `delta`; 0 if the row is there already, inf if it has no flip.
        lower_bound: N. No shorter change flips the row, even with margin 0.
        target: N. The class that was asked for, or else the one reached, or -1 if none was.
        status: N `Status` strings. The exact method leaves "not_found" for a row whose best lead
            is a tie to within rounding, so that neither a flip nor its absence can be shown.
        reached: N. Whether the head gives the target, or another class, after the change.
        in_range: N. Whether the changed concepts keep their bounds and their groups' sums.
    """

    delta: Tensor
    distance: Tensor
    lower_bound: Tensor
    target: Tensor
    status: np.ndarray
    reached: Tensor
    in_range: Tensor

    @classmethod
    def none(cls, concepts: Tensor) -> Self:
        """A result to fill in, in which nothing has been found yet."""
        n = len(concepts)
        return cls(
            delta=concepts.new_zeros(concepts.shape),
            distance=concepts.new_full((n,), math.inf),
            lower_bound=concepts.new_zeros(n),
            target=concepts.new_full((n,), -1, dtype=torch.long),
            status=np.full(n, Status.NOT_FOUND, dtype=f"U{max(map(len, Status))}"),
            reached=concepts.new_zeros(n, dtype=torch.bool),
            in_range=concepts.new_ones(n, dtype=torch.bool),
        )


@dataclass(frozen=True)
class Proposal:
    """A solver's changes for N rows, before they are verified on the head."""

    delta: Tensor  # N x K, float64; zero where nothing was found
    lower_bound: Tensor  # N, float64, for margin 0
    optimal: Tensor  # N, bool: the solver converged
    unreachable: Tensor  # N, bool: it is proven that no allowed change flips the row
