"""Accuracy in each group of a class and a concept's value, such as "landbirds on water"."""

from collections.abc import Sequence
from dataclasses import dataclass

from scipy import stats

from conceptlever.fitting.erasure import value_indices
from conceptlever.metrics.evaluation import Evaluation
from conceptlever.metrics.intervals import Estimate, share_of

# A group with fewer rows is too small to be called good. It can still be shown to be bad.
FEWEST_ROWS = 20


@dataclass(frozen=True)
class Group:
    """The rows of one class in which a concept has one value.

    Attributes:
        accuracy: Its value is None if the group is empty.
        others: The accuracy on all other rows that have a label for the concept.
        p: Fisher's one-sided p-value for the group's being no worse than those.
    """

    concept: str
    value: str
    label: str
    accuracy: Estimate
    others: float | None
    p: float

    @property
    def is_too_small(self) -> bool:
        return self.accuracy.n < FEWEST_ROWS

    @property
    def right(self) -> int:
        return round((self.accuracy.value or 0) * self.accuracy.n)


def group_accuracies(test: Evaluation, names: Sequence[str]) -> list[Group]:
    """The groups of each named concept, empty ones too, for every class that has rows.

    A row without a label for a concept is in none of its groups. A soft label is rounded.
    """
    concepts, right, labels = test.model.concept_set, test.correct.cpu(), test.labels.cpu()
    groups = []
    for concept in (concepts.by_name[name] for name in names):
        values = value_indices(concept, test.truth).cpu()
        known = values >= 0
        rows, hits = int(known.sum()), int(right[known].sum())
        for label in labels.unique().tolist():
            for index, value in enumerate(concept.values):
                own = right[(labels == label) & (values == index)]
                n, own_hits = len(own), int(own.sum())
                others = (hits - own_hits) / (rows - n) if rows > n else None
                p = float(stats.hypergeom.cdf(own_hits, rows, hits, n)) if n else 1.0
                name = test.model.classes[label]
                groups.append(Group(concept.name, value, name, share_of(own), others, p))
    return groups


def worst_group_accuracy(groups: Sequence[Group]) -> Estimate:
    """The lowest accuracy of any group with rows, however few. `n` is that group's size.

    The interval is for the lowest true accuracy, whichever group has it. It starts at the lowest of
    the groups' lower ends, which is 0 for an empty one. It ends at the lowest of their upper ends
    (Clopper and Pearson's), each widened for the number of groups.
    """
    filled = [group for group in groups if group.accuracy.n]
    if not filled:
        return Estimate(None)
    worst = min(filled, key=lambda group: group.right / group.accuracy.n).accuracy
    level = 1 - 0.025 / len(filled)
    highs = [
        float(stats.beta.ppf(level, group.right + 1, wrong))
        for group in filled
        if (wrong := group.accuracy.n - group.right)
    ]
    low = min(group.accuracy.low or 0.0 for group in groups)
    return Estimate(worst.value, low, min(highs, default=1.0), worst.n)
