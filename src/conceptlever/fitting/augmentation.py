"""Random changes to the inputs of a training batch."""

from collections.abc import Callable
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from conceptlever.core.errors import LeverError, argument
from conceptlever.data.inputs.base import Inputs

# Maps a batch of raw inputs to a changed batch.
Augmentation = Callable[[Any], Any]


def chosen_augmentation(
    augment: Augmentation | bool | None, inputs: Inputs, frozen: bool
) -> Augmentation | None:
    """By default, random crops for photographs, unless the backbone's features are cached."""
    if callable(augment):
        return augment
    if augment and not inputs.are_images:
        raise LeverError(
            f"{argument('augment', True)} crops images, but the inputs are not images."
        )
    wanted = inputs.are_photographs and not frozen if augment is None else augment
    return random_crops if wanted else None


def random_crops(images: Tensor) -> Tensor:
    """Crops of 70% to 100% of the height and width, resized back to the full size.

    There is no horizontal flip, as a concept may depend on left and right.
    """
    side = 0.7 + 0.3 * torch.rand(len(images), 1, 1, device=images.device)
    shift = (1 - side) * (2 * torch.rand(len(images), 2, 1, device=images.device) - 1)
    affine = torch.cat([side * torch.eye(2, device=images.device), shift], dim=2)
    grid = F.affine_grid(affine, list(images.shape), align_corners=False)
    return F.grid_sample(images, grid, padding_mode="border", align_corners=False)


def random_shift(images: Tensor) -> Tensor:
    """The whole batch, moved by whole pixels and up to 1/16 of its side. Edges are repeated."""
    height, width = images.shape[2:]
    most = min(height, width) // 16
    top, left = torch.randint(2 * most + 1, (2,)).tolist()
    padded = F.pad(images, (most,) * 4, mode="replicate")
    return padded[:, :, top : top + height, left : left + width]
