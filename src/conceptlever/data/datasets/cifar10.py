"""CIFAR-10, in the layout of its official Python version."""

import pickle
from pathlib import Path
from typing import Any

import numpy as np
import torch

from conceptlever.core.concepts import ConceptSet
from conceptlever.core.errors import LeverError, listed
from conceptlever.data.concept_data import ConceptData
from conceptlever.data.inputs.images import ImageArray
from conceptlever.data.inputs.preprocessing import Preprocessing
from conceptlever.data.splits import assign_splits

CREDIT = "Images and classes: CIFAR-10 (A. Krizhevsky, V. Nair and G. Hinton, 2009)."
BATCHES = {**{f"data_batch_{number}": "train" for number in range(1, 6)}, "test_batch": "test"}
CLASSES = ("airplane", "automobile", "bird", "cat", "deer", "dog", "frog", "horse", "ship", "truck")
ARRAY_PARTS = ("_reconstruct", "_frombuffer", "ndarray", "dtype")


def cifar_root(folder: Path) -> Path | None:
    roots = (folder, folder / "cifar-10-batches-py")
    return next((root for root in roots if any((root / b).is_file() for b in BATCHES)), None)


def load_cifar(root: Path) -> ConceptData:
    batches = {name: _batch(root / name) for name in BATCHES if (root / name).is_file()}
    pixels, labels = (np.concatenate(parts) for parts in zip(*batches.values(), strict=True))
    sizes = [len(classes) for _, classes in batches.values()]
    names = [
        f"{name}/{row}" for name, size in zip(batches, sizes, strict=True) for row in range(size)
    ]
    notes = [
        CREDIT,
        "CIFAR-10 has no concept labels; `conceptlever label` makes them.",
        "The test rows are the official ones; a fifth of the training rows validate.",
    ]
    if missing := [name for name in BATCHES if name not in batches]:
        notes.append(f"Batches that are missing: {listed(missing)}.")
    return ConceptData(
        ImageArray(pixels.transpose(0, 2, 3, 1), tuple(names), Preprocessing((32, 32))),
        torch.from_numpy(labels),
        torch.empty(len(labels), 0),
        assign_splits(np.repeat([BATCHES[name] for name in batches], sizes), labels),
        ConceptSet(()),
        CLASSES,
        name="CIFAR-10",
        notes=tuple(notes),
    )


class _ArrayStub:
    """Replaces NumPy's classes while unpickling, so that no code runs. Keeps only the bytes."""

    content = b""

    def __init__(self, *arguments: object) -> None:
        self.__setstate__(arguments)

    def __setstate__(self, state: tuple[object, ...]) -> None:
        buffers = (bytes(part) for part in state if isinstance(part, bytes | bytearray))
        self.content = max(buffers, key=len, default=b"")


class _RestrictedUnpickler(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> Any:
        if module.partition(".")[0] == "numpy" and name in ARRAY_PARTS:
            return _ArrayStub
        if (module, name) == ("_codecs", "encode"):  # how Python 3 writes bytes for Python 2
            return lambda text, encoding: text.encode("latin-1")
        raise pickle.UnpicklingError(f"it would run {module}.{name}")


def _batch(path: Path) -> tuple[np.ndarray, np.ndarray]:
    """The images (N x 3 x 32 x 32) and their classes."""
    try:
        with path.open("rb") as file:
            stored = _RestrictedUnpickler(file, encoding="bytes").load()
        parts = {key.decode() if isinstance(key, bytes) else key: stored[key] for key in stored}
        labels = np.array(parts["labels"], dtype=np.int64)
        pixels = np.frombuffer(parts["data"].content, np.uint8).reshape(len(labels), 3, 32, 32)
    except Exception as error:  # a damaged pickle can fail in any way
        raise LeverError(f"{path} is not a batch of CIFAR-10: {error!r}.") from error
    if not np.isin(labels, range(len(CLASSES))).all():
        raise LeverError(f"{path} is not a batch of CIFAR-10: it has classes beyond 0 to 9.")
    return pixels, labels
