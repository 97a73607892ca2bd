"""Checks the arguments of `edit_representation` and `edit_through`."""

import math
from collections.abc import Sequence
from operator import index

import torch
from torch import Tensor

from conceptlever.core.errors import LeverError
from conceptlever.core.groups import sums_to_one

Groups = Sequence[Sequence[int]]


def check_finite(name: str, tensor: Tensor) -> None:
    """Refuse NaN and infinity. The two extremes show both, without a mask of the tensor's size."""
    if tensor.numel() and not all(map(math.isfinite, torch.aminmax(tensor.detach()))):
        raise LeverError(f"{name} holds NaN or infinity.")


def check_problem(z: Tensor, values: Tensor, strength: float) -> None:
    """Check the arguments that do not depend on the probe."""
    if z.ndim != 2 or not z.shape[1] or not z.is_floating_point():
        raise LeverError(f"z must be N x d floats, not {tuple(z.shape)} of {z.dtype}.")
    if values.ndim != 2 or len(values) != len(z):
        raise LeverError(
            f"values must be N x K, with a row for each of the {len(z)} rows of z, "
            f"not {tuple(values.shape)}."
        )
    if not 0 <= strength < math.inf:
        raise LeverError(f"strength must be finite and at least 0, not {strength}.")
    check_finite("z", z)


def check_linear_probe(weight: Tensor, bias: Tensor, concepts: int, features: int) -> None:
    """Check that the probe maps this many features to this many concepts."""
    if weight.shape != (concepts, features):
        raise LeverError(
            f"weight must be K x d, here {concepts} x {features} by the columns of values and "
            f"of z, not {tuple(weight.shape)}."
        )
    if bias.shape != (concepts,):
        raise LeverError(f"bias must have the shape ({concepts},), not {tuple(bias.shape)}.")
    check_finite("weight", weight)
    check_finite("bias", bias)


def group_numbers(groups: Groups | None, concepts: int, device: torch.device) -> Tensor | None:
    """Each column's group, counted from 1; 0 for a yes/no concept. None without any groups."""
    if groups is None or not len(groups):
        return None
    numbers = [0] * concepts
    for number, columns in enumerate(groups, start=1):
        try:
            columns = [index(column) for column in columns]
        except TypeError:
            raise LeverError(f"A group must be a list of columns, not {columns!r}.") from None
        if len(columns) < 2:
            raise LeverError(f"A group needs two columns or more, not {columns}.")
        for column in columns:
            if not 0 <= column < concepts:
                raise LeverError(f"A group names column {column}, of {concepts} counted from 0.")
            if numbers[column]:
                raise LeverError(f"Column {column} stands twice in groups.")
            numbers[column] = number
    return torch.tensor(numbers, device=device)


def checked_values(values: Tensor, group: Tensor | None, first_row: int = 0) -> Tensor:
    """Check the values. Where a group is set by a single 1, fill in 0 for its other columns."""
    values = values.to(torch.promote_types(values.dtype, torch.float32))
    known = values.detach().nan_to_num()
    low, high = torch.aminmax(known) if known.numel() else (0, 0)
    if low < 0 or high > 1:
        row, column = ((known < 0) | (known > 1)).nonzero()[0].tolist()
        raise LeverError(
            f"values must be probabilities in [0, 1], or NaN to leave a concept alone; row "
            f"{first_row + row}, column {column} holds {values[row, column].item():.9g}."
        )
    if group is None:
        return values

    blank = values.isnan()
    members = torch.bincount(group)
    empty = known.new_zeros(len(known), len(members))
    total = empty.index_add(1, group, known)
    blanks = empty.index_add(1, group, blank.to(known.dtype))
    used = blanks < members
    used[:, 0] = False
    partial = used & (blanks > 0)
    if partial.any():
        ones = empty.index_add(1, group, (known == 1).to(known.dtype))
        wrong = partial & ((ones != 1) | (blanks != members - 1))
        _refuse(wrong, values, group, first_row, "must be set whole, or by a single 1")
        values = values.masked_fill(blank & partial[:, group], 0.0)
    _refuse(used & ~sums_to_one(total), values, group, first_row, "must sum to 1")
    return values


def _refuse(wrong: Tensor, values: Tensor, group: Tensor, first_row: int, rule: str) -> None:
    if wrong.any():
        row, number = wrong.nonzero()[0].tolist()
        columns = (group == number).nonzero()[:, 0]
        held = ", ".join(f"{value:g}" for value in values[row, columns].tolist())
        raise LeverError(
            f"The group of columns {columns.tolist()} {rule}; row {first_row + row} holds {held}."
        )
