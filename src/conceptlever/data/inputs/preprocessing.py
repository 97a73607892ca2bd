"""Turns an image into the array that a model takes: resized, cropped, and scaled to [0, 1]."""

import json
import re
from dataclasses import asdict, dataclass, field, replace
from typing import Any

import numpy as np
from PIL import Image

from conceptlever.core.errors import LeverError, argument
from conceptlever.core.schema import Schema
from conceptlever.data.inputs.image_files import resizable
from conceptlever.data.inputs.image_steps import (
    STEPS,
    CentreCrop,
    Fit,
    Grey,
    Pixels,
    Point,
    Resize,
    Size,
    Step,
    as_floats,
    size_of,
)
from conceptlever.data.limits import LARGEST_SIDE

IMAGE_SIZE = 224


@dataclass(frozen=True)
class Preprocessing:
    """What is done to an image before a model sees it.

    Mean, standard deviation and the order of the colours are not part of it. The model sees to
    those itself, so that attacks work on RGB pixels in [0, 1].

    Attributes:
        size: Height and width of the result, in pixels.
        channels: 3 for colour, 1 for grey.
        own_steps: A network's own steps. By default there is one: a bicubic `Fit` to `size`.
        upright: Whether a file is first turned as its EXIF tag says.
        on_white: Whether a transparent image is put on white. If not, its alpha is dropped.
        size_is_stated: Whether the user asked for `size`, so that a named network keeps it.
    """

    size: Size = (IMAGE_SIZE, IMAGE_SIZE)
    channels: int = 3
    own_steps: tuple[Step, ...] | None = None
    upright: bool = True
    on_white: bool = True
    size_is_stated: bool = field(default=False, compare=False, repr=False)

    @classmethod
    def for_shape(cls, shape: tuple[int, ...]) -> "Preprocessing":
        channels, height, width = shape
        return cls((height, width), channels)

    @classmethod
    def of(cls, schema: Schema) -> "Preprocessing":
        """That of a model of images. The default, if its schema describes none."""
        default, saved = cls.for_shape(schema.input_shape), schema.preprocessing
        if saved is None:
            return default
        steps = tuple(map(_step_from_json, saved["steps"]))
        own = None if steps == default.steps else steps
        return replace(default, own_steps=own, upright=saved["upright"], on_white=saved["on_white"])

    def to_json(self) -> dict[str, Any]:
        names = {kind: name for name, kind in STEPS.items()}
        steps = [{"step": names[type(step)], **asdict(step)} for step in self.steps]
        described = {"size": self.size, "channels": self.channels, "steps": steps}
        # With lists for tuples, as it will be after saving and loading.
        return json.loads(
            json.dumps(described | {"upright": self.upright, "on_white": self.on_white})
        )

    def __str__(self) -> str:
        return ", then ".join(map(str, self.steps)) or "no resize and no crop"

    @property
    def steps(self) -> tuple[Step, ...]:
        return (Fit(self.size),) if self.own_steps is None else self.own_steps

    @property
    def shape(self) -> tuple[int, int, int]:
        return (self.channels, *self.size)

    @property
    def least_side(self) -> int | None:
        """The size at which a larger JPEG may be decoded. A network's own steps get it whole."""
        return 2 * max(self.size) if self.own_steps is None else None

    def apply(self, image: Image.Image) -> np.ndarray:
        """An image of any mode as C x H x W floats in [0, 1]."""
        pixels = self.run_steps(image)
        if (size := size_of(pixels)) != self.size:
            raise ValueError(
                f"the model takes {self.size[0]} x {self.size[1]} pixels, but its preprocessing "
                f"({self}) gives {size[0]} x {size[1]} for this image"
            )
        return np.broadcast_to(pixels.transpose(2, 0, 1), self.shape)

    def run_steps(self, image: Image.Image) -> np.ndarray:
        """H x W x C floats in [0, 1], of whatever size the steps give."""
        if not self.on_white and image.has_transparency_data and image.mode[0] not in "IF":
            image = image.convert("RGBA").convert("RGB")
        turns_grey = any(isinstance(step, Grey) for step in self.steps)
        pixels: Pixels = resizable(image, 3 if turns_grey else self.channels)
        for step in self.steps:
            pixels = step.apply(pixels)
        # Bicubic resizing overshoots at edges, and only bytes clip that themselves.
        return as_floats(pixels).clip(0, 1)

    def locate(self, point: Point, size: Size) -> Point:
        """Where a point of an image of this size lies in the result."""
        for step in self.steps:
            point, size = step.locate(point, size)
        return point

    def at_size(self, size: Size) -> "Preprocessing":
        """The same view of an image, with another number of pixels."""
        if self.own_steps is None or size == self.size:
            return replace(self, size=size)
        steps: list[Step] = []
        resized = False
        for step in self.own_steps:
            resized = resized or isinstance(step, Resize | Fit)
            if resized and not isinstance(step, Grey) and not isinstance(step.size, str):
                height, width = (max(1, step.size[k] * size[k] // self.size[k]) for k in (0, 1))
                steps.append(replace(step, size=(height, width)))
            else:
                steps.append(step)
        # Rounding may leave steps that end without a crop a pixel short.
        last = CentreCrop(size) if resized else Resize(size, "exact", "bicubic")
        ends_well = resized and getattr(steps[-1], "size", None) == size
        ends_well = ends_well and getattr(steps[-1], "mode", "exact") == "exact"
        return replace(self, size=size, own_steps=tuple(steps if ends_well else [*steps, last]))


def checked_size(given: Any) -> Size:
    """`image_size` as height and width: from 224, (192, 256), "192x256" or "192,256"."""
    parts = re.split(r"[x\u00d7,]", given.lower()) if isinstance(given, str) else np.ravel(given)
    sides = [str(part).strip().removesuffix(".0") for part in parts]
    if len(sides) not in (1, 2) or not all(
        re.fullmatch(r"[0-9]{1,9}", side) and 1 <= int(side) <= LARGEST_SIDE for side in sides
    ):
        raise LeverError(
            f"{argument('image_size')} must be from 1 to {LARGEST_SIDE}, not {given}. Give one "
            "side, or height and width, as in 192x256."
        )
    return int(sides[0]), int(sides[-1])


def in_rgb(image: Image.Image) -> Image.Image:
    """An image of any mode with 8 bits in each of three colours, and without its tags."""
    pixels = as_floats(resizable(image, 3))
    return Image.fromarray((255 * pixels).round().astype(np.uint8).repeat(3 // pixels.shape[2], 2))


def _step_from_json(saved: dict[str, Any]) -> Step:
    values: dict[str, Any] = {
        k: tuple(v) if isinstance(v, list) else v for k, v in saved.items() if k != "step"
    }
    size = values.get("size", "")
    if not isinstance(size, str) and not all(1 <= side <= 2 * LARGEST_SIDE for side in size):
        raise ValueError(f"a step of its preprocessing has the size {size}")
    return STEPS[saved["step"]](**values)
