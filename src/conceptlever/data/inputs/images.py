"""Images on disk or in memory, decoded and preprocessed a batch at a time."""

import hashlib
import os
import threading
from abc import abstractmethod
from collections.abc import Collection, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Self

import numpy as np
import torch
from PIL import ExifTags, Image, ImageOps
from torch import Tensor

from conceptlever.core.errors import LeverError, spelling
from conceptlever.core.schema import Schema
from conceptlever.data.inputs.base import (
    PIXEL_BOUNDS,
    InputKind,
    Inputs,
    describe_shape,
    is_image_shape,
    spread_rows,
)
from conceptlever.data.inputs.image_files import UNREADABLE, VERSION, decode, is_dicom, scaled
from conceptlever.data.inputs.preprocessing import Preprocessing, in_rgb

IMAGE_SUFFIXES = (
    *(".bmp", ".gif", ".jpeg", ".jpg", ".pgm", ".png", ".ppm", ".tif", ".tiff", ".webp"),
    *(".dcm", ".dicom", ".ima"),
)

# Two threads must not read one PIL image's file at once.
LOADING = threading.Lock()


class Images(Inputs):
    """Images that are decoded and preprocessed only when a batch is asked for.

    Attributes:
        names: Each image as its source names it.
    """

    kind: InputKind = "images"
    names: tuple[str, ...]
    preprocessing: Preprocessing

    def __len__(self) -> int:
        return len(self.names)

    def take(self, rows: Tensor) -> Tensor:
        batch = np.empty((len(rows), *self.shape), dtype=np.float32)

        def fill(place: int, row: int) -> None:
            try:
                batch[place] = self.preprocessing.apply(self._open(row, self.preprocessing))
            except LeverError:
                raise
            except UNREADABLE as error:
                raise self._unreadable(row, error) from error

        # Pillow releases the interpreter lock while it decodes and resizes. The threads must
        # spell arguments in messages as this one does.
        with ThreadPoolExecutor(initializer=spelling.set, initargs=(spelling.get(),)) as pool:
            list(pool.map(fill, range(len(rows)), rows.tolist()))
        return torch.from_numpy(batch)

    @property
    def shape(self) -> tuple[int, ...]:
        return self.preprocessing.shape

    @property
    def bounds(self) -> tuple[float, float]:
        return PIXEL_BOUNDS

    def aligned_to(self, shape: tuple[int, ...], columns: tuple[str, ...]) -> Self:
        if not is_image_shape(shape):
            raise LeverError(f"The model takes {describe_shape(shape)}, but the data has images.")
        return self.preprocessed_by(Preprocessing.for_shape(shape))

    def for_model(self, schema: Schema) -> Self:
        fitted = self.aligned_to(schema.input_shape, schema.input_columns)
        steps = Preprocessing.of(schema)
        # Equal steps may still know that the user stated their size.
        return self if steps == self.preprocessing else fitted.preprocessed_by(steps)

    def sample_images(self, count: int) -> list[Image.Image]:
        samples, whole = [], Preprocessing(own_steps=(), upright=False)
        for row in spread_rows(len(self), count):
            with suppress(*UNREADABLE):  # it is reported if its row is ever used
                samples.append(in_rgb(self._open(row, whole)))
        return samples

    def name(self, row: int) -> str:
        return self.names[row]

    @abstractmethod
    def _open(self, row: int, steps: Preprocessing) -> Image.Image:
        """The image, decoded as these steps need it."""

    def _unreadable(self, row: int, error: Exception) -> LeverError:
        return LeverError(f"Cannot read the image {self.name(row)}: {error}.")


@dataclass(frozen=True, eq=False, repr=False)
class ImageFiles(Images):
    paths: tuple[Path, ...]
    names: tuple[str, ...]
    preprocessing: Preprocessing = field(default_factory=Preprocessing)
    white_level: float | None = None

    @classmethod
    def checked(cls, paths: Sequence[Path], names: Sequence[str]) -> "ImageFiles":
        """Check first that the files exist, so that a long run does not stop halfway."""
        if missing := [path for path in paths if not is_file(path)]:
            more = f" In all, {len(missing)} of {len(paths)} are." if len(missing) > 1 else ""
            raise LeverError(f"The image {missing[0]} is missing.{more}")
        return cls(tuple(path.absolute() for path in paths), tuple(names))

    def fingerprint(self) -> str:
        digest = hashlib.sha256(repr((self.preprocessing, self.white_level, VERSION)).encode())
        for path in self.paths:
            status = _status(path)
            digest.update(repr((str(path), status.st_size, status.st_mtime_ns)).encode())
        return digest.hexdigest()

    def cache_keys(self, rows: Tensor) -> list[bytes]:
        decoding = repr((self.preprocessing, self.white_level, VERSION)).encode()
        return [decoding + _file_key(self.paths[row]) for row in rows.tolist()]

    def first_turned(self) -> str | None:
        """The name of a file that has an EXIF rotation, among a few hundred that are looked at."""
        for row in spread_rows(len(self), 200):
            with (
                suppress(*UNREADABLE),
                Image.open(self.paths[row], formats=("JPEG", "WEBP")) as image,
            ):
                if image.getexif().get(ExifTags.Base.Orientation, 1) > 1:
                    return self.names[row]
        return None

    def _open(self, row: int, steps: Preprocessing) -> Image.Image:
        return decode(
            self.paths[row],
            white_level=self.white_level,
            least_side=steps.least_side,
            upright=steps.upright,
        )

    def _unreadable(self, row: int, error: Exception) -> LeverError:
        return LeverError(f"Cannot read the image {self.paths[row]}: {error}.")


@dataclass(frozen=True, eq=False, repr=False)
class ImageArray(Images):
    pixels: np.ndarray  # N x H x W x 3 bytes
    names: tuple[str, ...]
    preprocessing: Preprocessing

    def fingerprint(self) -> str:
        digest = hashlib.sha256(repr((self.preprocessing, self.pixels.shape)).encode())
        digest.update(np.ascontiguousarray(self.pixels).data)
        return digest.hexdigest()

    def cache_keys(self, rows: Tensor) -> list[bytes]:
        decoding = repr((self.preprocessing, self.pixels.shape[1:])).encode()
        digests = (hashlib.sha256(self.pixels[row].tobytes()).digest() for row in rows.tolist())
        return [decoding + digest for digest in digests]

    def _open(self, row: int, steps: Preprocessing) -> Image.Image:
        return Image.fromarray(self.pixels[row])


@dataclass(frozen=True, eq=False, repr=False)
class GivenImages(Images):
    """Paths and PIL images, as `predict` takes them."""

    images: tuple[Any, ...]
    names: tuple[str, ...]
    preprocessing: Preprocessing
    white_level: float | None

    @classmethod
    def from_argument(cls, x: Any, schema: Schema) -> "GivenImages | None":
        """None if `x` is neither such an image nor a list of them."""
        kinds = (str, os.PathLike, Image.Image)
        images = (x,) if isinstance(x, kinds) else x
        if not isinstance(images, Collection) or getattr(images, "ndim", 1) != 1:
            return None
        if not any(isinstance(image, kinds) for image in images):
            return None
        if not all(isinstance(image, kinds) for image in images):
            raise LeverError("Each input must be a path or a PIL image, if any is.")
        names = (
            f"at index {k}" if isinstance(i, Image.Image) else str(i) for k, i in enumerate(images)
        )
        return cls(tuple(images), tuple(names), Preprocessing.of(schema), schema.white_level)

    def _open(self, row: int, steps: Preprocessing) -> Image.Image:
        image = self.images[row]
        if not isinstance(image, Image.Image):
            path = Path(image).expanduser()
            return decode(
                path,
                white_level=self.white_level,
                least_side=steps.least_side,
                upright=steps.upright,
            )
        with LOADING:
            ready = scaled(image, self.white_level).copy()
        return ImageOps.exif_transpose(ready) if steps.upright else ready


def _status(path: Path) -> os.stat_result:
    try:
        return path.stat()
    except OSError as error:
        raise LeverError(f"Cannot read the image {path}: {error.strerror}.") from error


def _file_key(path: Path) -> bytes:
    """`cp -p` and `tar` set a file's modification time, but not its change time or its inode."""
    status = _status(path)
    times = (status.st_mtime_ns, status.st_ctime_ns)
    return repr((os.path.normpath(path), status.st_ino, status.st_size, times)).encode()


def images_in(folder: Path) -> list[Path]:
    return [path for path in paths_in(folder) if is_image(path)]


def is_image(path: Path) -> bool:
    """By its suffix; or for DICOM, which is often named `IM0001` or by a UID, by its content."""
    if path.suffix[1:].isalpha() or path.name == "DICOMDIR":
        return path.suffix.lower() in IMAGE_SUFFIXES
    return is_dicom_file(path)


def is_dicom_file(path: Path) -> bool:
    if not is_file(path):
        return False
    with suppress(OSError), path.open("rb") as file:
        return is_dicom(file.read(132))
    return False


def paths_in(folder: Path) -> list[Path]:
    """All files and folders below `folder`, sorted by name. Hidden ones are left out."""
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
