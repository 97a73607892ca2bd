"""A state is a dict of row-aligned tensors. These functions treat it as one table."""

from collections.abc import Sequence

import torch
from torch import Tensor

State = dict[str, Tensor]

# The number of floats that one chunk of work may hold.
CHUNK_FLOATS = 2**22


def length(state: State) -> int:
    return len(next(iter(state.values())))


def take(state: State, rows: Tensor | slice) -> State:
    return {key: value[rows] for key, value in state.items()}


def join(states: Sequence[State]) -> State:
    return {key: torch.cat([state[key] for state in states]) for key in states[0]}


def chunk_size(state: State, floats_per_row: int = 0) -> int:
    """How many rows fit in a chunk, if each brings so many further floats."""
    size = sum(value.shape[1:].numel() for value in state.values()) + floats_per_row
    return max(1, CHUNK_FLOATS // size)


def chunks(state: State, floats_per_row: int = 0, copies: int = 1) -> list[Tensor]:
    """Row indices in chunks that are small enough to be held `copies` times."""
    rows = torch.arange(length(state), device=next(iter(state.values())).device)
    return list(rows.split(max(1, chunk_size(state, floats_per_row) // copies)))
