"""The size of an input change in terms that anyone knows: grey levels, or the columns' units."""

import math

import torch
from torch import Tensor

from conceptlever.attacks.spaces.columns import Column
from conceptlever.attacks.spaces.input_space import InputSpace
from conceptlever.auditing.glossary import counted, plain_number
from conceptlever.auditing.results import Details
from conceptlever.data.inputs.base import Inputs

# The grey level of white in an 8-bit file.
WHITE = 255
UNIT_NOUNS = {
    "input units": "input unit",
    "standard deviations": "standard deviation",
    "column scales": "column scale",
}
COLUMNS_NAMED = 3


def is_eight_bit(x: Tensor) -> bool:
    return bool(((x * WHITE).round() - x * WHITE).abs().max() < 1e-3)


def levels_per_unit(inputs: Inputs, norm: float) -> float:
    """Turns a distance into grey levels: the root mean square for L2, and the largest for L∞."""
    return WHITE / math.prod(inputs.shape) ** (1 / norm)


def in_words(distance: float, space: InputSpace, inputs: Inputs) -> str:
    """Such as "0.33 grey levels per pixel (root mean square)" or "0.4 standard deviations"."""
    if inputs.are_images:
        levels = counted(distance * levels_per_unit(inputs, space.norm), "grey level")
        return f"{levels} per pixel{' (root mean square)' if space.norm == 2 else ''}"
    entries = "column" if space.columns else "entry"
    return counted(distance, UNIT_NOUNS[space.unit]) + (space.norm != 2) * f" per {entries}"


def grey_levels_of(delta: Tensor) -> Details:
    """For each of N changes of an image: how far its pixel values move, and how many of them."""
    levels = (WHITE * delta).flatten(1).abs()
    return {
        "rms": levels.square().mean(1).sqrt(),
        "largest": levels.amax(1),
        "changed_share": (levels > 1e-3).float().mean(1),
    }


def moves_of(column: Column, delta: Tensor) -> Tensor:
    """How far each of N changes moves a column, in its own unit. A category's switch counts 1."""
    size = delta[:, list(column.positions)].abs().amax(1).double()
    # A value on its grid may be off by rounding, which is no move.
    return size.where(size > (column.step or 0) / 2, 0)


def column_changes(space: InputSpace, delta: Tensor) -> list[Details]:
    """Each column's limits, and how these N changes move it. The most used come first."""
    entries, lengths = [], space.length(delta).double()
    for column in space.columns:
        size = moves_of(column, delta)
        # The column's share of each change's squared length.
        use = (size / (column.scale or 1) / lengths).square().mean().nan_to_num()
        limits = {key: getattr(column, key) for key in ("name", "type", "low", "high", "step")}
        entry = limits | {"scale": column.scale, "locked": column.locked}
        entry["moved_share"] = float((size > 0).double().mean().nan_to_num())
        entry["typical_change"] = float(size[size > 0].median()) if size.any() else None
        entries.append((float(use), entry))
    return [entry for _, entry in sorted(entries, key=lambda pair: -pair[0])]


def typical_words(columns: list[Details]) -> str | None:
    """Such as "age by 3, male flipped", for the columns that the changes use most."""
    verbs = {"binary": "flipped", "category": "switched"}
    moved = [column for column in columns if column["typical_change"] is not None]
    words = [
        f"{c['name']} {verbs.get(c['type']) or 'by ' + plain_number(c['typical_change'], 2)}"
        + (f" (in {c['moved_share']:.0%} of rows)" if c["moved_share"] < 0.5 else "")
        for c in moved[:COLUMNS_NAMED]
    ]
    return ", ".join(words) or None


def column_moves(space: InputSpace, before: Tensor, after: Tensor) -> list[Details]:
    """One row's columns that moved, the furthest first. A category's values are its words."""

    def value(column: Column, x: Tensor) -> float | str:
        entries = x[list(column.positions)]
        if column.values:
            return column.values[int(entries.argmax())] if entries.any() else "(none)"
        return float(entries)

    delta = (after - before)[None]
    sizes = torch.cat([moves_of(column, delta) / (column.scale or 1) for column in space.columns])
    moved = (space.columns[k] for k in sizes.argsort(descending=True, stable=True) if sizes[k] > 0)
    return [{"input": c.name, "from": value(c, before), "to": value(c, after)} for c in moved]
