"""The model folder: a JSON description and a safetensors file. Neither can run code."""

import json
from pathlib import Path
from typing import Any

from safetensors import SafetensorError
from safetensors.torch import load_file, save
from torch import Tensor

from conceptlever.errors import LeverError, listed
from conceptlever.files import refuse_existing, staged

FORMAT = "conceptlever model"
VERSION = 1
DESCRIPTION, WEIGHTS = "model.json", "weights.safetensors"


def check_writable(folder: Path, overwrite: bool) -> None:
    """Refuse a place where saving would destroy anything but, if asked, an older model."""
    refuse_existing(folder, overwrite)
    if folder.is_file():
        raise LeverError(f"{folder} is a file, but a model is saved as a folder.")
    if others := sorted({path.name for path in folder.glob("*")} - {DESCRIPTION, WEIGHTS}):
        raise LeverError(f"{folder} holds more than a model ({listed(others)}), so it is kept.")


def write_folder(folder: Path, description: dict[str, Any], weights: dict[str, Tensor]) -> None:
    text = json.dumps({"format": FORMAT, "version": VERSION, **description}, indent=1)
    # Copies, because safetensors refuses tied weights.
    tensors = {name: tensor.cpu().contiguous().clone() for name, tensor in weights.items()}
    with staged(folder) as new:
        new.mkdir()
        (new / DESCRIPTION).write_text(text, encoding="utf-8")
        (new / WEIGHTS).write_bytes(save(tensors))


def read_folder(folder: Path) -> tuple[dict[str, Any], dict[str, Tensor]]:
    if not folder.exists():
        raise LeverError(f"There is no model folder {folder}.")
    if missing := [name for name in (DESCRIPTION, WEIGHTS) if not (folder / name).is_file()]:
        raise LeverError(f"{folder} is not a whole model folder: it lacks {listed(missing)}.")
    try:
        description = json.loads((folder / DESCRIPTION).read_bytes())
        weights = load_file(folder / WEIGHTS)
    except (OSError, ValueError, SafetensorError) as error:
        raise LeverError(f"The model in {folder} is damaged or cut off: {error}") from error
    if not isinstance(description, dict) or description.get("format") != FORMAT:
        raise LeverError(f"{folder} holds a model that conceptlever did not save.")
    if description.get("version") != VERSION:
        raise LeverError(
            f"{folder} has format version {description.get('version')}, and this conceptlever "
            f"reads version {VERSION}. Upgrade conceptlever."
        )
    return description, weights
