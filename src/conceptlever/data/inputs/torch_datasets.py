"""A torch `Dataset` as inputs, classes and concept labels."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import torch
from PIL import Image
from torch import Tensor
from torch.utils.data import IterableDataset

from conceptlever.core.errors import LeverError
from conceptlever.core.schema import Schema
from conceptlever.data.input_keys import key_of
from conceptlever.data.inputs.base import Inputs, check_shape, kind_of_tensors, spread_rows
from conceptlever.data.inputs.preprocessing import Preprocessing, in_rgb
from conceptlever.runtime.progress import track


@dataclass(frozen=True, eq=False, repr=False)
class DatasetInputs(Inputs):
    """Inputs that stay in their data set until they are needed."""

    items: Any
    known_bounds: tuple[float, float]
    preprocessing: Preprocessing | None = None
    item_keys: np.ndarray | None = None  # see `input_keys`
    stated_bounds: tuple[float, float] | None = None

    def __post_init__(self) -> None:
        object.__setattr__(self, "kind", kind_of_tensors(self))

    def __len__(self) -> int:
        return len(self.items)

    def take(self, rows: Tensor) -> Tensor:
        if not len(rows):
            return torch.empty(0, *self.shape)
        return torch.stack(
            [_as_tensor(self.items[row][0], self.preprocessing) for row in rows.tolist()]
        )

    @cached_property
    def shape(self) -> tuple[int, ...]:
        return tuple(_as_tensor(self.items[0][0], self.preprocessing).shape)

    @property
    def bounds(self) -> tuple[float, float]:
        return self.known_bounds

    def aligned_to(self, shape: tuple[int, ...], columns: tuple[str, ...]) -> "DatasetInputs":
        check_shape(shape, self.shape)
        return self

    def for_model(self, schema: Schema) -> Inputs:
        if schema.preprocessing and isinstance(self.items[0][0], Image.Image):
            return self.preprocessed_by(Preprocessing.of(schema))
        return super().for_model(schema)

    def sample_images(self, count: int) -> list[Image.Image]:
        samples = (self.items[row][0] for row in spread_rows(len(self), count))
        return [in_rgb(x) for x in samples if isinstance(x, Image.Image)]


def indexable(dataset: Any) -> Any:
    return list(dataset) if isinstance(dataset, IterableDataset) else dataset


def scan_items(items: Any) -> tuple[list[str] | Tensor, Tensor, Tensor, np.ndarray]:
    """One pass over the items, for their inputs, classes, concept labels and `input_keys`.

    To save memory, each numeric input is reduced to its least and greatest value. They keep the
    input's number of dimensions, so that `TensorInputs` finds the same bounds for them.
    """
    rows, keys, first = [], [], None
    for row in track(range(len(items)), "Reading the data set"):
        item = items[row]
        if not isinstance(item, tuple | list) or len(item) not in (2, 3):
            raise LeverError(f"Item {row} must be (input, class, concepts) or (input, class).")
        try:
            x = item[0] if isinstance(item[0], str) else _as_tensor(item[0])
            label = torch.as_tensor(item[1]).reshape(())
            concepts = torch.as_tensor(item[2] if item[2:] else []).float().reshape(-1)
        except (TypeError, ValueError, RuntimeError) as error:
            raise LeverError(
                f"Item {row} needs an input that is a tensor, an image or a string, one class "
                f"index, and numbers as concepts: {error}."
            ) from error
        form = "text" if isinstance(x, str) else f"an input of shape {tuple(x.shape)}"
        form += f" and {len(concepts)} concept labels"
        if form != (first := first or form):
            raise LeverError(f"Item {row} has {form}, but item 0 has {first}.")
        keys.append(key_of(x))
        if not isinstance(x, str):
            x = torch.stack(x.aminmax()).reshape(2, *[1] * (x.ndim - 1))
        rows.append((x, label, concepts))
    if not rows:
        raise LeverError("The data set is empty.")
    inputs, labels, values = map(list, zip(*rows, strict=True))
    kept = inputs if isinstance(inputs[0], str) else torch.stack(inputs)
    return kept, torch.stack(labels), torch.stack(values), np.array(keys, np.uint64)


def _as_tensor(x: Tensor | np.ndarray | Image.Image, steps: Preprocessing | None = None) -> Tensor:
    if isinstance(x, Image.Image):
        return torch.from_numpy((steps or Preprocessing((x.height, x.width))).apply(x).copy())
    tensor = torch.atleast_1d(torch.as_tensor(x).detach().cpu())
    return tensor.float() if tensor.is_floating_point() else tensor
