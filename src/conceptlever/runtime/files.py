"""Writes outputs so that a failure leaves nothing half-written. For several files: `file_set`."""

import os
import shutil
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext, suppress
from pathlib import Path

from conceptlever.core.errors import LeverError, argument
from conceptlever.runtime.processes import is_first

# What Finder, Explorer and Dolphin leave in a folder that someone has looked at.
CLUTTER = {
    ".ds_store",
    ".localized",
    "icon\r",
    "thumbs.db",
    "ehthumbs.db",
    "desktop.ini",
    ".directory",
}


def names_in(folder: Path) -> set[str]:
    """What a folder holds, without what file managers or our own writes leave there."""
    return {
        path.name
        for path in folder.glob("*")
        if (path.is_dir() or not (path.name.lower() in CLUTTER or path.name.startswith("._")))
        and not (path.name.startswith(".") and path.suffix in (".part", ".lock"))
    }


def refuse_existing(path: Path, overwrite: bool) -> None:
    """Fail before any work is done if `path` cannot be written, or would be overwritten."""
    taken = names_in(path) if path.is_dir() else path.exists()
    if taken and not overwrite and is_first():
        raise LeverError(
            f"{path} exists already. Choose another place, or replace it with "
            f"{argument('overwrite', True)}."
        )
    parent = next((folder for folder in path.resolve().parents if folder.exists()), path)
    if not parent.is_dir() or not os.access(parent, os.W_OK | os.X_OK):
        raise LeverError(f"Cannot write {path}: {parent} is not a folder that you may write to.")


def spare_path(path: Path) -> Path:
    """A new name beside `path`, for an output that could not take that place."""
    path = path.resolve()
    return path.with_name(f"{path.stem}-{uuid.uuid4().hex[:8]}{path.suffix}")


@contextmanager
def staged(path: Path, overwrite: bool = True) -> Iterator[Path]:
    """An atomic write of one file: yields a scratch path, whose file then becomes `path`.

    Without `overwrite`, a file that someone else has put there meanwhile stays. The new one then
    gets another name, which the error gives.
    """
    path = path.resolve()
    with explaining_errors(path), scratch_folder(path) as scratch:
        yield (new := scratch / path.name)
        with nullcontext() if overwrite else locked(path):
            if overwrite or not path.exists():
                new.replace(path)
                return
        new.rename(spare := spare_path(path))
    raise LeverError(f"Something else wrote {path} meanwhile. This output is in {spare} instead.")


def write_text(path: Path, text: str, overwrite: bool = True) -> None:
    with staged(path, overwrite) as new:
        new.write_text(text, encoding="utf-8", newline="")


@contextmanager
def scratch_folder(path: Path) -> Iterator[Path]:
    """A hidden folder beside `path`, and so on the same disk."""
    scratch = path.with_name(f".{path.name}.{uuid.uuid4().hex[:8]}.part")
    try:
        scratch.mkdir(parents=True)
        yield scratch
    finally:
        shutil.rmtree(scratch, ignore_errors=True)


@contextmanager
def locked(path: Path) -> Iterator[None]:
    """Waits for any other writer of `path`. The system frees the lock of a process that dies."""
    from filelock import FileLock  # slow to import, and `--help` does without it

    lock = path.with_name(f".{path.name}.lock")
    with FileLock(lock):
        try:
            yield
        finally:
            with suppress(OSError):  # on Windows, filelock deletes it
                lock.unlink()


@contextmanager
def explaining_errors(path: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise LeverError(f"Cannot write {path}: {error.strerror or error}.") from error
