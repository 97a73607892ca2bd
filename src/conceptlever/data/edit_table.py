"""Reads corrections, row by row, from a table."""

from pathlib import Path

import torch
from torch import Tensor

from conceptlever.concepts import ConceptSet
from conceptlever.data.cells import ROW_NUMBERS, read_table
from conceptlever.data.columns import Column, folded
from conceptlever.data.inputs import Inputs
from conceptlever.edits import as_edit_tensor
from conceptlever.errors import LeverError, unknown_name

KEY = "input"


def read_edits(path: Path, concepts: ConceptSet, inputs: Inputs) -> Tensor:
    """An edit tensor with a row for each input. A blank cell leaves its concept alone.

    Each column is a concept, but for one that names the inputs: `input`, or a column of image
    paths. Without that, the table needs a row for every input, in their order.
    """
    frame = read_table(path, keep_empty_rows=True).drop(columns=ROW_NUMBERS, errors="ignore")
    names = {folded(name): name for name in [*concepts.column_names, *concepts.by_name]}
    edits, key = {}, None
    for title in map(str, frame):
        column = Column(title, frame[title], lambda row: f"row {frame.index[row]} of {path.name}")
        if folded(title) in names:
            words = [*(column.numbers if column.is_numeric else column.words), None]
            edits[names[folded(title)]] = [words[code] for code in column.codes]
        elif key is None and (folded(title) == KEY or column.holds_images):
            key = column
        else:
            raise unknown_name(f"concept in {path.name}:", title, concepts.by_name)
    values = as_edit_tensor(edits, concepts, len(frame))
    tensor = torch.full((len(inputs), concepts.width), torch.nan)
    given = (~values.isnan()).any(1).nonzero()[:, 0]
    if key is not None:
        tensor[_rows_named(key, given.tolist(), inputs)] = values[given]
    elif len(frame) >= len(inputs) and not (given >= len(inputs)).any():
        tensor[given] = values[given]
    else:
        raise LeverError(
            f"{path} has {len(frame)} rows for {len(inputs)} inputs. Give it a row for each, or "
            f"a column {KEY!r} that names the inputs as the predictions do."
        )
    return tensor


def _rows_named(key: Column, lines: list[int], inputs: Inputs) -> list[int]:
    index = {inputs.name(row).replace("\\", "/"): row for row in range(len(inputs))}
    rows: dict[int, None] = {}
    for line in lines:
        name = key.words[key.codes[line]].replace("\\", "/") if key.codes[line] >= 0 else ""
        if name not in index:
            raise unknown_name(f"input in {key.place(line)}:", name, index)
        if index[name] in rows:
            raise LeverError(f"{name!r} is corrected a second time in {key.place(line)}.")
        rows[index[name]] = None
    return list(rows)
