"""What one column of a table holds: numbers, categories, paths or nothing."""

import re
import unicodedata
from collections.abc import Callable, Collection, Sequence
from functools import cached_property

import numpy as np
import pandas as pd
import pyarrow as pa

from conceptlever.core.errors import LeverError, argument
from conceptlever.data.inputs.images import IMAGE_SUFFIXES
from conceptlever.data.tables.files.strings import Strings

# "none" and "nil" are not here: they are answers, as in "granules: none".
BLANKS = ("", "na", "n/a", "n.a.", "nan", "null", "#n/a", "<na>", "\\n", "?")
UNKNOWN = "#N/A"
DASHES = ("-", "--", "–", "—", ".")
SPREADSHEET_ERRORS = {"#div/0!", "#name?", "#null!", "#num!", "#ref!", "#spill!", "#value!"}
# The most values that an unnamed concept may have, and the most steps of a rating.
MOST_VALUES = 50
MOST_RATING_STEPS = 12
# For each decimal mark, the pattern of a number: digits, perhaps in groups of three, then decimals,
# an exponent and a per cent sign.
NUMERALS = {
    mark: re.compile(
        rf"([+-]?(?:\d*|[1-9]\d{{0,2}}(?:[{other} '’]\d{{3}})+))"
        rf"(?:[{mark}](\d+))?(e[+-]?\d+)? ?(%?)"
    )
    for mark, other in (".,", ",.")
}


def folded(word: str) -> str:
    """A word without differences of case, spacing or Unicode form, for comparisons."""
    return " ".join(unicodedata.normalize("NFKC", word).casefold().split())


class Column:
    """A dictionary-encoded column: its distinct strings (`words`), and a code for each row.

    Attributes:
        codes: N indices into `words`; -1 where the cell is blank. So an array with one entry
            more than `words` spreads over the rows as `array[codes]`.
        place: Gives a row's position for messages, as in "row 4 of cells.csv".
        values: Words that count as values here, even if they look like blanks, as "NA" does.
        ranges: If the column is a binned measurement, the names of all its ranges, lowest first.
    """

    ranges: tuple[str, ...] = ()

    def __init__(
        self, name: str, cells: Strings, place: Callable[[int], str], values: Collection[str] = ()
    ) -> None:
        self.name, self.cells, self.place = name, cells, place
        # Beside "+", a dash means "negative".
        blanks = {*BLANKS, *(() if cells.equal("+").any() else DASHES)}
        filled = ~cells.words_among(blanks - {value.lower() for value in values if value})
        filled &= np.bincount(cells.codes, minlength=len(filled)) > 0
        self.words: np.ndarray = cells.words.filter(pa.array(filled)).to_numpy(zero_copy_only=False)
        index = np.where(filled, filled.cumsum() - 1, -1).astype(np.int32)
        self.codes: np.ndarray = index[cells.codes]

    def cell(self, words: np.ndarray) -> str:
        """For a message: the first cell that holds one of these words (a mask), and its row."""
        row = int(np.append(words, False)[self.codes].argmax())
        return f"{self.words[self.codes[row]]!r} in {self.place(row)}"

    def with_words(self, words: Sequence[str]) -> "Column":
        """The column with each of its words replaced. Empty cells stay empty."""
        codes = np.where(self.codes < 0, len(words) + self.cells.equal(""), self.codes)
        return Column(self.name, Strings.of([*words, UNKNOWN, ""])[codes], self.place)

    def require_filled(self, role: str) -> None:
        if (self.codes < 0).any():
            raise LeverError(
                f"Column {self.name!r} holds {role}, but is blank or NA in "
                f"{self.place(int(self.codes.argmin()))}. Fill it in, or delete the row."
            )

    def as_words(self, role: str) -> np.ndarray:
        self.require_filled(role)
        return self.words[self.codes]

    def as_texts(self) -> tuple[str, ...]:
        """Each row's text as it is written. People write "N/A" and "?", so these are texts too."""
        written = Column(self.name, self.cells, self.place, values=(*BLANKS, *DASHES))
        return tuple(written.as_words("inputs"))

    @cached_property
    def numbers(self) -> np.ndarray:
        """Each word as a number; NaN if it is not a number."""
        plain = np.asarray(pd.to_numeric(self.words, errors="coerce"), dtype=np.float64)
        plain = np.where(np.isfinite(plain), plain, np.nan)
        odd = self.words[np.isnan(plain)]
        if all(np.isnan(_number(word, mark)) for word in odd for mark in NUMERALS):
            return plain
        point, comma = (np.array([_number(w, mark) for w in self.words]) for mark in NUMERALS)
        point = np.where(np.isnan(plain), point, plain)
        # 1,234 reads both ways, so the rest of the column has to show which mark it uses.
        doubtful = np.abs(point - comma) > 0
        only_point = np.isnan(comma) & ~np.isnan(point)
        only_comma = np.isnan(point) & ~np.isnan(comma)
        if not any("," in word for word in self.words):
            return point
        if doubtful.any() and only_point.any() == only_comma.any():
            raise LeverError(
                f"Column {self.name!r} has {self.cell(doubtful)}, where the mark may stand for "
                "decimals or for thousands. Save numbers with a decimal point and no other mark."
            )
        return np.where(only_comma | (doubtful & only_comma.any()), comma, point)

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
        return 2 * count > len(self.words) and (count > MOST_RATING_STEPS or not self.is_whole)

    @cached_property
    def holds_images(self) -> bool:
        sample = self.words[:100]
        return 2 * sum(word.lower().endswith(IMAGE_SUFFIXES) for word in sample) > len(sample)

    @property
    def holds_prose(self) -> bool:
        """Whether it is mostly sentences, which unlike the values of a concept seldom repeat."""
        sample = self.words[:100]
        sentences = sum(len(word.split()) >= 3 or len(word) > 50 for word in sample)
        varied = len(self.words) > min(MOST_VALUES, len(self.codes) // 2)
        return varied and 2 * sentences > len(sample)

    def is_identifier(self, files: np.ndarray) -> bool:
        """Whether it is text or whole numbers that never repeat within a file."""
        filled = self.codes >= 0
        if len(self.words) < 3 or (len(self.words) <= MOST_VALUES and not filled.all()):
            return False
        if len(self.words) * (files[-1] + 1) < filled.sum():
            return False
        if not self.is_whole:
            return False
        # In a short column, other spellings of a few values can make every cell differ.
        codes = self.as_categories()[1] if len(self.words) <= MOST_VALUES else self.codes
        return pd.Index(files[filled] * len(self.words) + codes[filled]).is_unique

    def require_numbers(self, advice: str = "") -> None:
        if np.isnan(self.numbers).any():
            usual = f"Correct the cell, or leave the column out with {argument('ignore')}."
            raise LeverError(
                f"Column {self.name!r} should hold plain numbers, but has "
                f"{self.cell(np.isnan(self.numbers))}. {advice or usual}"
            )

    def as_numbers(self) -> np.ndarray:
        """Each row's number; NaN where it is blank."""
        self.require_numbers()
        return np.append(self.numbers, np.nan)[self.codes]

    def as_categories(self) -> tuple[tuple[str, ...], np.ndarray]:
        """The sorted values, and each row's index among them (-1 where it is blank).

        Spellings that differ in case, spacing or a full stop, or like 2 and 2.0, are one value,
        which is named as most rows spell it.
        """
        if self.ranges:
            return self.ranges, np.array([*map(self.ranges.index, self.words), -1])[self.codes]
        if (failed := np.array([w.lower() in SPREADSHEET_ERRORS for w in self.words], bool)).any():
            raise LeverError(
                f"Column {self.name!r} has {self.cell(failed)}, which a failed formula left. "
                "Correct the cell, or empty it."
            )
        # As floats, longer numbers would lose their last digits and merge.
        if self.is_numeric and np.abs(self.numbers).max() < 2**53:
            keys, spellings = self.numbers, list(map(_plain_number, self.words, self.numbers))
        else:
            keys = np.array([folded(word).rstrip(".") for word in self.words], dtype=object)
            spellings = [" ".join(unicodedata.normalize("NFC", w).split()) for w in self.words]
        distinct, value_of = np.unique(keys, return_inverse=True)
        counts = np.bincount(self.codes + 1, minlength=len(self.words) + 1)[1:]
        rarest_first = sorted(zip(counts, spellings, value_of, strict=True))
        names = {value: word for _, word, value in rarest_first}
        return tuple(names[v] for v in range(len(distinct))), np.append(value_of, -1)[self.codes]


def _number(word: str, decimal_mark: str) -> float:
    match = NUMERALS[decimal_mark].fullmatch(folded(word).replace("−", "-"))
    if match is None or not any(map(str.isdigit, match[1] + (match[2] or ""))):
        return np.nan
    whole, decimals, exponent, per_cent = match.groups("")
    number = float(re.sub("[., '’]", "", whole) + f".{decimals}0{exponent}")
    return number / (100 if per_cent else 1) if np.isfinite(number) else np.nan


def _plain_number(word: str, number: float) -> str:
    """The word with a decimal point, and without needless zeros or marks for thousands."""
    if re.fullmatch(r"[+-]?\d(\.\d+)?[eE][+-]\d+", word):
        word = repr(float(word))
    plain = re.sub(r"(?<=\d)\.0*$", "", word.replace(",", ".").replace("−", "-"))
    return plain if np.isclose(_number(plain, "."), number) else f"{number:.15g}"
