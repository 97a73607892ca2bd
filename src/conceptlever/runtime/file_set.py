"""Replaces files that belong together in one step, and leaves the rest of their folder alone.

A folder that does not exist yet is written beside its place, and renamed. In one that exists:

1. The new files are written into a hidden work folder, and count from when it calls them `READY`.
2. Each name in the folder becomes a symbolic link, which leads through the link `CURRENT` to the
   old file. One rename then turns `CURRENT`, and with it all the names, to the new files.
3. The links give way to the files themselves, and the work folder is deleted.

So whenever the process dies, the names open either all the old files or all the new ones, and the
next writer finishes the job. Without symbolic links, as on Windows, step 2 deletes old files
instead. A name may then be missing for a moment, but old and new files never stand side by side.
"""

import os
import shutil
import uuid
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path

from conceptlever.core.errors import LeverError
from conceptlever.runtime.files import explaining_errors, locked, scratch_folder

READY, CURRENT = "ready", "current"


@dataclass(frozen=True)
class FileSet:
    """The files of one output, such as a model or a report.

    Attributes:
        names: All that such an output can have. It always has the first.
    """

    folder: Path
    names: tuple[str, ...]

    @property
    def readable_folder(self) -> Path:
        """Where the files are all there and belong together, even after an interrupted write."""
        return self._work / READY if (self._work / READY).is_dir() else self.folder

    def write(self, contents: Mapping[str, bytes], check: Callable[[], None]) -> None:
        """Write these files, and delete the set's others.

        Args:
            check: Raises if the folder may not be written. No other writer comes between it and
                the write.
        """
        with explaining_errors(self.folder):
            if not self.folder.exists() and self._create(contents):
                return
            with locked(self.folder / self.names[0]):
                self._finish()
                check()
                for path in filter(Path.is_dir, (self.folder / name for name in self.names)):
                    raise LeverError(f"Cannot write {path}, as it is a folder.")
                try:
                    _write_all(self._work / "new", contents).rename(self._work / READY)
                    self._finish()
                except BaseException:
                    self._finish()
                    raise

    def recover(self) -> None:
        """Finish a write that was interrupted, or clear it away if it had not got to `READY`."""
        if self._work.exists():
            with explaining_errors(self.folder), locked(self.folder / self.names[0]):
                self._finish()

    @property
    def _work(self) -> Path:
        return self.folder / f".{self.names[0]}.part"

    def _create(self, contents: Mapping[str, bytes]) -> bool:
        """False if another writer made the folder first."""
        folder = self.folder.resolve()
        with scratch_folder(folder) as scratch:
            new = _write_all(scratch / "new", contents)
            try:
                new.rename(folder)
            except OSError:
                if folder.is_dir():
                    return False
                raise
        return True

    def _finish(self) -> None:
        """Steps 2 and 3. They can be interrupted and repeated at any point."""
        ready = self._work / READY
        if ready.is_dir():
            try:
                self._switch_links()
            except OSError:  # no symbolic links
                for name in self.names[1:]:
                    (self.folder / name).unlink(missing_ok=True)
            for name in self.names:
                if (ready / name).exists():
                    _duplicate(ready / name, self._unused()).replace(self.folder / name)
                else:
                    (self.folder / name).unlink(missing_ok=True)
            ready.rename(self._unused())  # so that a half-deleted folder does not count
        shutil.rmtree(self._work, ignore_errors=True)

    def _switch_links(self) -> None:
        (old := self._unused()).mkdir()
        for name in self.names:
            if (self.folder / name).exists():
                _duplicate((self.folder / name).resolve(), old / name)
        self._link(self._work / CURRENT, old.name)
        for name in self.names:
            self._link(self.folder / name, Path(self._work.name, CURRENT, name))
        self._link(self._work / CURRENT, READY)

    def _link(self, path: Path, target: str | Path) -> None:
        (link := self._unused()).symlink_to(target, target_is_directory=path.name == CURRENT)
        link.replace(path)

    def _unused(self) -> Path:
        return self._work / uuid.uuid4().hex[:8]


def _write_all(folder: Path, contents: Mapping[str, bytes]) -> Path:
    folder.mkdir(parents=True)
    for name, content in contents.items():
        with (folder / name).open("wb") as file:
            file.write(content)
            file.flush()
            os.fsync(file.fileno())
    return folder


def _duplicate(source: Path, path: Path) -> Path:
    try:
        path.hardlink_to(source)
    except OSError:  # FAT, and some network drives
        shutil.copyfile(source, path)
    return path
