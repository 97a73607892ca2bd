"""Cases and attacks as PNG files."""

import torch
from torch import Tensor

from conceptlever.app.cases.cases import Case
from conceptlever.auditing.render.pictures import coloured, heat_of, png
from conceptlever.data.inputs.images import Images


def picture_of(case: Case, side: int) -> bytes:
    """The crop that the model sees. It is read afresh at this size, where the source allows."""
    inputs = case.inputs
    if isinstance(inputs, Images):
        channels, *size = inputs.shape
        height, width = (max(1, length * side // max(size)) for length in size)
        inputs = inputs.fitted_to((channels, height, width), ())
    return png(inputs.take(torch.tensor([case.row]))[0])


def heat_map(before: Tensor, after: Tensor) -> Tensor:
    """Black where no pixel moved, and palest where one moved most."""
    # The root keeps a few hot pixels from leaving all others black.
    return coloured(heat_of(before, after).sqrt())
