"""Where a bird's parts lie in CUB's images, after their resize and crop."""

from collections.abc import Sequence
from pathlib import Path

import pandas as pd
import torch
from PIL import Image
from torch import Tensor

from conceptlever.core.arguments import as_list
from conceptlever.core.errors import LeverError, unknown_name
from conceptlever.data.concept_data import ConceptData
from conceptlever.data.datasets.cub import cub_root
from conceptlever.data.inputs.images import ImageFiles


def cub_part_mask(
    data: ConceptData, rows: Tensor | Sequence[int], part: str, radius: float = 0.1
) -> Tensor:
    """A disc around a part in each of these images (N x 1 x H x W), to confine an attack.

    The mask is empty where the part is hidden or cropped away.

    Args:
        part: One of CUB's parts, such as "beak". "eye", "leg" and "wing" mean both sides.
        radius: As a share of the image's shorter side.
    """
    images = data.inputs
    if not isinstance(images, ImageFiles) or not (root := _root(images.paths[0])):
        raise LeverError("Part masks need CUB's images, in the data set's own folder.")
    if not radius > 0:
        raise LeverError(f"The radius must be above 0, not {radius}.")
    locations = _part_locations(root, part)
    height, width = images.preprocessing.size
    down, across = torch.arange(height)[:, None] + 0.5, torch.arange(width) + 0.5
    mask = torch.zeros(len(rows), 1, height, width, dtype=torch.bool)
    for at, row in enumerate(as_list(rows)):
        path = images.paths[row]
        with Image.open(path) as image:
            stored_width, stored_height = image.size
        seen = locations[locations["file"] == path.relative_to(root / "images").as_posix()]
        for x, y in zip(seen["x"], seen["y"], strict=True):
            y, x = images.preprocessing.locate((y, x), (stored_height, stored_width))
            if 0 <= x <= width and 0 <= y <= height:
                mask[at] |= torch.hypot(across - x, down - y) <= radius * min(height, width)
    return mask


def _root(image: Path) -> Path | None:
    return next((folder for folder in image.parents if cub_root(folder) == folder), None)


def _part_locations(root: Path, part: str) -> pd.DataFrame:
    """The `file`, `x` and `y` of each visible part of that name."""
    try:
        lines = (root / "parts" / "parts.txt").read_text(encoding="utf-8").strip().splitlines()
        names = {int(number): name for number, name in (line.split(None, 1) for line in lines)}
        files = pd.read_csv(root / "images.txt", sep=r"\s+", names=["image", "file"])
        columns = ["image", "part", "x", "y", "visible"]
        locations = pd.read_csv(root / "parts" / "part_locs.txt", sep=r"\s+", names=columns)
    except (OSError, ValueError) as error:
        raise LeverError(f"Cannot read CUB's part locations in {root}: {error}") from error
    numbers = [number for number, name in names.items() if part in (name, name.split()[-1])]
    if not numbers:
        raise unknown_name("part", part, names.values())
    return locations[locations["part"].isin(numbers) & (locations["visible"] == 1)].merge(
        files, on="image"
    )
