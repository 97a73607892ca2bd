"""Concatenates blocks of rows. A large result spills to disk, as a memory-mapped tensor.

The result is allocated once. A list of small tensors, each made between a block's large temporary
ones, can fragment the heap so badly that the process keeps gigabytes.
"""

import logging
import tempfile
from collections.abc import Iterable
from itertools import repeat

import numpy as np
import torch
from torch import Tensor

from conceptlever.models.state import State, length
from conceptlever.runtime.cache import cache_folder

MOST_HELD_BYTES = 2**24


def spilled_state(blocks: Iterable[State], rows: int) -> State:
    """Concatenate states that have `rows` rows in all. No gradient passes."""
    whole: State = {}
    start = 0
    for block in blocks:
        whole = whole or {key: _allocated(value, rows) for key, value in block.items()}
        for key, value in block.items():
            whole[key][start : start + len(value)] = value.detach()
        start += length(block)
    return whole


def spilled(blocks: Iterable[Tensor], rows: int) -> Tensor:
    return spilled_state(({"": block} for block in blocks), rows)[""]


def _allocated(like: Tensor, rows: int) -> Tensor:
    shape, row = (rows, *like.shape[1:]), bytes(like.shape[1:].numel() * like.element_size())
    if not like.is_cpu or rows * len(row) <= MOST_HELD_BYTES:
        return like.new_empty(shape)
    try:
        cache_folder().mkdir(parents=True, exist_ok=True)
        # The file has no name, so it goes with the tensor, or with a process that is killed.
        with tempfile.TemporaryFile(dir=cache_folder()) as file:
            # Written out in full, so that a full disk raises here, and not as a bus error later.
            file.writelines(repeat(row, rows))
            file.flush()
            return torch.from_numpy(np.memmap(file, mode="r+")).view(like.dtype).view(shape)
    except OSError as error:
        message = "Cannot write to %s: %s. Going on in memory."
        logging.getLogger(__name__).warning(message, cache_folder(), error.strerror)
        return like.new_empty(shape)
