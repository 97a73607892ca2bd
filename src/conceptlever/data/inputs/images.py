"""Images on disk or in memory, decoded and preprocessed a batch at a time."""

import hashlib
from abc import abstractmethod
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, Self, cast

import numpy as np
import torch
from PIL import Image
from torch import Tensor

from conceptlever.core.errors import LeverError, spelling
from conceptlever.data.inputs.base import (
    PIXEL_BOUNDS,
    InputKind,
    Inputs,
    describe_shape,
    is_image_shape,
)
from conceptlever.data.inputs.image_files import UNREADABLE, VERSION, decode, is_dicom
from conceptlever.data.inputs.preprocessing import Preprocessing

IMAGE_SUFFIXES = (
    *(".bmp", ".gif", ".jpeg", ".jpg", ".pgm", ".png", ".ppm", ".tif", ".tiff", ".webp"),
    *(".dcm", ".dicom", ".ima"),
)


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
            batch[place] = self._read(row)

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
        return replace(cast(Any, self), preprocessing=Preprocessing.for_shape(shape))

    def name(self, row: int) -> str:
        return self.names[row]

    @abstractmethod
    def _read(self, row: int) -> np.ndarray: ...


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
            try:
                status = path.stat()
            except OSError as error:
                raise LeverError(f"Cannot read the image {path}: {error.strerror}.") from error
            digest.update(repr((str(path), status.st_size, status.st_mtime_ns)).encode())
        return digest.hexdigest()

    def _read(self, row: int) -> np.ndarray:
        path = self.paths[row]
        try:
            image = decode(
                path, white_level=self.white_level, least_side=self.preprocessing.least_side
            )
            return self.preprocessing.apply(image)
        except UNREADABLE as error:
            raise LeverError(f"Cannot read the image {path}: {error}.") from error


@dataclass(frozen=True, eq=False, repr=False)
class ImageArray(Images):
    pixels: np.ndarray  # N x H x W x 3 bytes
    names: tuple[str, ...]
    preprocessing: Preprocessing

    def fingerprint(self) -> str:
        digest = hashlib.sha256(repr((self.preprocessing, self.pixels.shape)).encode())
        digest.update(np.ascontiguousarray(self.pixels).data)
        return digest.hexdigest()

    def _read(self, row: int) -> np.ndarray:
        return self.preprocessing.apply(Image.fromarray(self.pixels[row]))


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
