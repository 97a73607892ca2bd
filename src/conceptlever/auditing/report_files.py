"""Writes a report's two files."""

import json
from pathlib import Path
from typing import Any

from conceptlever.auditing.render.html import render
from conceptlever.runtime.file_set import FileSet
from conceptlever.runtime.files import refuse_existing

FILES = ("report.json", "report.html")


def check_report_writable(folder: Path, overwrite: bool) -> None:
    FileSet(folder, FILES).recover()
    _refuse_existing(folder, overwrite)


def _refuse_existing(folder: Path, overwrite: bool) -> None:
    for name in FILES:
        refuse_existing(folder / name, overwrite)


def write_report_files(content: dict[str, Any], folder: Path, overwrite: bool) -> None:
    check_report_writable(folder, overwrite)
    texts = (json.dumps(content, indent=1, allow_nan=False), render(content))
    contents = {name: text.encode() for name, text in zip(FILES, texts, strict=True)}
    FileSet(folder, FILES).write(contents, lambda: _refuse_existing(folder, overwrite))
