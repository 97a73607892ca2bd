"""A study's finished runs: a JSON file for each, which says what it was run on."""

import hashlib
import json
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any, TypeVar

from conceptlever.core.errors import LeverError
from conceptlever.data.concept_data import ConceptData

R = TypeVar("R")
Setup = dict[str, Any]


def data_setup(data: ConceptData) -> Setup:
    """What tells this data from other data. "labels" covers classes, concepts and splits."""
    digest = hashlib.sha256(data.labels.numpy().tobytes() + data.concepts.numpy().tobytes())
    digest.update(" ".join(data.split).encode())
    return {
        "data": data.name,
        "labels": digest.hexdigest()[:16],
        "rows": {split: len(data.rows(split)) for split in ("train", "val", "test")},
        "classes": len(data.classes),
        "concept_columns": data.concept_set.width,
        "input_shape": list(data.inputs.shape),
    }


def stored_runs(folder: Path, pattern: str, kind: Callable[..., R]) -> list[R]:
    runs = []
    for path in sorted(folder.glob(pattern)):
        try:
            runs.append(kind(**json.loads(path.read_bytes())))
        except (OSError, ValueError, TypeError) as error:
            raise LeverError(f"{path} is not a finished run. Delete it to redo it.") from error
    return runs


def refuse_others(folder: Path, stored: Iterable[Setup], ours: Setup) -> None:
    """Refuse a folder whose stored runs have another setup, as they could not be compared."""
    for theirs in stored:
        if differing := [key for key in ours | theirs if theirs.get(key) != ours.get(key)]:
            raise LeverError(
                f"{folder} holds runs that differ in {', '.join(differing)}. Choose another folder."
            )
