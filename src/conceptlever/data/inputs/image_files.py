"""Decodes an image file into pixels: its mode, its bit depth, and which value is white."""

from pathlib import Path
from typing import IO

import numpy as np
from PIL import Image, ImageOps

from conceptlever.data.limits import MOST_PIXELS

# What decoding raises for a damaged file.
UNREADABLE = (OSError, ValueError, SyntaxError, Image.DecompressionBombError)


def decode(
    file: Path | IO[bytes],
    *,
    least_side: int | None = None,
    most_pixels: int = MOST_PIXELS,
    formats: tuple[str, ...] | None = None,
) -> Image.Image:
    """The file's image, turned upright by its EXIF tag. Raises one of `UNREADABLE`.

    An 8-bit image keeps its mode. A deeper one comes in mode "F", with values in [0, 1].

    Args:
        least_side: Lets a large JPEG decode far faster, at a fraction of its size but no smaller
            than this.
        formats: The only formats that Pillow may open.
    """
    with Image.open(file, formats=formats) as opened:
        if (pixels := opened.width * opened.height) > most_pixels:
            raise ValueError(f"it has {pixels:,} pixels, and the limit is {most_pixels:,}")
        if least_side:
            opened.draft(None, (least_side, least_side))
        return _scaled(ImageOps.exif_transpose(opened))


def resizable(image: Image.Image, channels: int) -> tuple[Image.Image, int]:
    """The image in a mode that Pillow resizes well ("RGB", "L" or "F"), and white in that mode."""
    image = _scaled(image)
    if image.mode == "F":
        return image, 1
    if image.has_transparency_data:
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
    return image.convert("RGB" if channels == 3 else "L"), 255


def _scaled(image: Image.Image) -> Image.Image:
    """Pillow's own conversion to 8 bits clips the deeper modes instead of scaling them."""
    if not image.mode.startswith(("I", "F")):
        return image
    white = 1 if image.mode == "F" else 65535
    pixels = np.asarray(image).astype(np.float32)
    low, high = pixels.min(), pixels.max()
    if not 0 <= low <= high <= white:
        raise ValueError(f"its values run from {low:g} to {high:g}, not within 0 to {white}")
    return Image.fromarray(pixels / white)
