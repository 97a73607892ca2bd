"""A state is a dict of row-aligned tensors. These functions treat it as one table."""

from collections.abc import Sequence

import torch
from torch import Tensor

from conceptlever.runtime.blocks import rows_per_block

State = dict[str, Tensor]


def length(state: State) -> int:
    return len(next(iter(state.values())))


def take(state: State, rows: Tensor | slice) -> State:
    return {key: value[rows] for key, value in state.items()}


def join(states: Sequence[State]) -> State:
    return {key: torch.cat([state[key] for state in states]) for key in states[0]}


def floats_per_row(state: State) -> int:
    return sum(value.shape[1:].numel() for value in state.values())


def row_blocks(state: State, further_floats: int = 0, copies: int = 1) -> list[Tensor]:
    """Blocks of row indices that fit in memory, with `further_floats` a row and `copies` held."""
    rows = torch.arange(length(state), device=next(iter(state.values())).device)
    return list(rows.split(rows_per_block(floats_per_row(state) + further_floats, copies)))
