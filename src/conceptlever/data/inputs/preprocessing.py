"""Turns an image into the array that a model takes: resized, cropped, and scaled to [0, 1]."""

from dataclasses import dataclass

import numpy as np
from PIL import Image, ImageOps

from conceptlever.data.inputs.image_files import resizable

IMAGE_SIZE = 224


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

    @property
    def least_side(self) -> int:
        """The size at which a larger JPEG may be decoded."""
        return 2 * max(self.size)

    def apply(self, image: Image.Image) -> np.ndarray:
        """An image of any mode as C x H x W floats in [0, 1]."""
        image, white = resizable(image, self.channels)
        height, width = self.size
        image = ImageOps.fit(image, (width, height), Image.Resampling.BICUBIC)
        pixels = np.atleast_3d(np.asarray(image, dtype=np.float32)).transpose(2, 0, 1)
        # Bicubic resizing overshoots at edges, and only 8-bit modes clip that themselves.
        return np.broadcast_to((pixels / white).clip(0, 1), self.shape)
