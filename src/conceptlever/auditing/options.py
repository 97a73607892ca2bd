"""The arguments of `audit` that control its attack on the inputs."""

from collections.abc import Sequence
from dataclasses import dataclass

from conceptlever.attacks.inputs.preparation import check_budget
from conceptlever.attacks.spaces.columns import ColumnScales, check_column_scales
from conceptlever.attacks.spaces.input_space import InputSpace, default_scales
from conceptlever.core.errors import LeverError, argument
from conceptlever.data.inputs.base import Inputs


@dataclass(frozen=True)
class AttackOptions:
    """How many rows to attack, and the threat model. None leaves the choice to the audit."""

    rows: int | None = None
    epsilon: float | None = None
    norm: float = 2
    locked_columns: Sequence[str] = ()
    column_scales: ColumnScales = None

    def __post_init__(self) -> None:
        if self.rows is not None and (not isinstance(self.rows, int) or self.rows < 0):
            raise LeverError(
                f"{argument('attack_rows')} must be a whole number from 0, not {self.rows!r}."
            )
        check_budget(self.norm, self.epsilon)
        check_column_scales(self.column_scales)

    def scales_for(self, inputs: Inputs) -> ColumnScales:
        given = self.column_scales
        return default_scales(inputs, self.epsilon) if given is None else given

    def space_of(self, inputs: Inputs) -> InputSpace:
        return InputSpace.of(inputs, self.norm, self.locked_columns, self.scales_for(inputs))
