"""Reads the head of a model that was trained elsewhere."""

import logging
import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from torch import Tensor, nn

from conceptlever.core.arguments import as_tensor
from conceptlever.core.errors import LeverError, argument, listed
from conceptlever.data.tables.columns import folded
from conceptlever.data.tables.files.reading import TABLE_SUFFIXES
from conceptlever.data.tables.table_set import TableSet
from conceptlever.models.io.checkpoint_files import read_checkpoint
from conceptlever.runtime.copying import copy_of, innermost, unwrapped

BIAS = "bias"

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class NamedHead:
    """A head, with the names of its concept columns and classes if its source has them."""

    module: nn.Module
    concepts: tuple[str, ...] = ()
    classes: tuple[str, ...] = ()

    def in_order(self, concepts: Sequence[str]) -> "NamedHead":
        if differing := sorted(set(concepts) ^ set(self.concepts)):
            raise LeverError(
                f"The head's and the predictor's concepts differ in {listed(differing)}."
            )
        weight, bias = self.module.parameters()
        order = [self.concepts.index(name) for name in concepts]
        return NamedHead(_linear(weight[:, order], bias), tuple(concepts), self.classes)


Head = nn.Module | Tensor | np.ndarray | tuple[Any, Any] | str | Path | NamedHead


def open_head(head: Head) -> NamedHead:
    if isinstance(head, NamedHead):
        return head
    if isinstance(head, nn.Module):
        return NamedHead(unwrapped(copy_of(innermost(head))))
    if not isinstance(head, str | Path):
        parts = head if isinstance(head, tuple) else (head,)
        return NamedHead(
            _linear(*(_one_tensor(p) if isinstance(p, str | Path) else p for p in parts))
        )
    if Path(head).suffix.lower() in TABLE_SUFFIXES:
        return _from_table(Path(head))
    if not Path(head).exists() and len(files := str(head).split(",")) == 2:
        return open_head((files[0], files[1]))
    saved = read_checkpoint(head)
    if "" in saved.tensors:
        return NamedHead(_linear(saved.tensors[""], _bias_beside(saved.path)))
    found = {key.rpartition(".")[2]: tensor for key, tensor in saved.tensors.items()}
    if len(found) < len(saved.tensors) or found.keys() - {BIAS} != {"weight"}:
        raise LeverError(
            f"{head} must hold one weight and its bias, but has {listed(saved.tensors)}. If the "
            f"head is among these, give the file as {saved.path}:KEY, for KEY.weight and KEY.bias."
        )
    return NamedHead(_linear(**found))


def _one_tensor(source: str | Path) -> Tensor:
    tensors = read_checkpoint(source).tensors
    if len(tensors) > 1:
        raise LeverError(f"{source} must hold one tensor, but has {listed(tensors)}.")
    return next(iter(tensors.values()))


def _bias_beside(path: Path) -> Tensor | None:
    """The bias of a bare weight: b_g.pt for W_g.pt, as Label-free CBM saves them, or the like."""
    stem = re.sub("(?i)(?<![a-z])w(?![a-z])", "b", re.sub("weights?", BIAS, path.stem))
    if stem != path.stem and (beside := path.with_stem(stem)).is_file():
        log.warning("%s holds a weight alone, so the head's bias is read from %s.", path, beside)
        return _one_tensor(beside)
    log.warning(
        "%s holds a weight alone, so the head has no bias. If it has one, give both files as %s.",
        path,
        argument("head", f"{path},BIAS_FILE"),
    )
    return None


def _linear(weight: Any, bias: Any = None) -> nn.Linear:
    weight = as_tensor(weight, "weight").detach().float()
    bias = weight.new_zeros(weight.shape[:1]) if bias is None else as_tensor(bias, "bias").detach()
    if weight.ndim != 2 or bias.shape != weight.shape[:1]:
        raise LeverError(
            "Expected a weight of classes x concepts and a bias for each class, but the shapes "
            f"are {tuple(weight.shape)} and {tuple(bias.shape)}."
        )
    if not (weight.isfinite().all() and bias.isfinite().all()):
        raise LeverError("The head's weights hold NaN or infinity.")
    linear = nn.Linear(weight.shape[1], len(weight), device="meta")
    linear.weight, linear.bias = nn.Parameter(weight.clone()), nn.Parameter(bias.to(weight).clone())
    return linear


def _from_table(path: Path) -> NamedHead:
    """A row for each class: its name, its weight for each concept, and a `bias` if it has one."""
    sheet = TableSet.read([path])
    first, *columns = sheet.columns.values()
    for column in (first, *columns):
        column.require_filled("a head's weights")
    for column in columns:
        column.require_numbers("After a first column of classes, a head has only weights and bias.")
    classes = tuple(first.as_words("classes"))
    concepts = [column for column in columns if folded(column.name) != BIAS]
    if not concepts or len(set(classes)) < max(2, len(classes)):
        raise LeverError(f"{path} needs a row for each class: its name, then its weights.")
    weight = np.stack([column.as_numbers() for column in concepts], axis=1)
    if re.search(r"\b(total|sum)s?\b", folded(classes[-1])) and np.allclose(
        weight[:-1].sum(0), weight[-1], rtol=0.01, atol=0.01
    ):
        raise LeverError(
            f"The last row of {path}, {classes[-1]!r}, is the sum of the others. Delete it, or it "
            "would count as a class."
        )
    bias = sheet[BIAS].as_numbers() if BIAS in sheet else None
    return NamedHead(_linear(weight, bias), tuple(column.name for column in concepts), classes)
