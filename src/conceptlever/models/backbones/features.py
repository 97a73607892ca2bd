"""Runs a backbone over a data set, and caches on disk what it gives for images and text."""

import hashlib
import logging
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import cached_property, partial
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from conceptlever.core.errors import LeverError
from conceptlever.data.inputs.base import Inputs
from conceptlever.data.inputs.images import Images
from conceptlever.models.backbones.backbone import Backbone, Batch
from conceptlever.models.state import State, join
from conceptlever.runtime import processes
from conceptlever.runtime.blocks import BLOCK_ROWS, rows_per_pass
from conceptlever.runtime.cache import cache_folder
from conceptlever.runtime.devices import reference_tensor
from conceptlever.runtime.files import staged
from conceptlever.runtime.isolation import evaluating
from conceptlever.runtime.kernels import full_precision
from conceptlever.runtime.progress import track


class Features:
    """A backbone's output for any rows of some inputs.

    It looks for its file in the cache once, which means hashing all weights. So keep the object
    for as long as the weights stay the same, and no longer.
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

    @torch.no_grad()
    def mapped(self, rows: Tensor) -> State | None:
        """The features of all inputs, memory-mapped from the cache. Only `rows` are filled in.

        None where there is no cache for such inputs.
        """
        if (store := self._store) is None:
            return None
        with evaluating(self.backbone):
            fill = partial(_fill, store, self.backbone, self.inputs)
            processes.map_across_ranks(fill, rows.tensor_split(processes.rank_and_world_size()[1]))
            # Processes on other machines have filled their own caches, not this one.
            fill(rows)
        return _columns(store)

    @cached_property
    def _store(self) -> np.ndarray | None:
        with torch.no_grad(), evaluating(self.backbone):
            return _open_store(self.backbone, self.inputs)

    @torch.no_grad()
    def _in_this_process(self, rows: Tensor) -> State:
        """The features of these rows, without sharing the work between processes."""
        with evaluating(self.backbone):
            if self._store is None:
                return join(
                    [
                        features
                        for _, features in _batched_features(self.backbone, self.inputs, rows)
                    ]
                )
            _fill(self._store, self.backbone, self.inputs, rows)
        like = reference_tensor(self.backbone)
        return {key: value[rows].to(like) for key, value in _columns(self._store).items()}


def _columns(store: np.ndarray) -> State:
    return {key: torch.from_numpy(store[key]) for key in store.dtype.names or () if key != "done"}


def _fill(store: np.ndarray, backbone: Backbone, inputs: Inputs, rows: Tensor) -> None:
    missing = rows[torch.from_numpy(~store["done"][rows.numpy()])]
    if not len(missing):
        return
    if inputs.are_text:  # texts of like length need little padding
        lengths = torch.tensor([len(text) for text in inputs.take(missing)])
        missing = missing[lengths.argsort(stable=True)]
    for batch, features in _batched_features(backbone, inputs, missing):
        for key, value in features.items():
            store[key][batch.numpy()] = value.float().cpu().numpy()
        # Last, so that a run that is killed leaves no row half done.
        store["done"][batch.numpy()] = True


def _batched_features(
    backbone: Backbone, inputs: Inputs, rows: Tensor
) -> Iterator[tuple[Tensor, State]]:
    batches = rows.split(rows_per_pass(inputs.shape, reference_tensor(backbone).device))
    # Only our own image files are read ahead. A user's `Dataset` may not be thread-safe.
    taken = (
        _read_ahead(inputs, batches) if isinstance(inputs, Images) else map(inputs.take, batches)
    )
    for batch, x in zip(track(batches, "Reading inputs"), taken, strict=True):
        yield batch, _run(backbone, inputs, batch, x)


def _read_ahead(inputs: Inputs, batches: Sequence[Tensor]) -> Iterator[Batch]:
    """Decodes the next batch while the network runs on this one."""
    with ThreadPoolExecutor(1) as reader:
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


def _open_store(backbone: Backbone, inputs: Inputs) -> np.ndarray | None:
    """A memory-mapped record for each row, with a flag that says whether it is filled in."""
    fingerprint, row = inputs.fingerprint(), torch.tensor([0])
    # A network that cannot be cut keeps its inputs as features, which are not worth storing.
    if fingerprint is None or (backbone.cut and not backbone.cut.traced):
        return None
    features = _run(backbone, inputs, row, inputs.take(row))
    first = {key: value[0].float().cpu().numpy() for key, value in features.items()}
    record = np.dtype([("done", "?"), *((k, "f4", v.shape) for k, v in first.items())], align=True)
    stem = _key(backbone, f"{fingerprint} {record}")
    # Equal weights may sit in different code, or be cut at different layers. So each store also
    # holds its first row, and is used only by a backbone that gives the same for that row.
    for path in sorted(cache_folder().glob(f"{stem}-*.npy")):
        store = _mapped(path, record, len(inputs))
        tolerance = 1e-4 * np.abs(first["z"]).max()
        if store is not None and np.abs(store["z"][0] - first["z"]).max() <= tolerance:
            return store
    path = cache_folder() / f"{stem}-{hashlib.sha256(first['z'].tobytes()).hexdigest()[:8]}.npy"
    try:
        with staged(path) as new:
            # Written out in full, so that a full disk raises here, and not as a bus error later.
            np.save(new, np.broadcast_to(np.zeros((), record), len(inputs)))
            np.load(new, mmap_mode="r+")[0] = (True, *first.values())
    except LeverError as error:
        logging.getLogger(__name__).warning("%s Going on without the feature cache.", error)
        return None
    return _mapped(path, record, len(inputs))


def _key(backbone: Backbone, data: str) -> str:
    digest = hashlib.sha256(data.encode())
    for tensor in backbone.front_tensors():
        digest.update(tensor.cpu().flatten().contiguous().view(torch.uint8).numpy().data)
    if backbone.normalise is not None and backbone.normalise.bgr:
        digest.update(b"bgr")
    if tokeniser := backbone.tokeniser:
        digest.update(f"{tokeniser.most} {tokeniser.definition}".encode())
    return digest.hexdigest()[:32]


def _mapped(path: Path, record: np.dtype, rows: int) -> np.ndarray | None:
    """None for a file that is cut off or otherwise not such a store."""
    try:
        # Reading comes first: a map for writing would fill a short file up with zeros.
        found = np.load(path, mmap_mode="r")
        whole = found.shape == (rows,) and found.dtype.names == record.names
        return np.load(path, mmap_mode="r+") if whole else None
    except (OSError, ValueError, EOFError):
        return None
