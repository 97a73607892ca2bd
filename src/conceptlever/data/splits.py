"""Training, validation and test rows."""

import hashlib
from collections.abc import Sequence

import numpy as np

from conceptlever.core.errors import LeverError, unknown_name

SPLITS = ("train", "val", "test")
SPELLINGS = {
    **{name: name for name in SPLITS},
    **dict.fromkeys(["valid", "validate", "validation", "dev"], "val"),
    "training": "train",
    "testing": "test",
}
DEFAULT_SPLIT_NOTE = "No split was given, so each class was divided 60/20/20 (train/val/test)."


def settle_split(
    split: Sequence[str] | np.ndarray | None, labels: np.ndarray, owners: np.ndarray | None = None
) -> np.ndarray:
    """Each row's split. Without a given one it is 60/20/20; missing validation rows come from
    the training rows.

    Args:
        owners: Rows with the same owner, such as a patient, stay in one split.
    """
    owners = np.arange(len(labels)) if owners is None else np.asarray(owners)
    if split is None:
        settled = np.full(len(labels), "train", dtype="<U5")
        _move(settled, "test", 0.2, labels, owners)
        _move(settled, "val", 0.25, labels, owners)
        return settled
    settled = spelt_splits(split)
    if "val" not in settled:
        _move(settled, "val", 0.2, labels, owners)
    return settled


def spelt_splits(split: Sequence[str] | np.ndarray) -> np.ndarray:
    """Each row's split under its usual name."""
    words, index = np.unique(np.asarray(split, dtype=str), return_inverse=True)
    return np.array([spelt_split(word) for word in words], dtype="<U5")[index]


def split_digest(split: np.ndarray) -> str:
    """It changes when the test rows do."""
    return hashlib.sha256(np.packbits(split == "test").tobytes()).hexdigest()[:16]


def first_leak(owners: np.ndarray, split: np.ndarray) -> tuple[int, int] | None:
    """Two rows that have one owner but different splits, if there are any."""
    _, firsts, owner_of = np.unique(owners, return_index=True, return_inverse=True)
    leaked = np.flatnonzero(split != split[firsts][owner_of])
    return (int(firsts[owner_of[leaked[0]]]), int(leaked[0])) if len(leaked) else None


def refuse_shared(what: str, owners: np.ndarray, split: np.ndarray) -> None:
    if leak := first_leak(owners, split):
        raise LeverError(
            f"{what} {owners[leak[0]]} is in two splits: {split[leak[0]]} and {split[leak[1]]}. "
            "That would flatter the test figures; keep it in one."
        )


def spelt_split(word: str) -> str:
    if (key := word.strip().lower()) not in SPELLINGS:
        raise unknown_name("split", word, SPLITS)
    return SPELLINGS[key]


def _move(split: np.ndarray, to: str, share: float, labels: np.ndarray, owners: np.ndarray) -> None:
    """Move a share of the training owners to another split, evenly from each class."""
    rows = np.flatnonzero(split == "train")
    _, first, owner_of = np.unique(owners[rows], return_index=True, return_inverse=True)
    shuffled = np.random.default_rng(0).permutation(len(first))
    by_class = np.lexsort((shuffled, labels[rows][first]))
    # Walk through the owners class by class, and take one whenever the share adds up to one more.
    taken = np.zeros(len(first), dtype=bool)
    taken[by_class] = np.diff(np.floor(np.arange(len(first) + 1) * share + 1e-9)) > 0
    split[rows[taken[owner_of]]] = to
