"""The model folder: JSON files and a safetensors file. None of them can run code."""

import json
from pathlib import Path
from typing import Any

from safetensors import SafetensorError
from safetensors.torch import load_file, save
from torch import Tensor

from conceptlever.core.errors import LeverError, argument, listed
from conceptlever.models.io.checks.checksums import checksums
from conceptlever.models.io.checks.description import check_description
from conceptlever.runtime.file_set import FileSet
from conceptlever.runtime.files import names_in, refuse_existing

FORMAT = "conceptlever model"
# Version 2 adds keys, such as the preprocessing, which an older reader would silently ignore. A
# folder of version 1 needs no migration: each absent key has the default that it had then.
VERSION = 2
FILES = DESCRIPTION, WEIGHTS, TOKENIZER = "model.json", "weights.safetensors", "tokenizer.json"


def check_writable(folder: Path, overwrite: bool) -> None:
    """Refuse a place where saving would destroy anything but, if asked, an older model."""
    FileSet(folder, FILES).recover()
    _refuse_taken(folder, overwrite)


def _refuse_taken(folder: Path, overwrite: bool) -> None:
    refuse_existing(folder, overwrite)
    if folder.is_file():
        raise LeverError(f"{folder} is a file, but a model is saved as a folder.")
    ours = set(FILES) if (folder / DESCRIPTION).exists() else {WEIGHTS}
    if others := sorted(names_in(folder) - ours):
        raise LeverError(f"{folder} holds more than a model ({listed(others)}), so it is kept.")


def write_folder(
    folder: Path,
    description: dict[str, Any],
    weights: dict[str, Tensor],
    tokenizer: str | None,
    overwrite: bool,
) -> None:
    # Copies, because safetensors refuses tied weights.
    tensors = {name: tensor.cpu().contiguous().clone() for name, tensor in weights.items()}
    whole = {"format": FORMAT, "version": VERSION, **description}
    whole["checksums"] = checksums(description, tensors, tokenizer)
    contents = {DESCRIPTION: json.dumps(whole, indent=1).encode(), WEIGHTS: save(tensors)}
    if tokenizer is not None:
        contents[TOKENIZER] = tokenizer.encode()
    FileSet(folder, FILES).write(contents, lambda: _refuse_taken(folder, overwrite))


def read_folder(folder: Path) -> tuple[dict[str, Any], dict[str, Tensor], str | None]:
    """The description, the weights, and the tokenizer if there is one."""
    if not folder.exists():
        raise LeverError(f"There is no model folder {folder}.")
    if (folder / "config.json").is_file() and not (folder / DESCRIPTION).exists():
        raise LeverError(
            f"{folder} holds a Hugging Face model, which has no lever yet. Give it one with "
            f"`attach` and {argument('network', f'hf:{folder}')}."
        )
    source = FileSet(folder, FILES).readable_folder
    if missing := [name for name in (DESCRIPTION, WEIGHTS) if not (source / name).is_file()]:
        raise LeverError(f"{folder} is not a whole model folder: it lacks {listed(missing)}.")
    try:
        description = json.loads((source / DESCRIPTION).read_bytes())
        weights = load_file(source / WEIGHTS)
        tokenizer = source / TOKENIZER
        definition = tokenizer.read_text(encoding="utf-8-sig") if tokenizer.exists() else None
    except (OSError, ValueError, RecursionError, SafetensorError) as error:
        raise LeverError(f"The model in {folder} is damaged or cut off: {error}") from error
    if not isinstance(description, dict) or description.get("format") != FORMAT:
        raise LeverError(f"{folder} holds a model that conceptlever did not save.")
    if isinstance(version := description.get("version"), int) and version > VERSION:
        raise LeverError(
            f"{folder} has format version {version}, and this conceptlever "
            f"reads versions 1 to {VERSION}. Upgrade conceptlever."
        )
    check_description(description, folder / DESCRIPTION)
    return description, weights, definition
