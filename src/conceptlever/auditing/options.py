"""The arguments of `audit` that control its attack on the inputs."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Literal

from conceptlever.attacks.inputs.preparation import check_budget
from conceptlever.core.errors import LeverError, argument


@dataclass(frozen=True)
class AttackOptions:
    """How many rows to attack, and the threat model. None leaves the choice to the audit."""

    rows: int | None = None
    epsilon: float | None = None
    norm: float = 2
    locked_columns: Sequence[str] = ()
    column_scales: Literal["std"] | Mapping[str, float] | None = None

    def __post_init__(self) -> None:
        if self.rows is not None and (not isinstance(self.rows, int) or self.rows < 0):
            raise LeverError(
                f"{argument('attack_rows')} must be a whole number from 0, not {self.rows!r}."
            )
        check_budget(self.norm, self.epsilon)

    @property
    def norm_name(self) -> str:
        return "L2" if self.norm == 2 else "L∞"
