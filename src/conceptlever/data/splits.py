"""The names of the splits, the fixed split of published data sets, and leaks between splits."""

import hashlib
from collections.abc import Sequence

import numpy as np

from conceptlever.core.errors import LeverError, unknown_name

SPLITS = ("train", "val", "test")
SPLIT_SPELLINGS = {
    **{name: name for name in SPLITS},
    **dict.fromkeys(["valid", "validate", "validation", "dev"], "val"),
    "training": "train",
    "testing": "test",
}
DEFAULT_SPLIT_NOTE = "No split was given, so each class was divided 60/20/20 (train/val/test)."


def assign_splits(
    split: Sequence[str] | np.ndarray | None, labels: np.ndarray, subjects: np.ndarray | None = None
) -> np.ndarray:
    """Each row's split: as given, or else 60/20/20, stratified by class.

    If the given split has no validation rows, a fifth of the training rows become those.

    The result depends on the rows' positions, and must never change: published figures and saved
    models rest on it. Users' data is split by `draw_splits`.

    Args:
        subjects: A key for each row, such as its patient. Rows with one key stay in one split,
            as with scikit-learn's `groups`.
    """
    subjects = np.arange(len(labels)) if subjects is None else np.asarray(subjects)
    if split is None:
        settled = np.full(len(labels), "train", dtype="<U5")
        _move(settled, "test", 0.2, labels, subjects)
        _move(settled, "val", 0.25, labels, subjects)
        return settled
    settled = canonical_splits(split)
    if "val" not in settled:
        _move(settled, "val", 0.2, labels, subjects)
    return settled


def canonical_splits(split: Sequence[str] | np.ndarray) -> np.ndarray:
    """Each row's split as "train", "val" or "test", however it was spelt."""
    words, index = np.unique(np.asarray(split, dtype=str), return_inverse=True)
    return np.array([canonical_split(word) for word in words], dtype="<U5")[index]


def split_digest(split: np.ndarray) -> str:
    """A short hash of which rows are test rows."""
    return hashlib.sha256(np.packbits(split == "test").tobytes()).hexdigest()[:16]


def first_leak(subjects: np.ndarray, split: np.ndarray) -> tuple[int, int] | None:
    """Two rows that have the same subject but different splits, if there are any."""
    _, firsts, subject_of = np.unique(subjects, return_index=True, return_inverse=True)
    leaked = np.flatnonzero(split != split[firsts][subject_of])
    return (int(firsts[subject_of[leaked[0]]]), int(leaked[0])) if len(leaked) else None


def refuse_leak(what: str, subjects: np.ndarray, split: np.ndarray) -> None:
    if leak := first_leak(subjects, split):
        raise LeverError(
            f"{what} {subjects[leak[0]]} is in two splits: {split[leak[0]]} and {split[leak[1]]}. "
            "That would make the test figures too good. Keep it in one."
        )


def canonical_split(word: str) -> str:
    if (key := word.strip().lower()) not in SPLIT_SPELLINGS:
        raise unknown_name("split", word, SPLITS)
    return SPLIT_SPELLINGS[key]


def _move(
    split: np.ndarray, to: str, share: float, labels: np.ndarray, subjects: np.ndarray
) -> None:
    """Move a share of the training subjects to another split, stratified by class."""
    rows = np.flatnonzero(split == "train")
    _, first, subject_of = np.unique(subjects[rows], return_index=True, return_inverse=True)
    shuffled = np.random.default_rng(0).permutation(len(first))
    by_class = np.lexsort((shuffled, labels[rows][first]))
    # Systematic sampling. With the subjects sorted by class, the i-th is taken whenever the whole
    # part of i · share goes up.
    taken = np.zeros(len(first), dtype=bool)
    taken[by_class] = np.diff(np.floor(np.arange(len(first) + 1) * share + 1e-9)) > 0
    split[rows[taken[subject_of]]] = to
