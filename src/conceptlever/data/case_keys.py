"""Recognises a reviewed case among a data set's rows, whichever way it was given."""

from pathlib import Path

import numpy as np
import torch
from PIL.Image import Image

from conceptlever.data.input_keys import input_keys, keys_of
from conceptlever.data.inputs.base import Inputs, TensorInputs
from conceptlever.data.inputs.images import GivenImages, ImageFiles
from conceptlever.data.inputs.selection import Selection
from conceptlever.runtime.blocks import rows_per_block
from conceptlever.runtime.progress import track


def case_keys(inputs: Inputs) -> np.ndarray:
    """As `input_keys`, but a table's rows go by their encoding, which a DataFrame has too."""
    if isinstance(inputs, Selection):
        return np.concatenate([case_keys(source)[rows.numpy()] for source, rows in inputs.parts])
    if isinstance(inputs, TensorInputs):
        return _decoded_keys(inputs)
    return input_keys(_as_files(inputs) or inputs)


def comparable_keys(cases: Selection, inputs: Inputs) -> tuple[np.ndarray, np.ndarray]:
    """Keys for both, which are equal where a case is one of the inputs."""
    if all(
        source is inputs or (_as_files(source) and isinstance(inputs, ImageFiles))
        for source, _ in cases.parts
    ):
        return case_keys(cases), case_keys(inputs)
    # A tensor can be told from a file only by decoding the file.
    return _decoded_keys(cases), _decoded_keys(inputs)


def _as_files(inputs: Inputs) -> ImageFiles | None:
    if not isinstance(inputs, GivenImages):
        return inputs if isinstance(inputs, ImageFiles) else None
    paths = [getattr(i, "filename", "") if isinstance(i, Image) else i for i in inputs.images]
    if not all(paths):
        return None
    return ImageFiles(tuple(Path(path).expanduser() for path in paths), inputs.names)


def _decoded_keys(inputs: Inputs) -> np.ndarray:
    blocks = torch.arange(len(inputs)).split(rows_per_block(int(np.prod(inputs.shape))))
    return np.concatenate([keys_of(inputs.take(rows)) for rows in track(blocks, "Reading inputs")])
