"""A sample of test rows, together with the smallest input change found for each."""

from dataclasses import dataclass, replace

from torch import Tensor, nn

from conceptlever.attacks.inputs.attack import InputChange
from conceptlever.attacks.inputs.threat import Threat
from conceptlever.attacks.spaces.input_space import InputSpace
from conceptlever.attacks.spaces.search import smallest_change_in
from conceptlever.auditing.sections.input_attacks.effort import costly_rows
from conceptlever.metrics.evaluation import Evaluation


@dataclass(frozen=True)
class Attacked:
    """The rows are in random order, so the first few are a random sample too.

    Attributes:
        change: On the CPU. Its distance is 0 for a row that was wrong already, and inf for one
            that the attack could not flip.
        epsilon: The budget. Like the distances, it is in the units of `space`.
        effort: The passes that each row got.
        check_rows: How many rows the checks may attack again.
    """

    evaluation: Evaluation
    change: InputChange
    epsilon: float
    space: InputSpace
    effort: int
    check_rows: int

    def __len__(self) -> int:
        return len(self.distance)

    @property
    def x(self) -> Tensor:
        return self.change.original

    @property
    def distance(self) -> Tensor:
        return self.change.distance

    @property
    def norm(self) -> float:
        return self.space.norm

    def threat(self, net: nn.Module) -> Threat:
        return Threat.of(net, self.x, self.norm, **self.space.limits)

    def attack_again(self, net: nn.Module, effort: int, gradients: bool = True) -> InputChange:
        """Another attack on these rows, with the same threat model."""
        labels = self.evaluation.labels
        return smallest_change_in(self.space, net, self.x, labels, effort, gradients=gradients)

    def at(self, positions: Tensor) -> "Attacked":
        change = self.change
        parts = (change.original[positions], change.changed[positions], change.distance[positions])
        change = InputChange(*parts, change.status[positions.numpy()])
        return replace(self, evaluation=self.evaluation.subset(positions), change=change)

    def where(self, chosen: Tensor, most: int | None = None) -> "Attacked":
        """The first `most` rows for which the mask `chosen` is true."""
        return self.at(chosen.cpu().nonzero()[:most, 0])

    def correct(self, most: int | None = None) -> "Attacked":
        return self.where(self.distance > 0, most)

    def flipped(self, most: int | None = None) -> "Attacked":
        return self.where((self.distance > 0) & self.distance.isfinite(), most)

    def few(self) -> "Attacked":
        """A smaller sample, for the costly measurements."""
        return self.where(self.distance >= 0, costly_rows(len(self)))
