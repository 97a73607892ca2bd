"""One table, or a set with a file for each split, stacked into named columns."""

import os
import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TypeAlias

import numpy as np
import pandas as pd

from conceptlever.core.errors import LeverError, listed, unknown_name
from conceptlever.data.splits import SPLIT_SPELLINGS, SPLITS
from conceptlever.data.tables.columns import Column, folded
from conceptlever.data.tables.files.reading import FRAME, TABLE_SUFFIXES, frame_table, read_table
from conceptlever.data.tables.files.strings import Strings

Tables: TypeAlias = Sequence[Path] | pd.DataFrame

SPLIT_WORD = re.compile(rf"(?<![a-z])({'|'.join(SPLIT_SPELLINGS)})(?![a-z])")


def split_of(path: Path) -> str | None:
    """The split that a file's name gives, as in `cells_train.csv`."""
    return _split_in(path.stem)


def _split_in(name: str) -> str | None:
    words = SPLIT_WORD.findall(name.lower())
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


def tables_in_split_folders(folder: Path) -> list[Path]:
    """The tables in the folders `train`, `valid`, `test` and so on, in that order."""
    folders = sorted(path for path in folder.iterdir() if folder_split(path.name) and path.is_dir())
    ordered = sorted(folders, key=lambda path: SPLITS.index(folder_split(path.name) or ""))
    return [table for path in ordered for table in tables_in(path)]


def folder_split(name: str) -> str | None:
    """The split that a folder is called after."""
    return SPLIT_SPELLINGS.get(name.lower())


def splits_by_folder(paths: Sequence[Path]) -> list[str | None]:
    """Each file's split, by the first folder that names one, below the folder that all share."""
    # There may be a million images, and strings are far quicker than paths.
    parents = [str(path).rpartition(os.sep)[0] for path in paths]
    folders = {
        parent: Path(os.path.normpath(Path(parent).absolute())).parts for parent in set(parents)
    }
    shared = len(os.path.commonprefix(list(folders.values())))  # noqa: RUF071
    splits = {
        parent: next(filter(None, map(_split_in, parts[shared:])), None)
        for parent, parts in folders.items()
    }
    return [splits[parent] for parent in parents]


def siblings_of(path: Path) -> list[Path]:
    """The other splits' files, where this is one of a set."""
    folder = path.resolve().parent
    if not split_of(path) and folder_split(folder.name) and path != FRAME:
        others = tables_in_split_folders(folder.parent)
        return [other for other in others if other.name == path.name and other.parent != folder]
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
    def read(cls, source: Tables, sheet: str | None = None) -> "TableSet":
        if isinstance(source, pd.DataFrame):
            paths, tables = [FRAME], [frame_table(source)]
        else:
            paths, tables = list(source), [read_table(path, sheet) for path in source]
        names = {folded(name): name for name in tables[0].columns}
        parts = [{folded(name): cells for name, cells in t.columns.items()} for t in tables]
        for path, part in zip(paths, parts, strict=True):
            if differing := sorted(part.keys() ^ names.keys()):
                raise LeverError(
                    f"The columns of {paths[0]} and {path} differ in {listed(differing)}. To join "
                    "tables, merge them with pandas, and load the DataFrame or save it as a table."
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

    @property
    def name(self) -> str:
        """What reports call the data."""
        first = self.paths[0].absolute()
        if len(self.paths) == 1:
            return first.stem
        if len({path.parent for path in self.paths}) > 1 and not split_of(first):
            return first.resolve().parent.parent.name
        return set_name(first) or first.parent.name
