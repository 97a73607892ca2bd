"""Finds the column of a table that names images, and the file that each of its cells names."""

import filecmp
import os
import re
import unicodedata
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import suppress
from itertools import islice
from pathlib import Path

import numpy as np

from conceptlever.core.errors import LeverError, argument, listed
from conceptlever.data.inputs.images import is_file, is_image
from conceptlever.data.tables.columns import Column, folded
from conceptlever.data.tables.files.strings import ROW_NUMBERS
from conceptlever.data.tables.table_set import TableSet

ABSOLUTE = re.compile(r"([A-Za-z]:|~)?/")
IMAGE_TITLE = re.compile(r"(.*\W|.*_)?(image|img|photo|picture)[ _-]?(u?id|name|file(name)?|path)?")
SAMPLE_ROWS = 20
# How many files below the table's folder are looked at, only to advise on images that are missing.
MOST_NEARBY = 20_000


def remembered_root(root: str, table_folder: Path) -> list[str]:
    """`image_root` as a model saves it: seen from the table, so that both may move; and in full."""
    folder = _given_root(root, table_folder).resolve()
    try:
        return [Path(os.path.relpath(folder, table_folder.resolve())).as_posix(), str(folder)]
    except ValueError:  # on another drive
        return [str(folder)]


class ImageFinder:
    """Looks up cells in `root` and the folders below it, or else in the folder of their table.

    Args:
        root: The option `image_root`, or what `remembered_root` made of it.
    """

    def __init__(self, table: TableSet, root: str | list[str] | None) -> None:
        self.table, self._indices = table, dict[tuple[Path, bool], dict[str, list[Path]]]()
        # The places to try, in order. None is the folder of the table.
        self.roots: list[Path | None] = [None]
        if isinstance(root, str):
            self.roots = [_given_root(root, table.paths[0].parent)]
        elif root:
            near, *far = (table.paths[0].parent / place for place in root)
            self.roots = [near, None, *far]

    def image_column(self, columns: Sequence[Column]) -> list[Column]:
        """The column that names images, if there is one. Paths come before ids."""
        with_paths = [column for column in columns if column.holds_images]
        # A column that is mostly blank holds extras, such as second masks.
        with_paths = [c for c in with_paths if (c.codes >= 0).mean() > 0.5] or with_paths
        with_ids = [column for column in columns if self._may_hold_ids(column)]
        titled = [column for column in with_ids if _is_titled(column)]
        for candidates in (with_paths,) if with_paths else (titled, with_ids):
            samples = {column: self._best_place(column)[2] for column in candidates}
            # A few numbers may match the names of files by chance.
            least = {column: 0.5 if column.is_numeric else 0 for column in candidates}
            found = [c for c, files in samples.items() if np.mean([*map(bool, files)]) > least[c]]
            if any(samples[column] != samples[found[0]] for column in found):
                names = listed((column.name for column in found), 20)
                raise LeverError(
                    f"Several columns hold images: {names}. Choose one with {argument('inputs')}."
                )
            if found:
                return found[:1]
        # Where no file exists, the fullest column and the longest path make the best message.
        return sorted(with_paths, key=lambda c: ((c.codes < 0).sum(), -len(c.words[0])))[:1]

    def refuse_lost_images(self, columns: Sequence[Column]) -> None:
        """Stop if a column seems to name images that were not found. Else others become inputs."""
        for column in filter(self._may_hold_ids, columns):
            nearby = None if column.is_numeric else self._nearby(column.words)
            if nearby or _is_titled(column):
                folder = self._folder(self.roots[0], 0).absolute()
                raise LeverError(
                    f"Column {column.name!r} seems to name images, but none such as "
                    f"{column.words[0]!r} is directly in {folder}. "
                    f"{_advice(nearby)} If the inputs are not images, name them with "
                    f"{argument('inputs')}."
                )
        if self.roots[-1] is not None:
            raise LeverError(
                f"No input column names an image in {self.roots[0]}, which is "
                f"{argument('image_root')}."
            )

    def paths(self, column: Column) -> tuple[list[Path], list[str]]:
        """Each row's file, which may be missing, and notes on where the files were found."""
        root, start, _ = self._best_place(column)
        paths = []
        for row in range(len(column.codes)):
            written = _written(column, row, start)
            files = self._files(root, row, written, deep=not start)
            if any(not filecmp.cmp(files[0], other, shallow=False) for other in files[1:]):
                raise LeverError(
                    f"{written!r} in {column.place(row)} fits several images: {listed(files)}. "
                    f"Write its path in full, or narrow {argument('image_root')}."
                )
            paths.append(files[0] if files else self._folder(root, row) / written)
        where = "the folder of the table" if root is None else os.path.normpath(root)
        if start:
            return paths, [f"In the paths, {start!r} is taken for {where}."]
        if root is None:
            return paths, []
        return paths, [f"The images are looked up in the folder {where!r}."]

    def advice_on_missing(self, column: Column, paths: Sequence[Path]) -> str:
        if any(map(is_file, paths[:SAMPLE_ROWS])):
            return ""
        return _advice(self._nearby([_written(column, r, "") for r in _sample_rows(column)]))

    def _may_hold_ids(self, column: Column) -> bool:
        if column.is_numeric and column.name in (ROW_NUMBERS, "Unnamed: 0"):
            return False
        if 2 * len(column.words) <= (column.codes >= 0).sum() or not len(column.words):
            return False
        if column.holds_prose or column.ranges or folded(column.name) == "text":
            return False
        if not column.is_measurement and not column.is_numeric:
            return True
        return column.is_identifier(self.table.files) or (_is_titled(column) and column.is_whole)

    def _best_place(self, column: Column) -> tuple[Path | None, str, list[list[Path]]]:
        """The first root that has the images; the start of the paths that it replaces; a sample.

        Only a start that all paths share is replaced, so that different paths stay different.
        """
        rows = _sample_rows(column)
        shared = os.path.commonprefix([word.replace("\\", "/") for word in column.words])  # noqa: RUF071
        starts = [shared[: end + 1] for end, letter in enumerate(shared) if letter == "/"]
        for root in self.roots:
            for start in ["", *(starts if root is not None or ABSOLUTE.match(shared) else ())]:
                sample = [self._files(root, r, _written(column, r, start), not start) for r in rows]
                if any(sample):
                    return root, start, sample
        return self.roots[0], "", [[] for _ in rows] or [[]]

    def _files(self, root: Path | None, row: int, written: str, deep: bool) -> list[Path]:
        """The files that a cell may mean. Its suffix may be missing, and its case may differ."""
        folder = self._folder(root, row)
        if is_image(folder / written):
            # macOS writes an accent as a character of its own, and other systems do not.
            for form in (written, *(unicodedata.normalize(f, written) for f in ("NFC", "NFD"))):
                if is_file(folder / form):
                    return [folder / form]
        *parents, name = _key(written).removeprefix("./").split("/")
        files = self._index((folder / written).parent, deep=False).get(name, [])
        if not files and deep and root is not None:
            files = [
                file
                for file in self._index(root, deep=True).get(name, [])
                if _key(f"/{file.parent.as_posix()}").endswith("/".join(["", *parents]))
            ]
        exact = [file for file in files if Path(written).name in (file.name, file.stem)]
        return exact or files

    def _folder(self, root: Path | None, row: int) -> Path:
        return self.table.paths[self.table.files[row]].parent if root is None else root

    def _index(self, folder: Path, deep: bool) -> dict[str, list[Path]]:
        """A folder's images by their names, with and without the suffix."""
        if (folder, deep) not in self._indices:
            index = self._indices[folder, deep] = defaultdict(list)
            for file in filter(is_image, _walk(folder, deep)):
                index[_key(file.name)].append(file)
                index[_key(file.stem)].append(file)
        return self._indices[folder, deep]

    def _nearby(self, words: Sequence[str] | np.ndarray) -> Path | None:
        """A folder below the table's that has images of these names."""
        names = {_key(word).rpartition("/")[2] for word in words}
        files = filter(is_image, islice(_walk(self.table.paths[0].parent, True), MOST_NEARBY))
        found = [file.parent for file in files if names & {_key(file.name), _key(file.stem)}]
        enough = len(found) >= min(len(names) / 2, SAMPLE_ROWS) > 0
        return Path(os.path.commonpath(found)) if enough else None


def _given_root(root: str, table_folder: Path) -> Path:
    for folder in (Path(root).expanduser(), table_folder / root):
        if folder.is_dir():
            return folder
    raise LeverError(f"{argument('image_root')} must be a folder, which {root} is not.")


def _advice(nearby: Path | None) -> str:
    seen = f" Files of such names lie in or below {nearby.absolute()}." if nearby else ""
    return f"Give the images' folder with {argument('image_root')}.{seen}"


def _walk(folder: Path, deep: bool) -> Iterator[Path]:
    """The files in a folder, or in all below it too. Links are followed, but once only."""
    seen = set()
    with suppress(ValueError):  # a cell may hold what no path can
        for parent, folders, files in os.walk(folder, followlinks=True):
            first_visit = (real := os.path.realpath(parent)) not in seen
            seen.add(real)
            folders[:] = sorted(f for f in folders if deep and first_visit and f[0] != ".")
            yield from (Path(parent, file) for file in sorted(files) if first_visit)


def _is_titled(column: Column) -> bool:
    return bool(IMAGE_TITLE.fullmatch(folded(column.name)))


def _sample_rows(column: Column) -> np.ndarray:
    return np.flatnonzero(column.codes >= 0)[:SAMPLE_ROWS]


def _written(column: Column, row: int, start: str) -> str:
    written = column.words[column.codes[row]].replace("\\", "/")
    return written[len(start) :].lstrip("/") if start else written


def _key(name: str) -> str:
    return unicodedata.normalize("NFC", name).casefold()
