"""Decodes an image file into pixels: its format, its bit depth, and which value is white."""

import io
import re
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO, Any

import numpy as np
from PIL import Image, ImageOps, TiffImagePlugin

from conceptlever.data.inputs.dicom import read_dicom
from conceptlever.data.inputs.white_level import StoredPixels
from conceptlever.data.limits import MOST_PIXELS, check_pixels

File = Path | IO[bytes]

# Part of the cache's key. Raise it when a file comes to give other pixels than it did.
VERSION = 1
# What decoding raises for a damaged file.
UNREADABLE = (OSError, ValueError, SyntaxError, Image.DecompressionBombError)
# Pillow's names for the layout of 16-bit colour, with its byte order: big, little or native.
DEEP_COLOUR = re.compile(r"(RGB[AX]?;16)([BLN])")
OTHER_ORDER = {"B": "L", "L": "B", "N": "B" if sys.byteorder == "little" else "L"}

# Pillow opens a 16-bit white-is-zero TIFF only if it is little-endian. ImageJ's are big-endian.
TiffImagePlugin.OPEN_INFO.setdefault((b"MM", 0, (1,), 1, (16,), ()), ("I;16B", "I;16B"))


def decode(
    file: File,
    *,
    white_level: float | None = None,
    least_side: int | None = None,
    upright: bool = True,
    most_pixels: int = MOST_PIXELS,
    formats: tuple[str, ...] | None = None,
) -> Image.Image:
    """The file's image, turned by its EXIF tag if `upright`. Raises one of `UNREADABLE`.

    Grey of more than 8 bits, and grey DICOM, come in mode "F", with values in [0, 1].

    Args:
        white_level: The stored value that is white, if the file has more than 8 bits. By default
            the file's own word is taken.
        least_side: Lets a large JPEG decode far faster, at a fraction of its size but no smaller
            than this.
        formats: The only formats that Pillow may open.
    """
    with _opened(file, white_level, most_pixels, formats) as image:
        if isinstance(image, StoredPixels):
            return image.image(white_level)
        # Without a stated level, colour keeps its high bytes, as in any program that uses Pillow.
        if (white_level or _is_deep_grey(image)) and (stored := _stored_pixels(image, file)):
            image = _with_exif(stored.image(white_level), image)
        if least_side:
            image.draft(None, (least_side, least_side))
        return ImageOps.exif_transpose(image) if upright else image.copy()


def stored_pixels(path: Path, white_level: float | None) -> StoredPixels | None:
    """The values that `decode` scales by a white level; None if the file needs none."""
    with _opened(path, white_level, MOST_PIXELS, None) as image:
        return image if isinstance(image, StoredPixels) else _stored_pixels(image, path)


def scaled(image: Image.Image, white_level: float | None = None) -> Image.Image:
    """Grey of more than 8 bits in mode "F" within [0, 1]; any other image as it is."""
    # Pillow's own conversion to 8 bits clips these modes instead of scaling them.
    return _deep_grey(image).image(white_level) if _is_deep_grey(image) else image


def resizable(image: Image.Image, channels: int) -> Image.Image:
    """The image in a mode that Pillow resizes well ("RGB", "L" or "F")."""
    if _is_deep_grey(image):
        return scaled(image)
    if image.has_transparency_data:
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
    return image.convert("RGB" if channels == 3 else "L")


def is_dicom(start: bytes) -> bool:
    """Whether a file that starts with these bytes is DICOM, whatever its name."""
    return start[128:132] == b"DICM"


@contextmanager
def _opened(
    file: File, white_level: float | None, most_pixels: int, formats: tuple[str, ...] | None
) -> Iterator[Image.Image | StoredPixels]:
    """A DICOM file's pixels, or any other file as Pillow opens it, not yet decoded."""
    with file.open("rb") if isinstance(file, Path) else io.BytesIO(file.read()) as stream:
        # DICOM comes first, since its 128 free bytes may hold a TIFF header.
        if is_dicom(start := stream.read(132)):
            yield read_dicom(start + stream.read(), most_pixels, windowed=white_level is None)
            return
    with Image.open(file, formats=formats) as opened:
        check_pixels(opened.width * opened.height, most_pixels)
        yield opened


def _with_exif(image: Image.Image, original: Image.Image) -> Image.Image:
    """Keep a PNG's EXIF rotation. Pillow has already turned a TIFF while it decoded it."""
    if original.format == "PNG" and "exif" in original.info:
        image.info["exif"] = original.info["exif"]
    return image


def _is_deep_grey(image: Image.Image) -> bool:
    return image.mode.startswith(("I", "F"))


def _stored_pixels(opened: Image.Image, file: File) -> StoredPixels | None:
    if _is_deep_grey(opened):
        return _deep_grey(opened)
    if not any(DEEP_COLOUR.fullmatch(str(layout[0])) for layout in _layouts(opened)):
        return None
    # Pillow keeps only the high byte of each value. Told the other byte order, it keeps the low.
    with Image.open(file, formats=(str(opened.format),)) as again:
        again.tile = [
            _with_layout(tile, (f"{name[:-1]}{OTHER_ORDER[name[-1]]}", *rest))
            for tile, (name, *rest) in zip(again.tile, _layouts(again), strict=True)
        ]
        high, low = (np.asarray(i, np.uint16) for i in (opened, again))
    if opened.mode == "RGBA" and high[..., 3].min() < 255:
        raise ValueError("it has transparent 16-bit colour, to which no white level can be applied")
    return StoredPixels((256 * high + low)[..., :3], 65535)


def _deep_grey(image: Image.Image) -> StoredPixels:
    """A TIFF's header gives its bits and whether 0 is white, and a PGM's gives its white level."""
    tags, layouts = getattr(image, "tag_v2", {}), _layouts(image)
    white = 4095 if tags.get(TiffImagePlugin.BITSPERSAMPLE) == (12,) else 65535
    inverted = tags.get(TiffImagePlugin.PHOTOMETRIC_INTERPRETATION) == 0
    values = np.asarray(image)
    if image.format == "PPM" and image.mode == "I" and layouts and len(layouts[0]) == 2:
        white = layouts[0][1]
        values = np.rint(values * (white / 65535))  # Pillow has stretched them to 16 bits
    return StoredPixels(values, 1 if image.mode == "F" else white, inverted=inverted)


def _layouts(image: Image.Image) -> list[tuple[Any, ...]]:
    """The decoder's arguments for each tile that is still to be read. The first is the raw mode."""
    arguments = (tile[3] for tile in getattr(image, "tile", None) or ())
    return [given if isinstance(given, tuple) and given else (given,) for given in arguments]


def _with_layout(tile: Any, layout: tuple[Any, ...]) -> Any:
    arguments = layout if isinstance(tile[3], tuple) else layout[0]
    # Tiles are named tuples from Pillow 11 on.
    return tile._replace(args=arguments) if hasattr(tile, "_replace") else (*tile[:3], arguments)
