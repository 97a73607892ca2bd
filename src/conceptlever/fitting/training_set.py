"""Hands a recipe its batches: cached features for a frozen backbone, else a fresh pass."""

from dataclasses import replace
from functools import cached_property, reduce

import torch
import torch.nn.functional as F
from torch import Tensor

from conceptlever.core.errors import LeverError
from conceptlever.data.dataset import ConceptData, any_known
from conceptlever.models.backbones.backbone import Backbone
from conceptlever.models.backbones.features import Features
from conceptlever.models.state import State, take
from conceptlever.runtime.blocks import BLOCK_ROWS
from conceptlever.runtime.devices import reference_tensor
from conceptlever.runtime.progress import track

# Inputs up to this many floats (2 GB) are decoded once and kept on the device.
RESIDENT_FLOATS = 2**29
# Of more rows than this, features stay in the cache's file and concept labels in the data.
MOST_HELD_ROWS = 50_000


class TrainingSet:
    """A data set's training and validation rows, numbered afresh. No batch holds a test row.

    Attributes:
        train: The positions of the training rows; `val` likewise.
    """

    def __init__(self, data: ConceptData, backbone: Backbone, frozen: bool) -> None:
        train, val = data.rows("train"), data.rows("val")
        if len(train) + len(val) < 4:
            raise LeverError(
                f"There are {len(train)} training and {len(val)} validation rows with a class, "
                "which is too few to learn from. Check the label and the split."
            )
        self.data, self.backbone, self.frozen = data, backbone, frozen
        self.rows = torch.cat([train, val])
        self.train, self.val = torch.arange(len(self.rows)).split([len(train), len(val)])
        self._like = reference_tensor(backbone).new_empty(0)
        self.labels = data.labels[self.rows].to(self._like.device)
        self.has_concepts = any_known(data.concepts)[self.rows]
        if not self.has_concepts.any():
            raise LeverError("No training or validation row has a concept label.")

    def features(self, at: Tensor) -> State:
        """The backbone's output. Unless it is frozen, gradients reach it."""
        if not self.frozen:
            return self.run(self.inputs(at))
        if self._mapped is None:
            return take(self._cached, at)
        read = take(self._mapped, self.rows[at.cpu()])
        return {key: value.to(self._like) for key, value in read.items()}

    def concepts(self, at: Tensor | None = None) -> Tensor:
        """The concept labels at these positions, or at all."""
        if at is None:
            return self._concepts
        if len(self.rows) <= MOST_HELD_ROWS:
            return self._concepts[at]
        return self.data.concepts[self.rows[at.cpu()]].to(self._like)

    def balancing_weights(self, at: Tensor) -> Tensor:
        parts = map(self.concepts, at.split(BLOCK_ROWS))
        sums = (torch.stack([part.nansum(0), part.isfinite().sum(0)]) for part in parts)
        total, count = reduce(torch.add, sums)
        return self.data.concept_set.balancing_weights((total / count)[None])

    def sample(self) -> "TrainingSet":
        """Few enough rows for a fit on all at once; those with concept labels, if it can be."""
        if len(self.rows) <= MOST_HELD_ROWS:
            return self
        split = self.data.split.copy()
        for at, share in ((self.train, 0.8), (self.val, 0.2)):
            order = (torch.rand(len(at)) + ~self.has_concepts[at]).argsort()
            split[self.rows[at[order[int(share * MOST_HELD_ROWS) :]]].numpy()] = ""
        return TrainingSet(replace(self.data, split=split), self.backbone, self.frozen)

    def run(self, x: Tensor) -> State:
        """A pass for training. Photographs go through in bfloat16 where that is quicker."""
        if not (self.data.inputs.are_photographs and _has_bfloat16(x)):
            return self.backbone(x)
        with torch.autocast(x.device.type, torch.bfloat16):
            return {key: value.to(x.dtype) for key, value in self.backbone(x).items()}

    def labelled(self, at: Tensor | None = None) -> Tensor:
        """Those of these positions, or of all, that have a concept label."""
        at = torch.arange(len(self.rows)) if at is None else at
        return at[self.has_concepts[at]]

    def freeze(self) -> None:
        """From here on, treat the backbone as it now is as fixed."""
        self.frozen = True
        self.backbone.eval()
        for name in ("_cached", "_mapped"):
            vars(self).pop(name, None)

    def inputs(self, at: Tensor) -> Tensor:
        """Raw inputs on the device, cropped at random while the backbone is in training mode.

        Where the inputs are text, a list of strings.
        """
        if self.data.inputs.are_text:
            return self.data.inputs.take(self.rows[at.cpu()])
        if self._resident is None:
            x = self.data.inputs.take(self.rows[at.cpu()]).to(self.labels.device)
        else:
            x = self._resident[at]
        if self.backbone.training and self.data.inputs.are_photographs:
            return _random_crops(x)
        return x

    @cached_property
    def _concepts(self) -> Tensor:
        return self.data.concepts[self.rows].to(self._like)

    @cached_property
    def _mapped(self) -> State | None:
        few = len(self.rows) <= MOST_HELD_ROWS
        return None if few else Features(self.backbone, self.data.inputs).mapped(self.rows)

    @cached_property
    def _cached(self) -> State:
        return Features(self.backbone, self.data.inputs).of(self.rows)

    @cached_property
    def _resident(self) -> Tensor | None:
        inputs = self.data.inputs
        if len(self.rows) * torch.Size(inputs.shape).numel() > RESIDENT_FLOATS:
            return None
        batches = track(self.rows.split(256), "Reading inputs")
        return torch.cat([inputs.take(batch).to(self.labels.device) for batch in batches])


def _has_bfloat16(x: Tensor) -> bool:
    """Whether the tensor's device has instructions for it. Emulated, it is slower than float32."""
    if x.is_cuda:
        return torch.cuda.is_bf16_supported(including_emulation=False)
    return torch.cpu._is_avx512_bf16_supported()


def _random_crops(images: Tensor) -> Tensor:
    """Crops of 70% to 100% of each side, at full size. No mirror: a concept may name a side."""
    side = 0.7 + 0.3 * torch.rand(len(images), 1, 1, device=images.device)
    shift = (1 - side) * (2 * torch.rand(len(images), 2, 1, device=images.device) - 1)
    affine = torch.cat([side * torch.eye(2, device=images.device), shift], dim=2)
    grid = F.affine_grid(affine, list(images.shape), align_corners=False)
    return F.grid_sample(images, grid, padding_mode="border", align_corners=False)
