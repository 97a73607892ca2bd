"""How the input columns of a table become the numbers that a model takes."""

from dataclasses import dataclass
from typing import Any


@dataclass(frozen=True)
class ColumnCoding:
    """The rule for one column. It is learnt from training rows, and saved with the model.

    Attributes:
        fill: What a blank becomes in a numeric column. Without it, a blank is an error.
        values: A categorical column's values, which are one-hot encoded. A blank or any other
            value is 0 for all of them.
    """

    name: str
    fill: float | None = None
    values: tuple[str, ...] = ()

    @property
    def input_names(self) -> list[str]:
        """The model's inputs that come from this column: `age`, or `site=arm` and `site=leg`."""
        return [f"{self.name}={value}" for value in self.values] or [self.name]

    @classmethod
    def from_json(cls, saved: dict[str, Any]) -> "ColumnCoding":
        return cls(saved["name"], saved["fill"], tuple(saved["values"]))
