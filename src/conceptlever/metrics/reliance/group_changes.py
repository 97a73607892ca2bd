"""The groups' accuracies before and after `erase`."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass

import pandas as pd

from conceptlever.core.errors import listed
from conceptlever.metrics.evaluation import Evaluation
from conceptlever.metrics.intervals import Estimate, share_of
from conceptlever.metrics.reliance.groups import (
    FEWEST_ROWS,
    Group,
    group_accuracies,
    worst_group_accuracy,
)

# A fall in accuracy from this size on is warned of.
COSTLY = 0.03
# Of more groups than this, the worst are printed.
PRINTED_GROUPS = 20


@dataclass(frozen=True)
class GroupFigures:
    """A model's accuracy on all rows, in its worst group, and in each group of class and value."""

    accuracy: Estimate
    worst_group_accuracy: Estimate
    groups: list[Group]

    @classmethod
    def of(cls, rows: Evaluation, names: Sequence[str]) -> "GroupFigures":
        groups = group_accuracies(rows, names)
        return cls(share_of(rows.correct), worst_group_accuracy(groups), groups)


@dataclass(frozen=True, repr=False)
class GroupChanges:
    """A model's figures before and after `erase`, on the validation rows.

    Attributes:
        held_out: False if the validation rows were trained on too. `after` is then too good.
        marks: The concepts that were dealt out at random while the whole network was trained.
    """

    before: GroupFigures
    after: GroupFigures
    held_out: bool
    marks: tuple[str, ...]

    def to_frame(self) -> pd.DataFrame:
        """A row for each group that has rows, for each `model`: "before" and "after"."""
        return pd.DataFrame(
            {"model": name, "concept": g.concept, "concept_value": g.value, "class": g.label}
            | asdict(g.accuracy)
            for name, figures in (("before", self.before), ("after", self.after))
            for g in figures.groups
            if g.accuracy.n
        )

    @property
    def warnings(self) -> list[str]:
        """Sentences on what erasing cost, and on what these rows cannot show."""
        warnings, groups = [], self.after.groups
        before, after = (side.accuracy.value or 0 for side in (self.before, self.after))
        if before - after >= COSTLY:
            warnings.append(
                f"Erasing cost much: accuracy fell from {before:.1%} to {after:.1%}. Either the "
                "model owed that much to a shortcut, or the concept rightly matters to the class."
            )
        if not self.held_out:
            warnings.append(
                "Only validation rows have concept labels, so they were trained on too, and the "
                "figures after erasing are too high."
            )
        if small := sum(group.is_too_small for group in groups):
            warnings.append(
                f"{small} of the {len(groups)} groups have fewer than {FEWEST_ROWS} validation "
                "rows, too few to show that the model is good there. Audit it on test rows, with "
                "the erased concepts named as spurious."
            )
        return warnings

    def __repr__(self) -> str:
        pairs = zip(self.before.groups, self.after.groups, strict=True)
        filled = [(old, new) for old, new in pairs if old.accuracy.n]
        filled.sort(key=lambda pair: min(group.accuracy.value or 0 for group in pair))
        figures = [("all", self.before.accuracy, self.after.accuracy)] + [
            (f"{old.label}, {old.concept}={old.value}", old.accuracy, new.accuracy)
            for old, new in filled[:PRINTED_GROUPS]
        ]
        title = "Accuracy on " + ("validation rows" if self.held_out else "rows trained on")
        width = max(len(title), *(len(name) for name, _, _ in figures))
        lines = [f"{title:<{width}}{'rows':>8}{'before':>9}{'after':>9}"] + [
            f"{name:<{width}}{old.n:>8}{old.value:>9.1%}{new.value:>9.1%}"
            for name, old, new in figures
        ]
        if len(filled) > PRINTED_GROUPS:
            lines.append(f"These are the worst {PRINTED_GROUPS} of {len(filled)} groups with rows.")
        if self.marks:
            lines.append(
                f"The whole network was trained further, with {listed(self.marks)} put into the "
                "inputs and taken out of them at random."
            )
        return "\n".join([*lines, *self.warnings])
