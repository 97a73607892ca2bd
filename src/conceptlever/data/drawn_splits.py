"""Draws a split by hashing the inputs, so that it changes little when the data changes."""

import hashlib
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

from conceptlever.core.schema import Schema
from conceptlever.data.input_keys import keys_of
from conceptlever.data.splits import canonical_splits, split_digest

# With fewer different inputs than this, discrete rows are split one by one.
FEWEST_GROUPS = 50
# How far a split's share of the rows may be from the one asked for, to keep equal inputs together.
SHARE_TOLERANCE = 0.1


@dataclass(frozen=True, eq=False)
class EarlierSplit:
    """The split that earlier releases drew for the same rows. Their models keep it.

    Attributes:
        replaces: The digest of the split that is drawn today. A user's own split is not replaced.
    """

    split: np.ndarray
    replaces: str

    def is_wanted(self, schema: Schema, current: np.ndarray) -> bool:
        if len(current) != len(self.split) or split_digest(current) != self.replaces:
            return False
        own = split_digest(self.split)
        if schema.split_rule == "position":  # the earliest models recorded no digest
            return schema.split in ("", own)
        return schema.split == own != self.replaces


def draw_splits(
    given: Sequence[str] | np.ndarray | None,
    labels: np.ndarray,
    inputs: np.ndarray,
    *,
    subjects: np.ndarray | None = None,
    files: np.ndarray | None = None,
    discrete: bool = False,
) -> np.ndarray:
    """Each row's split: as given, or else 60/20/20 within each class.

    If the given split has no validation rows, a fifth of the training rows become those. Rows with
    equal inputs stay together, unless that leaves no usable split.

    Args:
        inputs: Each row's `input_keys`.
        subjects: A hash of each row's patient or the like. Such rows always stay together.
        files: A hash of each row's file name. Without subjects, such rows always stay together.
        discrete: Whether equal inputs arise by chance.
    """
    split = np.full(len(labels), "train", "<U5") if given is None else canonical_splits(given)
    free = split == "train"
    if "val" in split or not free.any():
        return split
    wanted = ("test", "val") if given is None else ("val",)
    labels, inputs = labels[free], inputs[free]
    groups = inputs if subjects is None else _linked(subjects[free], inputs)
    drawn = _deal(groups, labels, wanted)
    usable = all(name in drawn for name in wanted)
    if discrete or subjects is not None:
        usable &= all(abs((drawn == name).mean() - 0.2) <= SHARE_TOLERANCE for name in wanted)
    if discrete:
        in_all = all(set(labels[drawn == name]) == set(labels) for name in wanted)
        usable &= in_all and len(np.unique(groups)) >= FEWEST_GROUPS
    if not usable and len(np.unique(inputs)) < len(inputs):
        units = files if subjects is None else subjects
        drawn = _deal(_row_keys(inputs, labels) if units is None else units[free], labels, wanted)
    split[free] = drawn
    return split


def inputs_digest(keys: np.ndarray) -> str:
    """A short hash of a set of inputs, whatever their order."""
    return hashlib.sha256(np.unique(keys).astype("<u8").tobytes()).hexdigest()[:16]


def _deal(keys: np.ndarray, labels: np.ndarray, wanted: tuple[str, ...]) -> np.ndarray:
    """Give each `wanted` split a fifth of each class, and training the rest.

    Rows with one key form a group. A class's groups are sorted by key and cut: test, validation,
    training. A further row shifts each cut by one group at most, so no training row turns test row.
    """
    _, group_of, sizes = np.unique(keys, return_inverse=True, return_counts=True)
    _, class_of, counts = np.unique(labels, return_inverse=True, return_counts=True)
    # A group with several classes counts towards the rarest.
    strata = np.full(len(sizes), len(counts))
    np.minimum.at(strata, group_of, counts.argsort(kind="stable").argsort()[class_of])
    split = np.empty(len(sizes), "<U5")
    for members in pd.Series(strata).groupby(strata).indices.values():
        split[members] = _cut(sizes[members], wanted)
    if not all(name in split for name in wanted):  # every class is tiny
        split = _cut(sizes, wanted)
    return split[group_of]


def _cut(sizes: np.ndarray, wanted: tuple[str, ...]) -> np.ndarray:
    """The splits of groups with these numbers of rows. Of three or more, each split gets one."""
    # A group that would overfill a fifth goes last, to training.
    order = np.argsort(sizes > 0.3 * sizes.sum(), kind="stable")
    middles = (sizes[order].cumsum() - sizes[order] / 2) / sizes.sum()
    split, start = np.full(len(sizes), "train", "<U5"), 0
    for place, name in enumerate(wanted if len(sizes) >= 3 else ()):
        end = int(np.searchsorted(middles, 0.2 * (place + 1)))
        end = min(max(end, start + 1), len(sizes) - len(wanted) + place)
        split[order[start:end]], start = name, end
    if len(sizes) == 2 and "test" in wanted:
        split[order[0]] = "test"
    return split


def _linked(subjects: np.ndarray, inputs: np.ndarray) -> np.ndarray:
    """A key for each row, shared by all rows that a subject or an input links."""
    keys, subject_of = np.unique(subjects, return_inverse=True)
    input_of = len(keys) + np.unique(inputs, return_inverse=True)[1]
    nodes = int(input_of.max()) + 1
    links = coo_array((np.ones(len(inputs), bool), (subject_of, input_of)), shape=(nodes, nodes))
    component = connected_components(links, directed=False)[1][subject_of]
    return pd.Series(subjects).groupby(component).transform("min").to_numpy()


def _row_keys(inputs: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """A key of its own for each row: a hash of its input, its class, and which repeat it is."""
    repeat = pd.Series(inputs).groupby([inputs, labels]).cumcount().to_numpy()
    return keys_of(np.stack([inputs.view(np.int64), labels, repeat], axis=1, dtype=np.int64))
