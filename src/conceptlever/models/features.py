"""Runs a backbone over a data set, and caches on disk what it gives for image files."""

import hashlib
import os
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from conceptlever.data.inputs import Inputs
from conceptlever.errors import LeverError
from conceptlever.files import staged
from conceptlever.models.backbone import Backbone
from conceptlever.models.runtime import evaluating, sample_weight
from conceptlever.models.state import State, join
from conceptlever.progress import track

BATCH_FLOATS = 32 * 3 * 224 * 224


def cache_folder() -> Path:
    return Path(os.environ.get("CONCEPTLEVER_CACHE") or Path.home() / ".cache" / "conceptlever")


@torch.no_grad()
def features_of(backbone: Backbone, inputs: Inputs, rows: Tensor) -> State:
    """The backbone's output for these rows, on its device."""
    size = max(1, min(1024, BATCH_FLOATS // int(np.prod(inputs.shape))))
    fingerprint = inputs.fingerprint()
    with evaluating(backbone):
        # A network that cannot be cut keeps its inputs as features, which are not worth storing.
        if fingerprint is None or (backbone.cut and not backbone.cut.traced):
            batches = track(rows.split(size), "Reading inputs")
            return join([_run(backbone, inputs, batch) for batch in batches])
        store = _open_store(backbone, inputs, fingerprint)
        missing = rows[torch.from_numpy(~store["done"][rows.numpy()])]
        for batch in track(missing.split(size) if len(missing) else [], "Reading images"):
            for key, value in _run(backbone, inputs, batch).items():
                store[key][batch.numpy()] = value.float().cpu().numpy()
            store["done"][batch.numpy()] = True
    keys = [key for key in store.dtype.names or () if key != "done"]
    like = sample_weight(backbone)
    return {key: torch.tensor(store[key][rows.numpy()]).to(like) for key in keys}


def _run(backbone: Backbone, inputs: Inputs, rows: Tensor) -> State:
    features = backbone(inputs.take(rows))
    bad = ~features["z"].isfinite().all(1)
    if bad.any():
        name = inputs.name(int(rows[bad.cpu()][0]))
        raise LeverError(f"The network gives NaN or infinity for {name}. Check its weights.")
    return features


def _open_store(backbone: Backbone, inputs: Inputs, fingerprint: str) -> np.ndarray:
    """A memory-mapped record for each row, with a flag that says whether it is filled in."""
    features = _run(backbone, inputs, torch.tensor([0]))
    first = {key: value[0].float().cpu().numpy() for key, value in features.items()}
    record = np.dtype([("done", "?"), *((k, "f4", v.shape) for k, v in first.items())], align=True)
    digest = hashlib.sha256(f"{fingerprint} {record}".encode())
    for tensor in backbone.front_tensors():
        digest.update(tensor.double().cpu().numpy().tobytes())
    stem = digest.hexdigest()[:32]
    # Equal weights may sit in different code, or be cut at different layers. So each store also
    # holds its first row, and is used only by a backbone that computes that row alike.
    for path in sorted(cache_folder().glob(f"{stem}-*.npy")):
        store = np.load(path, mmap_mode="r+")
        if np.abs(store["z"][0] - first["z"]).max() <= 1e-4 * np.abs(first["z"]).max():
            return store
    path = cache_folder() / f"{stem}-{hashlib.sha256(first['z'].tobytes()).hexdigest()[:8]}.npy"
    with staged(path) as new:
        # Written out in full, so that a full disk shows here and not as a fault in the map.
        np.save(new, np.broadcast_to(np.zeros((), record), len(inputs)))
        np.load(new, mmap_mode="r+")[0] = (True, *first.values())
    return np.load(path, mmap_mode="r+")
