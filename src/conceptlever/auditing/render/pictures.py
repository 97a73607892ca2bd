"""Images as PNG files and data URLs, and heat maps of their changes."""

import base64
import io

import torch
from matplotlib import colormaps
from PIL import Image
from torch import Tensor

HEAT = "inferno"
THUMBNAIL = 112


def png(image: Tensor, small: bool = False) -> bytes:
    """Encode a C x H x W image: if `small` as a compact thumbnail, else in full and quickly."""
    pixels = (image.clamp(0, 1).expand(3, -1, -1).permute(1, 2, 0) * 255).round().byte()
    picture, file = Image.fromarray(pixels.cpu().numpy()), io.BytesIO()
    if small:
        picture.thumbnail((THUMBNAIL, THUMBNAIL))
    picture.save(file, "PNG", compress_level=6 if small else 1)
    return file.getvalue()


def data_url(image: Tensor, small: bool = False) -> str:
    return f"data:image/png;base64,{base64.b64encode(png(image, small)).decode()}"


def heat_of(before: Tensor, after: Tensor) -> Tensor:
    """How far each pixel moved (H x W), in the channel in which it moved most."""
    return (after - before).abs().amax(0).cpu()


def coloured(heat: Tensor) -> Tensor:
    """An image that is black where the heat is 0, and palest where it is greatest."""
    colours = colormaps[HEAT]((heat / heat.max()).numpy())
    return torch.from_numpy(colours[..., :3]).permute(2, 0, 1)
