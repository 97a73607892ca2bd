"""Images on disk or in memory, decoded and scaled a batch at a time."""

import hashlib
from abc import abstractmethod
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Self, cast

import numpy as np
import torch
from PIL import Image, ImageOps
from torch import Tensor

from conceptlever.core.errors import LeverError
from conceptlever.data.inputs.base import Inputs
from conceptlever.data.limits import MOST_PIXELS

IMAGE_SUFFIXES = (".bmp", ".gif", ".jpeg", ".jpg", ".pgm", ".png", ".ppm", ".tif", ".tiff", ".webp")
IMAGE_SIZE = 224
UNREADABLE = (OSError, ValueError, SyntaxError, Image.DecompressionBombError)


class Images(Inputs):
    """Images as floats in [0, 1], scaled until they cover `size` and cropped to its centre.

    Attributes:
        names: Each image as its source names it.
        size: Height and width.
    """

    names: tuple[str, ...]
    size: tuple[int, int]
    channels: int

    def __len__(self) -> int:
        return len(self.names)

    def take(self, rows: Tensor) -> Tensor:
        batch = np.empty((len(rows), *self.shape), dtype=np.float32)

        def fill(place: int, row: int) -> None:
            batch[place] = self._read(row)

        # Pillow releases the interpreter lock while it decodes and scales.
        with ThreadPoolExecutor() as pool:
            list(pool.map(fill, range(len(rows)), rows.tolist()))
        return torch.from_numpy(batch)

    @property
    def shape(self) -> tuple[int, ...]:
        return (self.channels, *self.size)

    @property
    def bounds(self) -> tuple[float, float]:
        return (0.0, 1.0)

    def fitted_to(self, shape: tuple[int, ...], columns: tuple[str, ...]) -> Self:
        if len(shape) != 3 or shape[0] not in (1, 3):
            takes = f"inputs of shape {shape}" if shape else "text"
            raise LeverError(f"The model takes {takes}, but the data has images.")
        return replace(cast(Any, self), channels=shape[0], size=(shape[1], shape[2]))

    def name(self, row: int) -> str:
        return self.names[row]

    @abstractmethod
    def _read(self, row: int) -> np.ndarray: ...


@dataclass(frozen=True, eq=False, repr=False)
class ImageFiles(Images):
    paths: tuple[Path, ...]
    names: tuple[str, ...]
    size: tuple[int, int] = (IMAGE_SIZE, IMAGE_SIZE)
    channels: int = 3

    @classmethod
    def checked(cls, paths: Sequence[Path], names: Sequence[str]) -> "ImageFiles":
        """Make sure that the files exist, so that a long run does not stop halfway."""
        if missing := [path for path in paths if not is_file(path)]:
            more = f" In all, {len(missing)} of {len(paths)} are." if len(missing) > 1 else ""
            raise LeverError(f"The image {missing[0]} is missing.{more}")
        return cls(tuple(path.absolute() for path in paths), tuple(names))

    def fingerprint(self) -> str:
        digest = hashlib.sha256(repr(self.shape).encode())
        for path in self.paths:
            try:
                status = path.stat()
            except OSError as error:
                raise LeverError(f"Cannot read the image {path}: {error.strerror}.") from error
            digest.update(repr((str(path), status.st_size, status.st_mtime_ns)).encode())
        return digest.hexdigest()

    def _read(self, row: int) -> np.ndarray:
        path = self.paths[row]
        try:
            with Image.open(path) as stored:
                return decoded(stored, self.shape, MOST_PIXELS)
        except UNREADABLE as error:
            raise LeverError(f"Cannot read the image {path}: {error}.") from error


@dataclass(frozen=True, eq=False, repr=False)
class ImageArray(Images):
    pixels: np.ndarray  # N x H x W x 3 bytes
    names: tuple[str, ...]
    size: tuple[int, int]
    channels: int = 3

    def fingerprint(self) -> str:
        digest = hashlib.sha256(repr((self.shape, self.pixels.shape)).encode())
        digest.update(np.ascontiguousarray(self.pixels).data)
        return digest.hexdigest()

    def _read(self, row: int) -> np.ndarray:
        return pixels_of(Image.fromarray(self.pixels[row]), self.shape)


def decoded(stored: Image.Image, shape: tuple[int, ...], most_pixels: int) -> np.ndarray:
    """`pixels_of` an image that has just been opened, upright. Raises one of `UNREADABLE`."""
    if (pixels := stored.width * stored.height) > most_pixels:
        raise ValueError(f"it has {pixels:,} pixels, and the limit is {most_pixels:,}")
    # A large JPEG decodes far faster at a fraction of its size.
    stored.draft(None, (2 * max(shape[1:]),) * 2)
    return pixels_of(ImageOps.exif_transpose(stored) or stored, shape)


def pixels_of(image: Image.Image, shape: tuple[int, ...]) -> np.ndarray:
    """An image of any mode as floats in [0, 1], scaled and cropped to C x H x W."""
    image, white = _plain(image, shape[0])
    image = ImageOps.fit(image, (shape[2], shape[1]), Image.Resampling.BICUBIC)
    pixels = np.atleast_3d(np.asarray(image, dtype=np.float32)).transpose(2, 0, 1)
    # Bicubic scaling overshoots at edges, and only 8-bit modes clip that themselves.
    return np.broadcast_to((pixels / white).clip(0, 1), shape)


def images_in(folder: Path) -> list[Path]:
    return [path for path in paths_in(folder) if path.suffix.lower() in IMAGE_SUFFIXES]


def paths_in(folder: Path) -> list[Path]:
    """All that is in a folder and below it, by name, without what is hidden."""
    return sorted(
        path
        for path in folder.rglob("*")
        if not any(part.startswith(".") for part in path.relative_to(folder).parts)
    )


def is_file(path: Path) -> bool:
    """As `Path.is_file`, but also false where the name is too long or the folder is locked."""
    try:
        return path.is_file()
    except OSError:
        return False


def _plain(image: Image.Image, channels: int) -> tuple[Image.Image, int]:
    """The image in a mode that scales well, and the value that white has in that mode."""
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
