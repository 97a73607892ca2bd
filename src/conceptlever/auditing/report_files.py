"""Writes a report's two files."""

import json
from pathlib import Path
from typing import Any

from conceptlever.auditing.render.html import render
from conceptlever.runtime.files import refuse_existing, staged

FILES = ("report.json", "report.html")


def check_report_writable(folder: Path, overwrite: bool) -> None:
    for name in FILES:
        refuse_existing(folder / name, overwrite)


def write_report_files(content: dict[str, Any], folder: Path, overwrite: bool) -> None:
    check_report_writable(folder, overwrite)
    texts = (json.dumps(content, indent=1, allow_nan=False), render(content))
    # Neither file replaces an old one until both are fully written.
    with staged(folder / FILES[0]) as first, staged(folder / FILES[1]) as second:
        for path, text in zip((first, second), texts, strict=True):
            path.write_text(text, encoding="utf-8", newline="")
