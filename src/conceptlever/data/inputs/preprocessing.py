"""Turns an image into the array that a model takes: resized, cropped, and scaled to [0, 1]."""

from dataclasses import dataclass

import numpy as np
from PIL import Image, ImageOps

IMAGE_SIZE = 224
# What Pillow raises for a damaged file.
UNREADABLE = (OSError, ValueError, SyntaxError, Image.DecompressionBombError)


@dataclass(frozen=True)
class Preprocessing:
    """A bicubic resize until the image covers `size`, then a centre crop to `size`.

    Mean and standard deviation are not part of it. The model normalises its own inputs, so that
    attacks work on pixels in [0, 1].

    Attributes:
        size: Height and width, in pixels.
        channels: 3 for colour, 1 for grey.
    """

    size: tuple[int, int] = (IMAGE_SIZE, IMAGE_SIZE)
    channels: int = 3

    @classmethod
    def for_shape(cls, shape: tuple[int, ...]) -> "Preprocessing":
        channels, height, width = shape
        return cls((height, width), channels)

    @property
    def shape(self) -> tuple[int, int, int]:
        return (self.channels, *self.size)

    def apply(self, image: Image.Image) -> np.ndarray:
        """An image of any mode as C x H x W floats in [0, 1]."""
        image, white = _resizable(image, self.channels)
        height, width = self.size
        image = ImageOps.fit(image, (width, height), Image.Resampling.BICUBIC)
        pixels = np.atleast_3d(np.asarray(image, dtype=np.float32)).transpose(2, 0, 1)
        # Bicubic resizing overshoots at edges, and only 8-bit modes clip that themselves.
        return np.broadcast_to((pixels / white).clip(0, 1), self.shape)

    def decode(self, opened: Image.Image, most_pixels: int) -> np.ndarray:
        """Decode a file that `Image.open` gave, turn it upright by its EXIF tag, and `apply`.

        Raises one of `UNREADABLE` if the file is damaged or has more than `most_pixels`.
        """
        if (pixels := opened.width * opened.height) > most_pixels:
            raise ValueError(f"it has {pixels:,} pixels, and the limit is {most_pixels:,}")
        # A large JPEG decodes far faster at a fraction of its size.
        opened.draft(None, (2 * max(self.size),) * 2)
        return self.apply(ImageOps.exif_transpose(opened) or opened)


def _resizable(image: Image.Image, channels: int) -> tuple[Image.Image, int]:
    """The image in a mode that Pillow resizes well, and the value of white in that mode."""
    if image.mode.startswith(("I", "F")):
        # Pillow's own conversion to 8 bits clips these modes instead of scaling them.
        white = 1 if image.mode == "F" else 65535
        pixels = np.asarray(image).astype(np.float32)
        low, high = pixels.min(), pixels.max()
        if not 0 <= low <= high <= white:
            raise ValueError(f"its values run from {low:g} to {high:g}, not within 0 to {white}")
        return Image.fromarray(pixels), white
    if image.has_transparency_data:
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
    return image.convert("RGB" if channels == 3 else "L"), 255
