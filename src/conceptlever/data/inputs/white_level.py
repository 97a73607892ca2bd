"""Scales pixels of more than 8 bits to [0, 1], and says when they suggest another white level."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from PIL import Image

from conceptlever.core.errors import argument

# What scanners and cameras give: 8, 10, 12, 14 or 16 bits.
USUAL_LEVELS = (255, 1023, 4095, 16383, 65535)
# Fewer files than this may be dark by chance, and cast no doubt on a level that was stated.
FEWEST_FILES = 4


@dataclass(frozen=True)
class StoredPixels:
    """An image's values as its file holds them.

    Attributes:
        values: H x W, or H x W x C.
        white: The top of their range, unless the user states another.
        black: The bottom of their range, unless the user states a white level. Then it is 0.
        inverted: The file says that the top of the range is shown as black.
    """

    values: np.ndarray
    white: float
    black: float = 0
    inverted: bool = False

    def range_at(self, white_level: float | None) -> tuple[float, float]:
        return (self.black, self.white) if white_level is None else (0, white_level)

    def image(self, white_level: float | None) -> Image.Image:
        """Grey in mode "F" within [0, 1]; colour in 8 bits, since Pillow has no deeper mode."""
        black, white = self.range_at(white_level)
        low, high = float(self.values.min()), float(self.values.max())
        if not black <= low <= high <= white:
            advice = f". Give the value of white with {_suggestion(high)}" if low >= black else ""
            found = f"its values run from {low:g} to {high:g}"
            raise ValueError(f"{found}, not within {black:g} to {white:g}{advice}")
        scaled = (self.values.astype(np.float32) - black) / (white - black)
        scaled = 1 - scaled if self.inverted else scaled
        return Image.fromarray(scaled if scaled.ndim == 2 else (255 * scaled).round().astype("u1"))


def doubts(sample: Sequence[StoredPixels], white_level: float | None) -> list[str]:
    """A sentence for each range that the values of these files overflow, or fill too little of."""
    sentences = []
    for black, white in sorted({pixels.range_at(white_level) for pixels in sample}):
        values = [p.values for p in sample if p.range_at(white_level) == (black, white)]
        low, high = min(float(v.min()) for v in values), max(float(v.max()) for v in values)
        found = (
            f"In a sample of {len(values)}, the images' values run from {low:g} to {high:g}, but "
            f"are read on a scale of {black:g} to {white:g}."
        )
        level = _usual_level(high - min(low, 0))
        enough = white_level is None or len(values) >= FEWEST_FILES
        if high > white:
            sentences.append(f"{found} They need another white level: {_suggestion(high)}.")
        elif enough and level and 3 * level < white - black:
            advice = (
                f"If they have {level.bit_length()} bits, give {_suggestion(high)}."
                if low >= 0
                else "Save them with a window, or as unsigned values."
            )
            times = (white - black + 1) / (level + 1)
            sentences.append(
                f"{found} That may leave them 1/{times:.0f} of their contrast. {advice}"
            )
    return sentences


def _usual_level(highest: float) -> int | None:
    return next((level for level in USUAL_LEVELS if level >= highest), None)


def _suggestion(highest: float) -> str:
    return argument("white_level", _usual_level(highest))
