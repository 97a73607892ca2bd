"""Lets a result with a row for each input show itself as a table."""

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    import pandas as pd


class Tabular:
    """For a dataclass whose fields are row-aligned tensors or arrays."""

    def to_frame(self) -> "pd.DataFrame":
        """The fields that have one value for each row."""
        import pandas as pd

        fields = vars(self).items()
        return pd.DataFrame({k: v.tolist() for k, v in fields if getattr(v, "ndim", 0) == 1})

    def _repr_html_(self) -> str:
        return self.to_frame().to_html(max_rows=20)
