"""A data set's inputs, fetched a batch at a time."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from functools import cached_property

from torch import Tensor

from conceptlever.core.errors import LeverError, listed

SMALLEST_PHOTOGRAPH = 64


class Inputs(ABC):
    """Raw inputs: images as floats in [0, 1], or numbers or text as they came."""

    # The names of numeric columns, where the inputs came from a table.
    columns: tuple[str, ...] = ()

    @abstractmethod
    def __len__(self) -> int: ...

    @abstractmethod
    def take(self, rows: Tensor) -> Tensor:
        """The inputs of these rows, on the CPU. Where they `are_text`, a list of strings."""

    @property
    @abstractmethod
    def shape(self) -> tuple[int, ...]:
        """The shape of one input."""

    @property
    @abstractmethod
    def bounds(self) -> tuple[float, float]:
        """The range that an input can take."""

    @abstractmethod
    def fitted_to(self, shape: tuple[int, ...], columns: tuple[str, ...]) -> "Inputs":
        """The same inputs in the form that a model takes, or an error that says why not."""

    def name(self, row: int) -> str:
        """What a person would call this row."""
        return f"row {row}"

    def fingerprint(self) -> str | None:
        """A digest that changes when any input does; None where caching is not worth it."""
        return None

    @property
    def are_images(self) -> bool:
        return len(self.shape) == 3 and self.shape[0] in (1, 3) and self.bounds == (0.0, 1.0)

    @property
    def are_photographs(self) -> bool:
        """Large enough for a pretrained network, and for a random crop to change no concept."""
        return self.are_images and min(self.shape[1:]) >= SMALLEST_PHOTOGRAPH

    @property
    def are_text(self) -> bool:
        return self.shape == ()


@dataclass(frozen=True, eq=False)
class TensorInputs(Inputs):
    """Inputs that lie in memory."""

    values: Tensor
    stated_bounds: tuple[float, float] | None = None
    columns: tuple[str, ...] = ()

    def __post_init__(self) -> None:
        check_finite(self.values)
        if self.stated_bounds is not None and self.values.numel():
            low, high = self.stated_bounds
            if self.values.min() < low or self.values.max() > high:
                raise LeverError(
                    f"The inputs range from {self.values.min():g} to {self.values.max():g}, "
                    f"which is outside their stated bounds, {low:g} to {high:g}."
                )

    def __len__(self) -> int:
        return len(self.values)

    def take(self, rows: Tensor) -> Tensor:
        return self.values[rows]

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple(self.values.shape[1:])

    @property
    def bounds(self) -> tuple[float, float]:
        if self.stated_bounds is not None:
            return self.stated_bounds
        low, high = self._extremes
        return (0.0, 1.0) if self.values.ndim == 4 and low >= 0 and high <= 1 else (low, high)

    @cached_property
    def _extremes(self) -> tuple[float, float]:
        """Kept, as every training step asks whether the inputs are photographs."""
        return float(self.values.min()), float(self.values.max())

    def fitted_to(self, shape: tuple[int, ...], columns: tuple[str, ...]) -> "TensorInputs":
        if columns and self.columns and columns != self.columns:
            if differing := sorted(set(columns) ^ set(self.columns)):
                raise LeverError(
                    f"The model's input columns and the data's differ in {listed(differing)}."
                )
            order = [self.columns.index(name) for name in columns]
            return TensorInputs(self.values[:, order], self.stated_bounds, columns)
        check_shape(shape, self.shape)
        return self


def check_shape(wanted: tuple[int, ...], found: tuple[int, ...]) -> None:
    if wanted != found:
        takes, has = (f"inputs of shape {shape}" if shape else "text" for shape in (wanted, found))
        raise LeverError(f"The model takes {takes}, not {has}.")


def check_finite(x: Tensor) -> None:
    """Refuse NaN and infinity, which would give figures that look real and are not."""
    # The extremes show either, without a mask as large as the inputs.
    if x.numel() and not (x.min().isfinite() and x.max().isfinite()):
        row = int((~x.isfinite()).nonzero()[0, 0])
        raise LeverError(f"The input in row {row} holds NaN or infinity. Fill it in or drop it.")
