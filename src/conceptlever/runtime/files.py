"""Writes outputs so that a failure leaves nothing half-written."""

import os
import shutil
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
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
    """What a folder holds, without the files that file managers make by themselves."""
    return {
        path.name
        for path in folder.glob("*")
        if path.is_dir() or not (path.name.lower() in CLUTTER or path.name.startswith("._"))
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


@contextmanager
def staged(path: Path) -> Iterator[Path]:
    """An atomic write: yields a scratch path, whose file or folder then replaces `path`."""
    path = path.resolve()
    scratch = path.with_name(f".{path.name}.{uuid.uuid4().hex[:8]}.part")
    new, old = scratch / path.name, scratch / f"{path.name}.old"
    try:
        scratch.mkdir(parents=True)
        yield new
        if new.is_dir() and path.is_dir():
            path.rename(old)
        new.replace(path)
    except OSError as error:
        if old.exists():
            old.rename(path)
        raise LeverError(f"Cannot write {path}: {error.strerror or error}.") from error
    finally:
        shutil.rmtree(scratch, ignore_errors=True)


def write_text(path: Path, text: str) -> None:
    with staged(path) as new:
        new.write_text(text, encoding="utf-8", newline="")
