"""Gives image files their white level, and says if their values or a model suggest another."""

import logging
import math
from collections.abc import Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from numbers import Real
from pathlib import Path

import numpy as np

from conceptlever.core.errors import LeverError, argument
from conceptlever.core.schema import Schema
from conceptlever.data.inputs.base import Inputs
from conceptlever.data.inputs.image_files import UNREADABLE, stored_pixels
from conceptlever.data.inputs.images import ImageFiles, is_dicom_file
from conceptlever.data.inputs.white_level import StoredPixels, doubts

log = logging.getLogger(__name__)

# How many files are looked at, spread evenly over the rows.
SAMPLED_FILES = 16
# The start of every note that doubts the level. The audit makes a finding of them.
DOUBT = "The white level may be wrong."
DICOM_NOTE = (
    "DICOM files are read as a viewer shows them: through their own window, if they have one, and "
    "inverted if they are MONOCHROME1."
)


def at_white_level(
    inputs: Inputs, level: float | None, schema: Schema | None = None
) -> tuple[Inputs, list[str]]:
    """The inputs at the stated level, or else at the model's, and notes on how that fits them."""
    if level is not None:
        if isinstance(level, bool) or not isinstance(level, Real) or not 0 < level < math.inf:
            raise LeverError(f"{argument('white_level')} must be a number above 0, not {level!r}.")
        if not isinstance(inputs, ImageFiles):
            raise LeverError(f"{argument('white_level')} applies only to image files.")
        level = float(level) if level % 1 else int(level)  # 4095.0 and 4095 share a cache key
    elif schema:
        level = schema.white_level
    if not isinstance(inputs, ImageFiles):
        return inputs, []
    rows = np.linspace(0, len(inputs) - 1, min(len(inputs), SAMPLED_FILES)).round().astype(int)
    paths = [inputs.paths[row] for row in rows]
    sample = _extremes(paths, level)
    notes = _warned(doubts(sample, level))
    if level is not None:
        notes.insert(0, f"In images of more than 8 bits, {level:g} is white.")
        if not sample:
            notes[0] += " None of the sampled images has so many."
    elif any(map(is_dicom_file, paths)):
        notes.insert(0, DICOM_NOTE)
    return replace(inputs, white_level=level), notes


def at_level_of(
    schema: Schema, inputs: Inputs, notes: Sequence[str] = ()
) -> tuple[Inputs, list[str]]:
    """Files without a stated level take the model's. Another level is kept, with a warning.

    Args:
        notes: The data's notes. They are returned with those on the level brought up to date.
    """
    if not isinstance(inputs, ImageFiles) or inputs.white_level == schema.white_level:
        return inputs, list(notes)
    if inputs.white_level is None:
        inputs, own = at_white_level(inputs, None, schema)
        return inputs, [*(note for note in notes if not note.startswith((DOUBT, DICOM_NOTE))), *own]
    made = "without one" if schema.white_level is None else f"at {schema.white_level:g}"
    differs = (
        f"The data is read with {argument('white_level', inputs.white_level)}, but the model was "
        f"made {made}. That is right only if its images had another bit depth than these."
    )
    is_new = not any(note.endswith(differs) for note in notes)
    return inputs, [*notes, *_warned([differs] if is_new else [])]


def level_option(inputs: Inputs) -> dict[str, float]:
    """The argument of `load_data` that is saved with a model of these inputs, if there is one."""
    level = inputs.white_level if isinstance(inputs, ImageFiles) else None
    return {} if level is None else {"white_level": level}


def _warned(sentences: Iterable[str]) -> list[str]:
    notes = [f"{DOUBT} {sentence}" for sentence in sentences]
    for note in notes:
        log.warning("%s", note)
    return notes


def _extremes(paths: Sequence[Path], level: float | None) -> list[StoredPixels]:
    """The least and greatest value of each file to which a white level applies."""

    def read(path: Path) -> StoredPixels | None:
        try:
            pixels = stored_pixels(path, level)
        except UNREADABLE:  # the first pass that needs the file says why
            return None
        return pixels and replace(
            pixels, values=np.array([pixels.values.min(), pixels.values.max()])
        )

    with ThreadPoolExecutor(4) as pool:
        return [pixels for pixels in pool.map(read, paths) if pixels]
