"""Notices that a saved model was altered, even if every value in it looks right.

The checksums are of values and not of bytes, so an editor or git may reformat the JSON files. They
guard against accidents only, as anyone can compute new ones.
"""

import hashlib
import json
from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor

PARTS = ("kind", "settings", "backbone", "schema", "method")
DIGITS = 16


def checksums(
    description: Mapping[str, Any], weights: Mapping[str, Tensor], tokenizer: str | None
) -> dict[str, str]:
    """One for each part of the description, one for the weights, and one for any tokenizer."""
    texts = {part: json.dumps(description.get(part)) for part in PARTS}
    texts |= {} if tokenizer is None else {"tokenizer": tokenizer}
    found = {name: _of_json(text) for name, text in texts.items()}
    return found | {"weights": _of_tensors(weights)}


def alteration(
    description: Mapping[str, Any], weights: Mapping[str, Tensor], tokenizer: str | None
) -> str:
    """Sentences on what differs from the description's checksums; empty if nothing does."""
    if (saved := description.get("checksums")) is None:
        return ""
    found = checksums(description, weights, tokenizer if "tokenizer" in saved else None)
    changed = " and ".join(name for name in found if found[name] != saved.get(name))
    return changed and (
        f"Since it was saved, its {changed} changed. If you edited it on purpose, delete the "
        'entry "checksums" from its model.json.'
    )


def _of_json(text: str) -> str:
    # Formatters sort keys, and write 1.0 as 1. Order matters only in a Sequential's "layers".
    try:
        value = json.loads(text, parse_int=float, object_hook=_with_layers_in_order)
    except ValueError:  # a tokenizer that is cut off
        return ""
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()[:DIGITS]


def _with_layers_in_order(entry: dict[str, Any]) -> dict[str, Any]:
    layers = entry.get("layers")
    return entry | {"layers": list(layers.items())} if isinstance(layers, dict) else entry


def _of_tensors(weights: Mapping[str, Tensor]) -> str:
    digest = hashlib.sha256()
    for name, tensor in sorted(weights.items()):
        digest.update(f"{name} {tensor.dtype} {list(tensor.shape)}".encode())
        if tensor.numel():
            digest.update(tensor.flatten().view(torch.uint8).numpy().data)
    return digest.hexdigest()[:DIGITS]
