"""Cases and attacks as PNG files."""

import base64
import io

import torch
from matplotlib import colormaps
from PIL import Image
from torch import Tensor

from conceptlever.app.cases import Case
from conceptlever.data.images import Images


def picture_of(case: Case, side: int) -> bytes:
    """The crop that the model sees. It is read afresh at this size, where the source allows."""
    inputs = case.inputs
    if isinstance(inputs, Images):
        height, width = (max(1, length * side // max(inputs.size)) for length in inputs.size)
        inputs = inputs.fitted_to((inputs.channels, height, width), ())
    return _png(inputs.take(torch.tensor([case.row]))[0])


def heat_map(before: Tensor, after: Tensor) -> Tensor:
    """Black where no pixel moved, and palest where one moved most."""
    heat = (after - before).abs().amax(0).cpu()
    # The root keeps a few hot pixels from leaving all others black.
    colours = colormaps["inferno"]((heat / heat.max()).sqrt().numpy())
    return torch.from_numpy(colours[..., :3]).permute(2, 0, 1)


def data_url(image: Tensor) -> str:
    return f"data:image/png;base64,{base64.b64encode(_png(image)).decode()}"


def _png(image: Tensor) -> bytes:
    pixels = (image.clamp(0, 1).expand(3, -1, -1).permute(1, 2, 0) * 255).round().byte()
    file = io.BytesIO()
    Image.fromarray(pixels.cpu().numpy()).save(file, "PNG", compress_level=1)
    return file.getvalue()
