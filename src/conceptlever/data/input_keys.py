"""A 64-bit hash of each row's input. Equal inputs get equal keys, in any file and on any day."""

import hashlib
import os
from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any
from weakref import WeakKeyDictionary

import numpy as np
import torch
from torch import Tensor

from conceptlever.data.inputs.base import Inputs
from conceptlever.data.inputs.images import ImageArray, ImageFiles
from conceptlever.runtime.blocks import rows_per_block

# A file of more than three such blocks is known by its size and its first, middle and last block.
FILE_BLOCK_BYTES = 2**15
# A column with more values than this is continuous, unless they are all whole numbers.
MOST_DISCRETE_VALUES = 20

_KNOWN: WeakKeyDictionary[Inputs, np.ndarray] = WeakKeyDictionary()


def input_keys(inputs: Inputs) -> np.ndarray:
    """Each row's key. It depends on the source alone, not on a model's resizing or coding."""
    if inputs not in _KNOWN:
        _KNOWN[inputs] = _computed_keys(inputs)
    return _KNOWN[inputs]


def _computed_keys(inputs: Inputs) -> np.ndarray:
    if isinstance(inputs, ImageFiles):
        # The same files at another size need not be read again.
        for other, keys in list(_KNOWN.items()):
            if isinstance(other, ImageFiles) and other.paths is inputs.paths:
                return keys
        with ThreadPoolExecutor() as pool:
            return np.fromiter(pool.map(_file_key, inputs.paths), np.uint64)
    if isinstance(inputs, ImageArray):
        return keys_of(inputs.pixels)
    if cells := getattr(inputs, "cells", None):
        return keys_of(cell_matrix(cells))
    if (scanned := getattr(inputs, "item_keys", None)) is not None:
        return scanned
    blocks = torch.arange(len(inputs)).split(rows_per_block(int(np.prod(inputs.shape))))
    return np.concatenate([keys_of(inputs.take(rows)) for rows in blocks])


def keys_of(rows: Iterable[Any]) -> np.ndarray:
    """`key_of` each row."""
    return np.fromiter(map(key_of, _plain(rows) if isinstance(rows, Tensor) else rows), np.uint64)


def key_of(value: str | bytes | np.ndarray | Tensor) -> int:
    if isinstance(value, str):
        value = value.encode(errors="surrogatepass")
    elif not isinstance(value, bytes):
        value = (_plain(value) if isinstance(value, Tensor) else value).tobytes()
    return int.from_bytes(hashlib.blake2b(value, digest_size=8).digest(), "little")


def cell_matrix(cells: dict[str, Any]) -> np.ndarray:
    """A table's input columns, sorted by name, with a whole number standing in for each word."""
    columns = []
    for name in sorted(cells, key=str.casefold):
        if isinstance(column := cells[name], np.ndarray):
            with np.errstate(over="ignore"):
                columns.append(np.where(np.isnan(column), np.nan, column.astype(np.float32) + 0))
        else:
            # A float64 holds 53 bits exactly.
            words = keys_of(str(word).casefold() for word in column.categories) >> np.uint64(11)
            columns.append(np.append(words, np.nan)[column.codes])
    return np.stack(columns, axis=1, dtype=np.float64)


def has_few_combinations(columns: Iterable[np.ndarray]) -> bool:
    """Whether the columns are discrete, and their values combine in fewer ways than there are rows.

    Equal rows then arise by chance, and need not be copies.
    """
    combinations = 1
    for column in columns:
        values = np.unique(column)
        combinations *= len(values)
        continuous = len(values) > MOST_DISCRETE_VALUES and (np.nan_to_num(values) % 1).any()
        if continuous or combinations >= len(column):
            return False
    return True


def repeats_by_chance(inputs: Inputs) -> bool:
    """Whether these are rows of numbers for which `has_few_combinations` holds."""
    if cells := getattr(inputs, "cells", None):
        return has_few_combinations(cell_matrix(cells).T)
    values = getattr(inputs, "values", None)
    if inputs.kind != "numbers" or values is None:
        return False
    return has_few_combinations(column.numpy() for column in values.flatten(1).T)


def _plain(x: Tensor) -> np.ndarray:
    # Adding 0 turns -0.0 into 0.0.
    return (x.float() + 0 if x.is_floating_point() else x.long()).numpy()


def _file_key(path: Path) -> int:
    try:
        with path.open("rb") as file:
            size = os.fstat(file.fileno()).st_size
            if size <= 3 * FILE_BLOCK_BYTES:
                return key_of(file.read())
            parts = [str(size).encode()]
            for start in (0, size // 2, size - FILE_BLOCK_BYTES):
                file.seek(start)
                parts.append(file.read(FILE_BLOCK_BYTES))
            return key_of(b"".join(parts))
    except OSError:  # it is reported if its row is ever used
        return key_of("/".join(path.parts[-3:]))
