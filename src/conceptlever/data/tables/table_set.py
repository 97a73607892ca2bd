"""One table, or a set with a file for each split, stacked into named columns."""

import os
import re
import unicodedata
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from conceptlever.core.errors import LeverError, listed, unknown_name
from conceptlever.data.inputs.images import is_file
from conceptlever.data.splits import SPLIT_SPELLINGS, SPLITS
from conceptlever.data.tables.columns import Column, folded
from conceptlever.data.tables.files.reading import TABLE_SUFFIXES, read_table
from conceptlever.data.tables.files.strings import Strings

ABSOLUTE = re.compile(r"([A-Za-z]:|~)?/")
SPLIT_WORD = re.compile(rf"(?<![a-z])({'|'.join(SPLIT_SPELLINGS)})(?![a-z])")


def split_of(path: Path) -> str | None:
    """The split that a file's name gives, as in `cells_train.csv`."""
    words = SPLIT_WORD.findall(path.stem.lower())
    return SPLIT_SPELLINGS[words[-1]] if words else None


def set_name(path: Path) -> str:
    """What the files of one set share: `cells` for `cells_train.csv` and `cells_test.csv`."""
    stem = path.stem.lower()
    last = [*SPLIT_WORD.finditer(stem)][-1:]
    return (stem[: last[0].start()] + stem[last[0].end() :]).strip("_-. ") if last else path.stem


def tables_in(folder: Path) -> list[Path]:
    """A folder's tables: those named for a split, in that order, or else all of them."""
    tables = sorted(
        path
        for path in folder.iterdir()
        # In a folder, a .txt file is more often a remark or a list than a table.
        if path.suffix.lower() in set(TABLE_SUFFIXES) - {".txt"}
        # Excel keeps a file named ~$... beside each workbook that is open.
        and not path.name.startswith((".", "~$"))
    )
    return [path for split in SPLITS for path in tables if split_of(path) == split] or tables


def siblings_of(path: Path) -> list[Path]:
    """The other splits' files, where this is one of a set."""
    others = tables_in(path.parent) if split_of(path) else []
    return [p for p in others if set_name(p) == set_name(path) and split_of(p) != split_of(path)]


@dataclass(frozen=True)
class TableSet:
    """The rows of one or more tables.

    Attributes:
        columns: By their folded names.
        files: For each row, an index into `paths`.
    """

    paths: tuple[Path, ...]
    files: np.ndarray
    columns: dict[str, Column]

    @classmethod
    def read(cls, paths: Sequence[Path], sheet: str | None = None) -> "TableSet":
        tables = [read_table(path, sheet) for path in paths]
        names = {folded(name): name for name in tables[0].columns}
        parts = [{folded(name): cells for name, cells in t.columns.items()} for t in tables]
        for path, part in zip(paths, parts, strict=True):
            if differing := sorted(part.keys() ^ names.keys()):
                raise LeverError(
                    f"The columns of {paths[0]} and {path} differ in {listed(differing)}."
                )
        files = np.repeat(np.arange(len(tables)), [len(table.numbers) for table in tables])
        numbers = np.concatenate([table.numbers for table in tables])

        def place(row: int) -> str:
            return f"row {numbers[row]} of {paths[files[row]].name}"

        columns = {
            key: Column(name, Strings.stacked([part[key] for part in parts]), place)
            for key, name in names.items()
        }
        return cls(tuple(paths), files, columns)

    def __contains__(self, name: str) -> bool:
        return folded(name) in self.columns

    def __getitem__(self, name: str) -> Column:
        if name not in self:
            raise unknown_name("column", name, (c.name for c in self.columns.values()))
        return self.columns[folded(name)]

    def image_path(self, column: Column, row: int) -> Path:
        """The file that a cell names. A relative path starts at the folder of the cell's table."""
        written = column.words[column.codes[row]].replace("\\", "/")
        folder = self.paths[self.files[row]].parent
        if written.isascii() or is_file(folder / written):
            return folder / written
        # macOS writes an accent as a character of its own, and other systems do not.
        forms = (folder / unicodedata.normalize(form, written) for form in ("NFC", "NFD"))
        return next(filter(is_file, forms), folder / written)

    def moved_images(self, column: Column) -> tuple[str, list[Path]] | None:
        """Find images whose absolute paths were written on another machine.

        Returns the prefix that corresponds to the table's folder, and the paths on this machine.
        Returns None if the paths are relative, exist as they are, or cannot be found.
        """
        written = [word.replace("\\", "/") for word in column.words[column.codes]]
        if not ABSOLUTE.match(written[0]) or is_file(Path(written[0])):
            return None
        # Only a prefix of all paths is removed, so that different paths stay different.
        shared = os.path.commonprefix(written)  # noqa: RUF071
        for end in (place + 1 for place, letter in enumerate(shared) if letter == "/"):
            if is_file(self.paths[0].parent / written[0][end:].lstrip("/")):
                rests = zip(self.files, written, strict=True)
                return shared[:end], [self.paths[f].parent / w[end:].lstrip("/") for f, w in rests]
        return None
