"""The folder for what can be worked out again: features, checkpoints and scratch files."""

import os
from pathlib import Path


def cache_folder() -> Path:
    return Path(os.environ.get("CONCEPTLEVER_CACHE") or Path.home() / ".cache" / "conceptlever")
