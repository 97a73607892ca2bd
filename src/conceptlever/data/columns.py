"""What one column of a table holds: numbers, categories, paths or nothing."""

import re
import unicodedata
from collections.abc import Callable
from functools import cached_property

import numpy as np
import pandas as pd

from conceptlever.data.images import IMAGE_SUFFIXES
from conceptlever.errors import LeverError

# "none" and "nil" are not here: they are answers, as in "granules: none".
BLANKS = ("", "na", "n/a", "n.a.", "nan", "null", "#n/a", "<na>", "\\n", "?")
DASHES = ("-", "--", "–", "—", ".")
THOUSANDS = re.compile(r"[+-]?[1-9]\d{0,2},\d{3}")
MOST_VALUES = 50


def folded(word: str) -> str:
    """The form in which two spellings of one word are equal."""
    return " ".join(unicodedata.normalize("NFKC", word).casefold().split())


class Column:
    """A column as its distinct words and a code for each row, so that work is done once a word.

    Attributes:
        codes: N indices into `words`; -1 where the cell is blank. So an array with one entry
            more than `words` spreads over the rows as `array[codes]`.
        place: Says where a row stands, for messages.
    """

    def __init__(self, name: str, cells: pd.Series, place: Callable[[int], str]) -> None:
        self.name, self.place = name, place
        codes, distinct = pd.factorize(cells)
        words = np.asarray(distinct, dtype=object)
        # Beside "+", a dash means "negative".
        blanks = {*BLANKS, *(() if "+" in words else DASHES)}
        filled = np.array([word.lower() not in blanks for word in words], dtype=bool)
        self.words: np.ndarray = words[filled]
        self.codes: np.ndarray = np.where(filled, filled.cumsum() - 1, -1).astype(np.int32)[codes]

    def cell(self, words: np.ndarray) -> str:
        """The first cell that has one of these words (a mask), and where it stands."""
        row = int(np.append(words, False)[self.codes].argmax())
        return f"{self.words[self.codes[row]]!r} in {self.place(row)}"

    def require_filled(self, role: str) -> None:
        if (self.codes < 0).any():
            raise LeverError(
                f"Column {self.name!r} holds {role}, but is blank in "
                f"{self.place(int(self.codes.argmin()))}. Fill it in, or delete the row."
            )

    @cached_property
    def numbers(self) -> np.ndarray:
        """Each word as a number; NaN where it is none."""
        numbers = _parsed(self.words)
        odd = np.isnan(numbers)
        if odd.any():
            words = [word.replace("−", "-").replace(",", ".") for word in self.words[odd]]
            scale = [100 if word.endswith("%") else 1 for word in words]
            numbers[odd] = _parsed(np.array([w.removesuffix("%") for w in words], object)) / scale
            self._check_commas(odd & ~np.isnan(numbers))
        return numbers

    def _check_commas(self, respelt: np.ndarray) -> None:
        """A comma is a decimal one only if the column shows that it cannot mark thousands."""
        commas = respelt & np.array(["," in word for word in self.words])
        grouped = np.array([bool(THOUSANDS.fullmatch(w.replace(".", ","))) for w in self.words])
        doubtful = grouped & ~commas if (commas & ~grouped).any() else grouped & commas
        if commas.any() and doubtful.any():
            raise LeverError(
                f"Column {self.name!r} has {self.cell(doubtful)}, where the mark may stand for "
                "decimals or for thousands. Save numbers with a decimal point and no other mark."
            )

    @property
    def is_numeric(self) -> bool:
        return len(self.words) > 0 and not np.isnan(self.numbers).any()

    @property
    def is_whole(self) -> bool:
        """Whether all the numbers among the words are whole."""
        return not (self.numbers % 1 > 0).any()

    @property
    def is_measurement(self) -> bool:
        """Whether the words are mostly numbers, and not just the few steps of a rating."""
        count = int((~np.isnan(self.numbers)).sum())
        return 2 * count > len(self.words) and (count > 12 or not self.is_whole)

    @cached_property
    def holds_images(self) -> bool:
        sample = self.words[:100]
        return 2 * sum(word.lower().endswith(IMAGE_SUFFIXES) for word in sample) > len(sample)

    def is_identifier(self, files: np.ndarray) -> bool:
        """Whether it is text or whole numbers that never repeat within a file."""
        filled = self.codes >= 0
        if len(self.words) < 3 or (len(self.words) <= MOST_VALUES and not filled.all()):
            return False
        if len(self.words) * (files[-1] + 1) < filled.sum():
            return False
        pairs = files[filled] * len(self.words) + self.codes[filled]
        return pd.Index(pairs).is_unique and self.is_whole

    def as_numbers(self) -> np.ndarray:
        """Each row's number; NaN where it is blank."""
        if np.isnan(self.numbers).any():
            raise LeverError(
                f"Column {self.name!r} should hold plain numbers, but has "
                f"{self.cell(np.isnan(self.numbers))}. Mend the cell, or leave the column out "
                "with --ignore (in Python, ignore=)."
            )
        return np.append(self.numbers, np.nan)[self.codes]

    def as_categories(self) -> tuple[tuple[str, ...], np.ndarray]:
        """The sorted values, and each row's index among them (-1 where it is blank).

        Spellings that differ in case or spacing, or like 2 and 2.0, are one value, which is
        named as most rows spell it.
        """
        if self.is_numeric:
            keys, spellings = self.numbers, [_plain_number(word) for word in self.words]
        else:
            keys = np.array([folded(word) for word in self.words], dtype=object)
            spellings = [" ".join(unicodedata.normalize("NFC", w).split()) for w in self.words]
        distinct, value_of = np.unique(keys, return_inverse=True)
        counts = np.bincount(self.codes + 1, minlength=len(self.words) + 1)[1:]
        names = {
            value: word for _, word, value in sorted(zip(counts, spellings, value_of, strict=True))
        }
        return tuple(names[v] for v in range(len(distinct))), np.append(value_of, -1)[self.codes]


def _parsed(words: np.ndarray) -> np.ndarray:
    numbers = np.asarray(pd.to_numeric(words, errors="coerce"), dtype=np.float64)
    return np.where(np.isfinite(numbers), numbers, np.nan)


def _plain_number(word: str) -> str:
    return re.sub(r"(?<=\d)\.0*$", "", word.replace(",", ".").replace("−", "-"))
