"""One input column's values: how their coding is learnt and applied, and the notes on that."""

from collections.abc import Sequence
from typing import TypeAlias

import numpy as np
import pandas as pd

from conceptlever.core.column_coding import ColumnCoding
from conceptlever.core.edits import TRUTH_WORDS
from conceptlever.core.errors import LeverError, argument, listed
from conceptlever.data.tables.columns import MOST_VALUES, folded
from conceptlever.data.tables.files.strings import cell_text

# One column's cells: numbers with NaN for a blank, or else words.
Cells: TypeAlias = np.ndarray | pd.Categorical

MOST_CATEGORIES = 1000
# Numbers that float32 merges get a note if they are further apart than this share of the column's
# standard deviation. Closer ones merge by chance in any long column.
RESOLUTION = 1e-4
ONE_HOT_NOTE = "Categorical inputs are one-hot encoded, with the values of the training rows"


def _key(word: str) -> str:
    """What the spellings of one value share, as in `Column.as_categories`."""
    word = folded(word).rstrip(".")
    return cell_text(float(word)) if word.replace(".", "", 1).isdecimal() else word


def _truth(word: str) -> float | None:
    return (TRUTH_WORDS | {"0": 0.0, "1": 1.0}).get(_key(word))


def holds_truth_words(words: Sequence[str] | np.ndarray | pd.Index) -> bool:
    """Whether the words are yes, no and the like, perhaps with some 0s and 1s."""
    if not all(_truth(word) is not None for word in words):
        return False
    return any(_key(word) in TRUTH_WORDS for word in words)


def is_constant(cells: Cells) -> bool:
    if isinstance(cells, np.ndarray):
        return len(np.unique(cells[~np.isnan(cells)].astype(np.float32))) < 2
    return len(np.unique(cells.codes)) < 2


def learn_coding(name: str, cells: Cells, rows: np.ndarray) -> ColumnCoding:
    if isinstance(cells, pd.Categorical):
        # Where only "yes" is ever written, filling in the blanks would erase the column.
        marks_only = len(cells.categories) == 1 and cells.isna().any()
        if marks_only or not holds_truth_words(cells.categories):
            return ColumnCoding(name, values=_categories(name, cells, rows))
    numbers = _numbers(name, cells)[rows]
    numbers = numbers[~np.isnan(numbers)]
    if not len(numbers):
        return ColumnCoding(name, 0.0)
    # The lower of two middle values keeps a column of whole numbers, or of 0 and 1, what it is.
    whole = (numbers == numbers.round()).all()
    return ColumnCoding(
        name, float(np.quantile(numbers, 0.5, method="lower" if whole else "linear"))
    )


def _categories(name: str, cells: pd.Categorical, rows: np.ndarray) -> tuple[str, ...]:
    seen = tuple(cells[rows].remove_unused_categories().categories) or tuple(cells.categories[:1])
    if len(seen) > min(MOST_CATEGORIES, max(MOST_VALUES, int(rows.sum()) // 2)):
        raise LeverError(
            f"The input column {name!r} has {len(cells.categories)} different values, such as "
            f"{seen[0]!r}: too many for categories. Group them, or take the column out of "
            f"{argument('inputs')}. Images or text must be the only input."
        )
    return seen


def _numbers(name: str, cells: Cells) -> np.ndarray:
    """Each row's number, with yes as 1 and no as 0; NaN where it is blank."""
    if isinstance(cells, np.ndarray):
        return cells
    if words := [word for word in cells.categories if _truth(word) is None]:
        raise LeverError(f"The model takes numbers in column {name!r}, not {listed(words, 3)}.")
    return np.array([*map(_truth, cells.categories), np.nan])[cells.codes]


def _value_indices(rule: ColumnCoding, cells: Cells) -> tuple[np.ndarray, list[str]]:
    """Each row's index in `rule.values`, or -1; and the words that are not among them."""
    cells = pd.Categorical(cells)
    words = [cell_text(value) for value in cells.categories.tolist()]
    # 1.1 and 1.10 have one key, but may be two values.
    index = {_key(value): k for k, value in enumerate(rule.values)}
    index |= {folded(value): k for k, value in enumerate(rule.values)}
    found = [index.get(folded(word), index.get(_key(word), -1)) for word in words]
    unseen = [word for word, k in zip(words, found, strict=True) if k < 0]
    return np.array([*found, -1])[cells.codes], unseen


def encode(rule: ColumnCoding, cells: Cells) -> np.ndarray:
    if rule.values:
        indices = _value_indices(rule, cells)[0]
        return (indices[:, None] == np.arange(len(rule.values))).astype(np.float32)
    numbers = _numbers(rule.name, cells)
    if (blank := np.isnan(numbers)).any():
        if rule.fill is None:
            raise LeverError(
                f"The input column {rule.name!r} is blank in {blank.sum()} of {len(blank)} rows, "
                "and the model was saved without a value to put there. Fill it in."
            )
        numbers = np.where(blank, rule.fill, numbers)
    if (largest := np.abs(numbers).max(initial=0)) > np.finfo(np.float32).max:
        raise LeverError(
            f"The input column {rule.name!r} holds {largest:g}: too large for float32."
        )
    return numbers.astype(np.float32)[:, None]


def _float32_merges(numbers: np.ndarray) -> bool:
    """Whether float32 makes one value of two whose difference may matter."""
    distinct = np.unique(numbers[~np.isnan(numbers)])
    gaps = np.diff(distinct)[np.diff(distinct.astype(np.float32)) == 0]
    return len(gaps) > 0 and gaps.max() >= min(1, RESOLUTION * distinct.std())


def coding_notes(pairs: Sequence[tuple[ColumnCoding, Cells]]) -> tuple[str, ...]:
    filled, one_hot, empty, unseen, merged = [], [], [], [], []
    for rule, cells in pairs:
        name, blanks = repr(rule.name), int(pd.isna(cells).sum())
        if rule.values:
            one_hot.append(f"{name} ({listed(rule.values, 5)})")
            empty += [f"{name} ({blanks})"] if blanks else []
            if words := _value_indices(rule, cells)[1]:
                unseen.append(f"{name} ({listed(words, 5)})")
            continue
        filled += [f"{name} ({blanks}, with {rule.fill:g})"] if blanks else []
        merged += [name] if isinstance(cells, np.ndarray) and _float32_merges(cells) else []
    found = {
        "Blank inputs are filled in with the median of the training rows": filled,
        ONE_HOT_NOTE: one_hot,
        "Blanks in categorical inputs count as none of the values": empty,
        "Values that no training row has count as none of the known ones": unseen,
        "Networks work in float32, whose 7 digits cannot tell some values apart. Subtract an "
        "offset from these inputs": merged,
    }
    notes = tuple(
        f"{what}: {', '.join(columns[:8])}{f' and {len(columns) - 8} more' * (len(columns) > 8)}."
        for what, columns in found.items()
        if columns
    )
    if bare := np.all([pd.isna(cells) for _, cells in pairs], axis=0).sum():
        notes += (f"Rows in which every input is blank, and so only guessed: {bare}.",)
    return notes
