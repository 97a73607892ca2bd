"""A dictionary-encoded column of strings, so that each distinct one is processed once."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from conceptlever.data.tables.files.writing import unescape_formula

# The name given to the nameless first column in which pandas and R save their row numbers.
ROW_NUMBERS = "(row numbers)"


@dataclass(frozen=True)
class Strings:
    """Row n holds `words[codes[n]]`. The words differ, but some may be in no row."""

    words: pa.Array
    codes: np.ndarray

    @classmethod
    def of(cls, cells: Any) -> "Strings":
        """From a list, a pandas column or an Arrow array. A missing cell becomes ""."""
        cells = cells if isinstance(cells, pa.Array | pa.ChunkedArray) else pa.array(cells)
        cells = cells.cast(pa.large_string()).fill_null("")
        coded = cells.combine_chunks() if isinstance(cells, pa.ChunkedArray) else cells
        coded = coded.dictionary_encode()
        small = np.min_scalar_type(len(coded.dictionary))
        return cls(coded.dictionary, coded.indices.to_numpy().astype(small))

    @classmethod
    def stacked(cls, parts: Sequence["Strings"]) -> "Strings":
        if len(parts) == 1:
            return parts[0]
        return cls.of(pa.chunked_array([part.words.take(part.codes) for part in parts]))

    def __len__(self) -> int:
        return len(self.codes)

    def __getitem__(self, rows: slice | np.ndarray) -> "Strings":
        return Strings(self.words, self.codes[rows])

    def at(self, row: int) -> str:
        return self.words[int(self.codes[row])].as_py()

    def tolist(self) -> list[str]:
        return self.words.take(self.codes).to_pylist()

    def equal(self, word: str) -> np.ndarray:
        return pc.equal(self.words, word).to_numpy(zero_copy_only=False)[self.codes]

    def words_among(self, lower_case: set[str]) -> np.ndarray:
        """For each word, whether it is one of these, in any case."""
        known = pa.array(list(lower_case), self.words.type)
        return pc.is_in(pc.utf8_lower(self.words), known).to_numpy(zero_copy_only=False)

    def stripped(self) -> "Strings":
        """Without spaces at either end, or the apostrophe that guards against formulas."""
        words = pc.utf8_trim_whitespace(self.words)
        if pc.any(pc.starts_with(words, "'")).as_py():
            words = pa.array(
                [unescape_formula(word).strip() for word in words.to_pylist()], words.type
            )
        return self if words.equals(self.words) else Strings.of(words)[self.codes]


# A whole file: columns of equal length, from its first row on. An empty cell is "".
Grid = list[Strings]


def cell_text(value: object) -> str:
    """A typed cell as a CSV file would have it."""
    if isinstance(value, float):
        return repr(value).removesuffix(".0")
    return "" if value is None else str(value)
