"""Runs a backbone over a data set, and caches on disk what it gives for images and text."""

from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import cached_property, partial

import torch
from torch import Tensor

from conceptlever.core.errors import LeverError, spelling
from conceptlever.data.inputs.base import Inputs
from conceptlever.data.inputs.images import Images
from conceptlever.models.backbones.backbone import Backbone, Batch
from conceptlever.models.backbones.feature_cache import FeatureCache
from conceptlever.models.backbones.folding import folded
from conceptlever.models.spilling import spilled_state
from conceptlever.models.state import State, join
from conceptlever.runtime import processes
from conceptlever.runtime.blocks import BLOCK_ROWS, rows_per_pass
from conceptlever.runtime.devices import reference_tensor
from conceptlever.runtime.isolation import evaluating
from conceptlever.runtime.kernels import full_precision
from conceptlever.runtime.progress import track

# Making and checking a folded copy of the backbone takes as long as it saves on so many images.
FEWEST_TO_FOLD = 32


class Features:
    """A backbone's output for any rows of some inputs.

    It hashes the weights for the cache once. So keep the object for as long as the weights stay
    the same, and no longer.
    """

    def __init__(self, backbone: Backbone, inputs: Inputs) -> None:
        self.backbone, self.inputs = backbone, inputs

    def of(self, rows: Tensor) -> State:
        """The features of these rows, on the backbone's device."""
        ((_, features),) = self.blocks(rows, len(rows))
        return features

    def blocks(self, rows: Tensor, size: int = BLOCK_ROWS // 4) -> Iterator[tuple[Tensor, State]]:
        """The rows in blocks of `size`, each with its features, which can be as large as images."""

        def on_cpu(part: Tensor) -> State:
            return {key: value.cpu() for key, value in self._in_this_process(part).items()}

        device = reference_tensor(self.backbone).device
        for block in track(rows.split(size), "Computing features"):
            if (count := min(processes.rank_and_world_size()[1], len(block))) < 2:
                yield block, self._in_this_process(block)
            else:
                features = join(processes.map_across_ranks(on_cpu, block.tensor_split(count)))
                yield block, {key: value.to(device) for key, value in features.items()}

    def mapped(self, rows: Tensor) -> State | None:
        """The features of these rows on the CPU, in a memory-mapped file if they are large.

        None where there is no cache for such inputs.
        """
        if self._cache is None:
            return None
        blocks = ({k: v.cpu() for k, v in features.items()} for _, features in self.blocks(rows))
        return spilled_state(blocks, len(rows))

    @cached_property
    def _cache(self) -> FeatureCache | None:
        # A network that cannot be cut keeps its inputs as features, which are not worth storing.
        uncut = self.backbone.cut and not self.backbone.cut.traced
        if uncut or self.inputs.cache_keys(torch.arange(0)) is None:
            return None
        check = partial(_batches, self.backbone, self.inputs)
        return FeatureCache(self.backbone, self.inputs, check)

    @torch.no_grad()
    def _in_this_process(self, rows: Tensor) -> State:
        """The features of these rows, without sharing the work between processes."""
        with evaluating(self.backbone):
            if self._cache is None or not len(rows):
                batches = _batches(self.backbone, self.inputs, rows)
                return join([features for _, features in batches])
            features = self._cache.of(rows, self._computed)
        like = reference_tensor(self.backbone)
        return {key: value.to(like) for key, value in features.items()}

    def _computed(self, rows: Tensor) -> Iterator[tuple[Tensor, State]]:
        if self.inputs.are_text:  # texts of like length need little padding
            lengths = torch.tensor([len(text) for text in self.inputs.take(rows)])
            rows = rows[lengths.argsort(stable=True)]
        return _batches(self._fastest, self.inputs, rows)

    @cached_property
    def _fastest(self) -> Backbone:
        # It does not depend on how many rows are missing, so a resumed run rounds as the first did.
        if self.inputs.are_images and len(self.inputs) >= FEWEST_TO_FOLD:
            return folded(self.backbone, self.inputs.shape)
        return self.backbone


def _batches(backbone: Backbone, inputs: Inputs, rows: Tensor) -> Iterator[tuple[Tensor, State]]:
    batches = rows.split(rows_per_pass(inputs.shape, reference_tensor(backbone).device))
    # Only our own image files are read ahead. A user's `Dataset` may not be thread-safe.
    taken = (
        _read_ahead(inputs, batches) if isinstance(inputs, Images) else map(inputs.take, batches)
    )
    for batch, x in zip(track(batches, "Reading inputs"), taken, strict=True):
        yield batch, _run(backbone, inputs, batch, x)


def _read_ahead(inputs: Inputs, batches: Sequence[Tensor]) -> Iterator[Batch]:
    """Decodes the next batch while the network runs on this one."""
    with ThreadPoolExecutor(1, initializer=spelling.set, initargs=(spelling.get(),)) as reader:
        coming = reader.submit(inputs.take, batches[0])
        for batch in batches[1:]:
            ready, coming = coming, reader.submit(inputs.take, batch)
            yield ready.result()
        yield coming.result()


def _run(backbone: Backbone, inputs: Inputs, rows: Tensor, x: Batch) -> State:
    with full_precision():  # an audit may find these features in the cache
        features = backbone(x)
    bad = ~features["z"].isfinite().all(1)
    if bad.any():
        name = inputs.name(int(rows[bad.cpu()][0]))
        raise LeverError(f"The network gives NaN or infinity for {name}. Check its weights.")
    return features
