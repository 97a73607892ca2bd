"""Brings the arguments of `smallest_flip` into one form, so that no solver needs to check them."""

import math
from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import torch
from numpy.typing import ArrayLike
from torch import Tensor

from conceptlever.core.errors import LeverError
from conceptlever.core.groups import sums_to_one
from conceptlever.solvers.flip.problem import FlipProblem


def checked_problem(
    weight: Tensor | ArrayLike,
    bias: Tensor | ArrayLike | None,
    concepts: Tensor | ArrayLike,
    target: Tensor | ArrayLike | None,
    margin: float | None,
    bounds: tuple[float, float] | None,
    groups: Sequence[Sequence[int]] | None,
) -> FlipProblem:
    """The problem that these arguments describe, or an error that says what is wrong."""
    weight, concepts = _tensor("weight", weight), _tensor("concepts", concepts)
    if not concepts.is_floating_point():
        concepts = concepts.to(torch.promote_types(weight.dtype, torch.float32))
    if concepts.dtype not in (torch.float32, torch.float64):
        raise LeverError(
            f"concepts are {concepts.dtype}, whose rounding would swamp the smallest flip. "
            "Convert the concepts and the head to float32."
        )
    if concepts.ndim != 2 or concepts.shape[1] == 0:
        raise LeverError(f"concepts must have shape N x K, not {tuple(concepts.shape)}.")
    if margin is not None and not 0 <= margin < math.inf:
        raise LeverError(f"margin must be None, or finite and at least 0, not {margin}.")
    weight, bias = _head(weight, bias, concepts)
    lower, upper = _box(bounds, concepts)
    return FlipProblem(
        weight=weight,
        bias=bias,
        concepts=concepts,
        target=None if target is None else checked_targets(target, len(weight), concepts),
        margin=None if margin is None else float(margin),
        lower=lower,
        upper=upper,
        groups=() if groups is None else _groups(groups, concepts),
    )


def with_rules(
    problem: FlipProblem,
    norm: float,
    locked: Sequence[int] | None,
    costs: Tensor | ArrayLike | None,
    exhaustive: bool,
) -> FlipProblem:
    """Add the threat model: which columns may change, and how a change is measured."""
    k = problem.concepts.shape[1]
    if norm not in (2, 1, math.inf, 0):
        raise LeverError(f"norm must be 2, 1, math.inf or 0, not {norm!r}.")
    index = _tensor("locked", () if locked is None else locked)
    if index.ndim != 1 or any(type(j) is not int or not 0 <= j < k for j in index.tolist()):
        raise LeverError(f"locked must list column numbers from 0 to {k - 1}, not {locked!r}.")
    prices = None if costs is None else _tensor("costs", costs).to(problem.concepts.device).double()
    if prices is not None:
        if prices.shape != (k,) or (prices <= 0).any():
            raise LeverError(f"costs must be {k} positive numbers, one for each column.")
        for group in problem.groups:
            if len(prices[list(group)].unique()) > 1:
                raise LeverError(f"The group of columns {list(group)} must have a single cost.")
    columns = tuple(sorted(set(index.tolist())))
    return replace(problem, norm=norm, locked=columns, costs=prices, exhaustive=exhaustive)


def _tensor(name: str, value: Tensor | ArrayLike) -> Tensor:
    if not isinstance(value, Tensor):
        try:
            # Torch takes neither read-only arrays nor negative strides.
            value = torch.from_numpy(np.require(value, requirements=["C", "W", "E"]))
        except (TypeError, ValueError) as error:
            raise LeverError(f"{name} must be a tensor or an array of numbers.") from error
    value = value.detach()
    # The extremes show any NaN or infinity, without a mask as large as the input.
    if value.numel() and not torch.stack(value.aminmax()).isfinite().all():
        where = tuple((~value.isfinite()).nonzero()[0].tolist())
        raise LeverError(f"{name} holds NaN or an infinite value, first at index {where}.")
    return value


def _head(
    weight: Tensor, bias: Tensor | ArrayLike | None, concepts: Tensor
) -> tuple[Tensor, Tensor]:
    n, k = concepts.shape
    if weight.ndim not in (1, 2) or weight.shape[-1] != k or weight.numel() == 0:
        raise LeverError(
            f"weight must have shape C x {k} for {k} concepts, not {tuple(weight.shape)}."
        )
    dtype = torch.promote_types(weight.dtype, concepts.dtype)
    weight = weight.reshape(-1, k).to(concepts.device, dtype)
    c = len(weight)
    bias = weight.new_zeros(c) if bias is None else _tensor("bias", bias).to(weight)
    if c == 1 and bias.shape in ((), (n,)):
        bias = bias.reshape(-1, 1)
    if bias.shape not in ((c,), (1, c), (n, c)):
        raise LeverError(f"bias must have shape ({c},) or ({n}, {c}), not {tuple(bias.shape)}.")
    bias = bias.reshape(-1, c)
    if c == 1:  # a single logit is class 1's lead over a class 0 whose logit is 0
        weight = torch.cat([torch.zeros_like(weight), weight])
        bias = torch.cat([torch.zeros_like(bias), bias], dim=1)
    return weight, bias


def checked_targets(target: Tensor | ArrayLike, classes: int, concepts: Tensor) -> Tensor:
    target = _tensor("target", target).to(concepts.device)
    if target.shape not in ((), (len(concepts),)):
        raise LeverError(
            f"target must be one class, or one for each of the {len(concepts)} rows, "
            f"not shape {tuple(target.shape)}."
        )
    whole = target.long()
    wrong = (whole != target) | (whole < 0) | (whole >= classes)
    if wrong.any():
        raise LeverError(
            f"target {target[wrong][0].item()} is out of range: "
            f"the classes are the whole numbers from 0 to {classes - 1}."
        )
    return whole.expand(len(concepts))


def _box(bounds: tuple[float, float] | None, concepts: Tensor) -> tuple[Tensor, Tensor]:
    try:
        low, high = (-math.inf, math.inf) if bounds is None else map(float, bounds)
    except (TypeError, ValueError) as error:
        raise LeverError(f"bounds must be None or two numbers, not {bounds!r}.") from error
    if not low <= high:
        raise LeverError(f"bounds must be (lower, upper) with lower ≤ upper, not {bounds!r}.")
    lower, upper = (concepts.new_full(concepts.shape[1:], bound) for bound in (low, high))
    if len(concepts):
        least, most = concepts.aminmax()
        if least < lower[0] or most > upper[0]:
            raise LeverError(
                f"concepts range from {least.item()} to {most.item()}, outside the bounds "
                f"({low}, {high}). Pass probabilities, other bounds, or bounds=None."
            )
    return lower, upper


def _groups(groups: Sequence[Sequence[int]], concepts: Tensor) -> tuple[tuple[int, ...], ...]:
    k = concepts.shape[1]
    seen: set[int] = set()
    checked = []
    for group in groups:
        index = _tensor("groups", group)
        if index.ndim != 1 or not len(index) or index.is_floating_point():
            raise LeverError(f"groups must be lists of column numbers, but one is {group!r}.")
        columns = index.long().tolist()
        for column in columns:
            if not 0 <= column < k:
                raise LeverError(f"groups name column {column}, but columns run from 0 to {k - 1}.")
            if column in seen:
                raise LeverError(f"groups overlap: column {column} is named twice.")
            seen.add(column)
        total = concepts[:, columns].sum(dim=1)
        wrong = (~sums_to_one(total)).nonzero()
        if len(wrong):
            row = int(wrong[0])
            raise LeverError(
                f"The group of columns {columns} must sum to 1, "
                f"but sums to {total[row]:.6g} in row {row}."
            )
        checked.append(tuple(columns))
    return tuple(checked)
