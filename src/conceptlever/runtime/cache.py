"""The cache folder, for what can be computed again: features, checkpoints, scratch files."""

import os
from pathlib import Path


def cache_folder() -> Path:
    return Path(os.environ.get("CONCEPTLEVER_CACHE") or Path.home() / ".cache" / "conceptlever")
