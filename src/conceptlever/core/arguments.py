"""Turns the containers that people pass (lists, tuples, arrays, pandas objects) into one form."""

from collections.abc import Iterable
from typing import Any

import numpy as np
import torch
from torch import Tensor

from conceptlever.core.errors import LeverError


def as_list(given: Any) -> list[Any]:
    """The items as plain Python values. A string or a single value becomes a list of one."""
    given = given.tolist() if hasattr(given, "tolist") else given
    if isinstance(given, str) or not isinstance(given, Iterable):
        return [given]
    return [item.item() if isinstance(item, np.generic) else item for item in given]


def as_tensor(given: Any, what: str, dtype: torch.dtype | None = None) -> Tensor:
    """The numbers in their order. `torch.as_tensor` would go by a Series' index instead."""
    try:
        given = given.to_numpy(copy=True) if hasattr(given, "to_numpy") else given
        return torch.as_tensor(given, dtype=dtype)
    except (TypeError, ValueError, RuntimeError) as error:
        raise LeverError(f"The {what} must be an array of numbers: {error}") from error
