"""The steps of an image's preprocessing, each given by a few plain values.

Libraries differ in how they round and interpolate. Each such choice is a field here, so that a
step gives the same pixels as the code that it stands for.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass
from fractions import Fraction
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from PIL import Image, ImageOps

from conceptlever.data.limits import MOST_PIXELS

Size = tuple[int, int]  # height and width
Point = tuple[float, float]  # down and across
# An image of mode "RGB", "L" or "F"; or an array H x W x C, of bytes or of floats with white at 1.
Pixels = Image.Image | np.ndarray

# `round` takes a half to the even side, as torchvision does.
ROUNDINGS: dict[str, Callable[[Any], int]] = {"down": math.floor, "nearest": round, "up": math.ceil}
FILTERS = {
    "pillow": ("bilinear", "bicubic", "lanczos", "nearest", "box", "hamming"),
    "torch bytes": ("bilinear", "bicubic"),
    "torch floats": ("bilinear", "bicubic", "nearest", "nearest-exact", "area"),
    "torch floats, rounded": ("bilinear", "bicubic", "area"),
}
# The weights of red, green and blue in torchvision's grey.
LUMA = np.array([0.2989, 0.587, 0.114], np.float32)


@dataclass(frozen=True)
class Fit:
    """Pillow's `ImageOps.fit`: resizes the largest central part that has the shape of `size`."""

    size: Size
    filter: str = "bicubic"

    def apply(self, pixels: Pixels) -> Pixels:
        return ImageOps.fit(as_image(pixels), self.size[::-1], _pillow_filter(self.filter))

    def locate(self, point: Point, before: Size) -> tuple[Point, Size]:
        """Where a point of an image of size `before` ends up, and the image's new size."""
        scale = max(new / old for new, old in zip(self.size, before, strict=True))
        y, x = ((point[k] - before[k] / 2) * scale + self.size[k] / 2 for k in (0, 1))
        return (y, x), self.size

    def __str__(self) -> str:
        return f"resize and centre crop to {_by(self.size)} ({self.filter})"


@dataclass(frozen=True)
class Resize:
    """Resizes the whole image.

    Attributes:
        mode: "exact" gives `size`. The others keep the aspect ratio: "cover" gives the smallest
            image that covers `size`, and "contain" the largest that fits into it.
        library: A key of `FILTERS`: Pillow, or torch's `interpolate` on that type of numbers.
        antialias: Applies only to torch's bilinear and bicubic filters.
        rounding: Of the side that `size` does not fix.
    """

    size: Size
    mode: str = "cover"
    filter: str = "bilinear"
    library: str = "pillow"
    antialias: bool = True
    rounding: str = "down"

    def size_after(self, before: Size) -> Size:
        if self.mode == "exact":
            return self.size
        scale = {"cover": max, "contain": min}[self.mode](map(Fraction, self.size, before))
        height, width = (max(1, ROUNDINGS[self.rounding](side * scale)) for side in before)
        return _allowed((height, width))

    def apply(self, pixels: Pixels) -> Pixels:
        size = self.size_after(size_of(pixels))
        if self.library == "pillow":
            return as_image(pixels).resize(size[::-1], _pillow_filter(self.filter))
        keeps_bytes = self.library != "torch floats" and as_array(pixels).dtype == np.uint8
        x = torch.tensor(as_array(pixels) if keeps_bytes else as_floats(pixels)).permute(2, 0, 1)
        x = x if self.library == "torch bytes" else x.float()
        antialias = self.antialias and self.filter in ("bilinear", "bicubic")
        x = F.interpolate(x[None], size, mode=self.filter, antialias=antialias)[0]
        return (x.round().clamp(0, 255).byte() if keeps_bytes else x).permute(1, 2, 0).numpy()

    def locate(self, point: Point, before: Size) -> tuple[Point, Size]:
        size = self.size_after(before)
        return (point[0] * size[0] / before[0], point[1] * size[1] / before[1]), size

    def __str__(self) -> str:
        target = f"to {_by(self.size)}"
        if self.mode != "exact":
            side = "shorter" if self.mode == "cover" else "longer"
            square = self.size[0] == self.size[1]
            target = (
                f"the {side} side to {self.size[0]}"
                if square
                else f"to {self.mode} {_by(self.size)}"
            )
        return f"resize {target} ({self.filter}{'' if self.antialias else ', no antialiasing'})"


@dataclass(frozen=True)
class CentreCrop:
    """Cuts out the centre, and pads where the image is too small.

    Attributes:
        size: Height and width; or "shorter" or "longer", for a square with that side of the image.
        rounding: Of the top and left margins that are cut off, which are half of the excess.
        pad_rounding: Of the top and left margins that are added.
        fill: The padding's value in each channel, from 0 to 1.
    """

    size: Size | str
    rounding: str = "nearest"
    pad_rounding: str = "down"
    fill: tuple[float, ...] = (0.0,)

    def apply(self, pixels: Pixels) -> Pixels:
        array = as_array(pixels)
        corner, (height, width) = self.locate((0, 0), size_of(pixels))
        top, left = map(int, corner)
        kept = array[max(-top, 0) :, max(-left, 0) :][:height, :width]
        if kept.shape[:2] == (height, width):
            return kept
        fill = np.array(self.fill[: array.shape[2]])
        if array.dtype == np.uint8 and np.allclose(255 * fill, (255 * fill).round(), 0, 0.01):
            fill = (255 * fill).round()
        else:
            kept = as_floats(kept)
        padded = np.full((height, width, array.shape[2]), fill, kept.dtype)
        padded[max(top, 0) :, max(left, 0) :][: len(kept), : kept.shape[1]] = kept
        return padded

    def locate(self, point: Point, before: Size) -> tuple[Point, Size]:
        size = self.size
        if isinstance(size, str):
            side = {"shorter": min, "longer": max}[size](before)
            size = _allowed((side, side))
        cut, added = ROUNDINGS[self.rounding], ROUNDINGS[self.pad_rounding]
        halves = ((new - old) / 2 for new, old in zip(size, before, strict=True))
        top, left = (added(half) if half > 0 else -cut(-half) for half in halves)
        return (point[0] + top, point[1] + left), size

    def __str__(self) -> str:
        if isinstance(self.size, str):
            return "pad to a square" if self.size == "longer" else "centre crop to a square"
        return f"centre crop to {_by(self.size)}"


@dataclass(frozen=True)
class Grey:
    """Turns colour into grey, which every channel of the result then holds.

    Attributes:
        library: "pillow", which rounds to bytes, or "torch floats".
    """

    library: str = "pillow"

    def apply(self, pixels: Pixels) -> Pixels:
        array = as_array(pixels)
        if array.shape[2] == 1:
            return pixels
        if self.library == "pillow" and array.dtype == np.uint8:
            return as_image(pixels).convert("L")
        return (as_floats(array) @ LUMA)[..., None]

    def locate(self, point: Point, before: Size) -> tuple[Point, Size]:
        return point, before

    def __str__(self) -> str:
        return "grey"


Step = Fit | Resize | CentreCrop | Grey
STEPS: dict[str, type[Step]] = {
    "fit": Fit,
    "resize": Resize,
    "centre_crop": CentreCrop,
    "grey": Grey,
}


def size_of(pixels: Pixels) -> Size:
    return (pixels.height, pixels.width) if isinstance(pixels, Image.Image) else pixels.shape[:2]


def as_array(pixels: Pixels) -> np.ndarray:
    return np.atleast_3d(np.asarray(pixels))


def as_floats(pixels: Pixels) -> np.ndarray:
    array = as_array(pixels)
    return array.astype(np.float32) / 255 if array.dtype == np.uint8 else array


def as_image(pixels: Pixels) -> Image.Image:
    if isinstance(pixels, Image.Image):
        return pixels
    if pixels.shape[2] == 1:
        return Image.fromarray(pixels[..., 0])
    # Pillow has no mode for floats in colour.
    whole = pixels if pixels.dtype == np.uint8 else (255 * pixels.clip(0, 1)).round()
    return Image.fromarray(whole.astype(np.uint8, copy=False))


def _pillow_filter(name: str) -> Image.Resampling:
    return Image.Resampling[name.upper()]


def _allowed(size: Size) -> Size:
    if math.prod(size) > MOST_PIXELS:
        raise ValueError(f"it is so narrow that preprocessing would make it {_by(size)} pixels")
    return size


def _by(size: Size) -> str:
    return f"{size[0]} x {size[1]}"
