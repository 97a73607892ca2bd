"""Finds the steps that give the same pixels as a function, from its results alone.

Two ramps of grey show how far the function scales an image, which leaves a handful of likely
lists of steps. A local search then settles their sizes, filters and roundings on test images.
"""

import math
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import lru_cache

import numpy as np
from PIL import Image

from conceptlever.data.inputs.image_steps import (
    FILTERS,
    ROUNDINGS,
    CentreCrop,
    Fit,
    Grey,
    Resize,
    Size,
    Step,
)
from conceptlever.data.inputs.preprocessing import Preprocessing
from conceptlever.data.limits import LARGEST_SIDE

# From an RGB image to H x W x C floats, with white at 1.
PixelFunction = Callable[[Image.Image], np.ndarray]
Steps = tuple[Step, ...]

# Pixels that differ by less than this are the same, but for the rounding of floats.
SAME = 2e-5
# Up to here a difference is put down to the rounding of bytes.
ROUNDING = 1.5 / 255
WIDE, TALL = (384, 576), (576, 384)
# How many of the likely lists of steps the search starts from.
STARTS = 5
MOST_MOVES = 6


def find_steps(function: PixelFunction, like: Preprocessing, grey: bool) -> tuple[Steps, float]:
    """The nearest steps, and the largest difference of a pixel that they leave on test images.

    Args:
        like: Has the size and the channels that the function gives.
        grey: Whether the function turns colour into grey.
    """
    images = _test_images(like.size)
    wanted = [function(image).clip(0, 1) for image in images]

    def difference(steps: Steps, at: int) -> np.ndarray:
        ours, theirs = replace(like, own_steps=steps).run_steps(images[at]), wanted[at]
        return np.abs(ours - theirs) if ours.shape[:2] == theirs.shape[:2] else np.ones(1)

    # The search runs on a few images, which are joined by any that its result gets wrong.
    chosen = [0, 1, 2]

    def error(steps: Steps, limit: float = math.inf) -> float:
        """The sum of the chosen images' mean differences; or any sum of `limit` or more."""
        total = 0.0
        for found in (difference(steps, at) for at in chosen):
            total += float(found.mean()) if found.max() > SAME else 0.0
            if total >= limit:
                break
        return total

    starts = [(Grey(), *steps) if grey else steps for steps in _likely_steps(function, like.size)]
    results = []
    for steps in sorted(starts, key=error)[:STARTS]:
        while True:
            steps = _descend(steps, error)
            if (largest := max(difference(steps, at).max() for at in chosen)) > ROUNDING:
                break
            by_image = [difference(steps, at).max() for at in range(len(images))]
            if (largest := max(by_image)) <= SAME:
                idle = len(steps) > 1 and all(_gives(step, like.size) for step in steps[-2:])
                return steps[:-1] if idle else steps, 0.0
            if (worst := by_image.index(largest)) in chosen:
                break
            chosen.append(worst)
        results.append((steps, float(largest)))
    return min(results, key=lambda result: result[1])


def _descend(steps: Steps, error: Callable[[Steps, float], float]) -> Steps:
    """Move to the best neighbour, until there is no better one."""
    least, seen = error(steps, math.inf), {steps}
    for _ in range(MOST_MOVES):
        start = steps
        for other in (other for other in _neighbours(start) if other not in seen):
            if least == 0:
                return steps
            seen.add(other)
            if (found := error(other, least)) < least:
                least, steps = found, other
        if steps == start:
            break
    return steps


def _neighbours(steps: Steps) -> Iterator[Steps]:
    for at, step in enumerate(steps):
        before, after = steps[:at], steps[at + 1 :]
        if isinstance(step, Grey):
            yield from ((*before, *after, Grey(name)) for name in ("pillow", "torch floats"))
        yield from ((*before, other, *after) for other in _variants(step))


def _variants(step: Step) -> Iterator[Step]:
    if isinstance(step, Grey):
        return
    if isinstance(step, Fit):
        yield from (replace(step, filter=name) for name in FILTERS["pillow"])
        return
    if isinstance(step, Resize):
        for library, names in FILTERS.items():
            for name in names:
                yield replace(step, library=library, filter=name, antialias=True)
                if library != "pillow" and name in ("bilinear", "bicubic"):
                    yield replace(step, library=library, filter=name, antialias=False)
    else:
        yield from (replace(step, pad_rounding=name) for name in ROUNDINGS)
    yield from (replace(step, rounding=name) for name in ROUNDINGS)
    if not isinstance(step.size, str):
        for down, across in ((1, 1), (-1, -1), (1, 0), (-1, 0), (0, 1), (0, -1)):
            yield replace(step, size=_size(step.size[0] + down, step.size[1] + across))


def _likely_steps(function: PixelFunction, size: Size) -> list[Steps]:
    wide, tall = (_resized_size(function, shape, max(size)) for shape in (WIDE, TALL))
    covered, contained = _size(wide[0], tall[1]), _size(tall[0], wide[1])
    # A flat image has padding at its top, if any image has.
    flat = [function(Image.new("RGB", (96, 32), colour)) for colour in ("black", "white")]
    black, white = (pixels[0, pixels.shape[1] // 2].clip(0, 1) for pixels in flat)
    fill = tuple(round(float(v), 6) for v in black) if np.allclose(black, white) else (0.0,)
    fill = fill if any(fill) else (0.0,)
    crop = CentreCrop(size, fill=fill)
    part = _size(size[0] * WIDE[0] / wide[0], size[1] * WIDE[1] / wide[1])
    resizes: list[Steps] = [
        (),
        (Resize(covered),),
        (Resize(covered), replace(crop, rounding="down")),
        (Resize(_size(*wide), "exact"),),
        (Resize(contained, "contain"),),
        (Resize(contained, "contain", rounding="nearest"), replace(crop, pad_rounding="nearest")),
        (CentreCrop("longer", fill=fill), Resize(contained, "exact")),
        (CentreCrop("shorter", "down"), Resize(covered, "exact")),
        (CentreCrop(part, fill=fill), Resize(size, "exact")),
        (Fit(covered),),
    ]
    if flat[0].shape[:2] != size:  # the result's size depends on the image's
        return resizes
    ended = (steps if steps and _gives(steps[-1], size) else (*steps, crop) for steps in resizes)
    return list(dict.fromkeys(ended))


def _gives(step: Step, size: Size) -> bool:
    return all(step.locate((0, 0), before)[1] == size for before in (WIDE, TALL))


def _resized_size(function: PixelFunction, size: Size, side: int) -> tuple[float, float]:
    """The size to which an image is scaled, before any crop: from the slope of a ramp of grey.

    Args:
        side: The longer side of the function's results.
    """
    sides = []
    for axis in (0, 1):
        slopes = []
        # Bytes round a ramp into stairs. Several steepnesses average that out.
        for rise in (255, 241, 229, 211, 199):
            ramp = np.expand_dims(rise * (np.arange(size[axis]) + 0.5) / size[axis], 1 - axis)
            image = Image.fromarray(np.broadcast_to(ramp.round().astype(np.uint8), size))
            pixels = function(image.convert("RGB"))[..., 0] * 255 / rise
            line = pixels.take(pixels.shape[1 - axis] // 2, axis=1 - axis)
            middle = line[len(line) // 4 : len(line) - len(line) // 4]
            slopes.append(np.polyfit(range(len(middle)), middle, 1)[0] if len(middle) > 1 else 1)
        # A flat or falling ramp comes from no resize, and a search at huge sizes would take long.
        slope = float(np.mean(slopes))
        sides.append(1 / slope if slope > 1 / max(4 * side, 600) else side)
    return sides[0], sides[1]


def _size(height: float, width: float) -> Size:
    height, width = (min(max(1, round(side)), LARGEST_SIDE) for side in (height, width))
    return height, width


@lru_cache(maxsize=1)
def _test_images(size: Size) -> list[Image.Image]:
    """Wide and tall, smaller and larger than `size`, and enough of them to show each rounding.

    They have coarse and fine noise, so that the difference grows with a shift, and shows a filter.
    """
    random, side = np.random.default_rng(0), min(max(*size, 24), 256)
    sizes = [(1.7 * side, 2.3 * side), (1.9 * side, 1.3 * side), (0.6 * side, 0.9 * side)]
    sizes += [*(side * random.uniform(0.5, 1.5, (24, 2))), (side, side), (4.1 * side, 4.9 * side)]
    images = []
    for height, width in ((int(height), int(width)) for height, width in sizes):
        coarse = Image.fromarray(random.integers(0, 192, (6, 6, 3), np.uint8))
        smooth = np.asarray(coarse.resize((width, height), Image.Resampling.BILINEAR))
        images.append(Image.fromarray(smooth + random.integers(0, 64, smooth.shape, np.uint8)))
    return images
