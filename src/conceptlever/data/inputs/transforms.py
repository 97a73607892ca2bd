"""Measures what a transform does to an image, so that it can be saved as plain values.

A transform is any function from a PIL image to a tensor. It is only ever called, never inspected,
so torchvision's, timm's, Hugging Face's and a user's own are all treated alike.
"""

import logging
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import torch
from PIL import ExifTags, Image

from conceptlever.core.errors import LeverError, argument
from conceptlever.data.inputs.base import is_image_shape
from conceptlever.data.inputs.preprocessing import Preprocessing
from conceptlever.data.inputs.step_search import ROUNDING, SAME, find_steps

Transform = Callable[[Image.Image], Any]
# Gives C x H x W floats.
ArrayFunction = Callable[[Image.Image], np.ndarray]

COLOUR = (51, 102, 204)

log = logging.getLogger(__name__)


class Colours(NamedTuple):
    """A normalisation: (x - means) / deviations, after turning RGB into BGR if `bgr`."""

    means: Sequence[float]
    deviations: Sequence[float]
    bgr: bool = False

    @property
    def are_raw(self) -> bool:
        return (
            not self.bgr and np.allclose(self.means, 0, 0, 1e-6) and np.allclose(self.deviations, 1)
        )

    def undo(self, given: np.ndarray) -> np.ndarray:
        """From normalised C x H x W to H x W x C in RGB, with white at 1."""
        means, deviations = np.array(self[:2], np.float32)
        pixels = given.transpose(1, 2, 0) * deviations + means
        return pixels[..., ::-1] if self.bgr else pixels


@dataclass(frozen=True)
class MeasuredTransform:
    """A transform in two parts: what is done to a file, and what the model does itself."""

    preprocessing: Preprocessing
    colours: Colours


def measure(
    transform: Transform,
    samples: Sequence[Image.Image] = (),
    channels: int | None = None,
    name: str = "The transform",
) -> MeasuredTransform:
    """Plain values that give the same tensors as the transform; or an error if there are none.

    Args:
        samples: Images of the data in RGB, on which the result is checked as well.
        channels: 1 if the network is known to take grey images.
        name: What messages call the transform.
    """
    if not callable(transform):
        raise LeverError(f"{name} must be a function of a PIL image, not {transform!r}.")
    first = samples[0] if samples else Image.new("RGB", (256, 256))
    call = _in_its_mode(transform, first, channels, name)
    _refuse_random(call, name)
    shape = call(first).shape
    colours, grey = _measure_colours(call, name)

    def pixels(image: Image.Image) -> np.ndarray:
        return colours.undo(call(image))

    like = replace(Preprocessing.for_shape(shape), upright=_turns_upright(call), on_white=False)
    steps, difference = find_steps(pixels, like, grey)
    found, overshoot = replace(like, own_steps=steps), 0.0
    for sample in samples:
        ours, theirs = found.run_steps(sample), pixels(sample)
        if theirs.shape[:2] != found.size:
            raise LeverError(
                f"{name} gives {shape[1:]} pixels for one image and {theirs.shape[:2]} for "
                "another. End it with a crop or a resize to one size."
            )
        gap = np.abs(ours - theirs.clip(0, 1)).max() if ours.shape[:2] == found.size else 1
        difference = max(difference, float(gap))
        overshoot = max(overshoot, float(np.abs(theirs - theirs.clip(0, 1)).max()))
    if difference > ROUNDING:
        raise _cannot_save(
            name, f"the nearest steps ({found}) miss pixels by up to {255 * difference:.0f} of 255"
        )
    if difference > SAME:
        message = "%s is reproduced only up to rounding: pixels differ by up to %.2g of 255."
        log.warning(message, name, 255 * difference)
    if overshoot > SAME:
        message = "%s overshoots black or white by up to %.2g of 255. Here that is clipped."
        log.warning(message, name, 255 * overshoot)
    return MeasuredTransform(found, colours)


def measure_colours(transform: Transform, name: str) -> Colours:
    """The normalisation alone."""
    return _measure_colours(
        _in_its_mode(transform, Image.new("RGB", (256, 256)), None, name), name
    )[0]


def _in_its_mode(
    transform: Transform, image: Image.Image, channels: int | None, name: str
) -> ArrayFunction:
    """The transform on RGB images; or on grey ones, if only those give what the network takes."""
    in_colour, in_grey = (partial(_call, transform, name, mode) for mode in ("RGB", "L"))
    try:
        if len(in_colour(image)) == 1 or channels != 1:
            return in_colour
    except LeverError as error:
        try:
            in_grey(image)
        except LeverError:
            raise error from error.__cause__
    return in_grey


def _call(transform: Any, name: str, mode: str, image: Image.Image) -> np.ndarray:
    image = image.convert(mode)  # a copy, as the transform may work in place
    is_processor = hasattr(transform, "model_input_names")  # Hugging Face's
    try:
        given = transform(images=image, return_tensors="pt") if is_processor else transform(image)
    except Exception as error:  # the user's own code, which can fail in any way
        raise LeverError(
            f"{name} fails on a PIL image that is {image.height} pixels high and {image.width} "
            f"wide: {error!r}"
        ) from error
    if isinstance(given, Mapping):
        given = given.get("pixel_values", given)
    if isinstance(given, torch.Tensor):
        given = given.detach().cpu().float().numpy()
    if not isinstance(given, np.ndarray):
        hint = " End it with ToTensor()." if isinstance(given, Image.Image) else ""
        raise LeverError(f"{name} must give a tensor, not a {type(given).__name__}.{hint}")
    array = given[0] if given.ndim == 4 and len(given) == 1 else given
    if not is_image_shape(array.shape) or not array.size:
        raise LeverError(
            f"{name} must give one image, as 1 or 3 channels x height x width, but gives the "
            f"shape {given.shape}."
        )
    return array.astype(np.float32)


def _refuse_random(call: ArrayFunction, name: str) -> None:
    """A rare augmentation may not show in a few results, but torchvision's always draws."""
    image = Image.fromarray(np.random.default_rng(0).integers(0, 256, (300, 400, 3), np.uint8))
    with torch.random.fork_rng(devices=[]):
        before = torch.get_rng_state()
        first, *others = (call(image) for _ in range(4))
        draws = not torch.equal(before, torch.get_rng_state())
    if draws or not all(np.array_equal(first, other, equal_nan=True) for other in others):
        raise LeverError(
            f"{name} is random, as one for training is. Give the one that you evaluate with."
        )


def _measure_colours(call: ArrayFunction, name: str) -> tuple[Colours, bool]:
    """The normalisation, from three plain colours; and whether colour is turned into grey."""
    results = [call(Image.new("RGB", (256, 256), colour)) for colour in ("black", "white", COLOUR)]
    black, white, mixed = (r[:, r.shape[1] // 2, r.shape[2] // 2].astype(float) for r in results)
    if np.isfinite([black, white]).all() and (white > black).all():
        deviations = 1 / (white - black)
        colours = Colours((0 - black * deviations).tolist(), deviations.tolist())
        levels = 255 * (mixed - black) * deviations
        if np.ptp(levels) < 1:
            return colours, True
        for bgr in (False, True):
            if np.allclose(levels, COLOUR[::-1] if bgr else COLOUR, atol=1.5):
                return colours._replace(bgr=bgr), False
    raise _cannot_save(name, "it does more to colours than scale each channel")


def _turns_upright(call: ArrayFunction) -> bool:
    plain = Image.linear_gradient("L")
    tagged, tags = plain.copy(), Image.Exif()
    tags[ExifTags.Base.Orientation] = 3  # upside down
    tagged.info["exif"] = tags.tobytes()
    return not np.array_equal(call(plain), call(tagged))


def _cannot_save(name: str, reason: str) -> LeverError:
    return LeverError(
        f"{name} cannot be saved with the model, as {reason}. What can be saved is a resize, a "
        "centre crop or padding, grey, BGR order and a normalisation. Apply other steps to the "
        f"image files beforehand or inside the network, and give the rest as "
        f"{argument('transform')}."
    )
