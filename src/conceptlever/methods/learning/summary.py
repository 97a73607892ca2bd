"""What `learn` prints: how the cases were used, and the old cases' scores before and after."""

from dataclasses import asdict, dataclass

import pandas as pd
import torch

from conceptlever.auditing.key_figures import with_interval
from conceptlever.auditing.measurements import Measurements
from conceptlever.data.concept_data import ConceptData, any_known
from conceptlever.methods.learning.old_cases import has_fallen
from conceptlever.metrics.concepts import agreement
from conceptlever.metrics.intervals import Estimate, mean_of, share_of
from conceptlever.models.base import LeverModel


@dataclass(frozen=True)
class Scores:
    """Each has a `value`, a 95% interval (`low`, `high`) and `n`.

    Attributes:
        corrected_accuracy: After an intervention on every labelled concept, in rows that have any.
        concept_accuracy: The share of a row's labelled concepts that are read right, on average.
    """

    accuracy: Estimate
    corrected_accuracy: Estimate
    concept_accuracy: Estimate

    @classmethod
    @torch.no_grad()
    def on_validation_rows(cls, model: LeverModel, data: ConceptData) -> "Scores":
        measurements = Measurements.of(model, data, "val")
        rows = measurements.evaluation
        labelled = any_known(rows.truth)
        readings = rows.map_blocks(lambda block: block.model.read(block.state))
        right = agreement(model.concept_set, readings, rows.truth).nanmean(1)
        return cls(
            share_of(rows.correct),
            share_of((measurements.corrected_classes == rows.labels)[labelled]),
            mean_of(right[labelled], (0, 1)) if model.reads_concepts else Estimate(None),
        )


@dataclass(frozen=True, repr=False)
class Learnt:
    """What `learn` did. The scores are of the validation rows that were not reviewed.

    Attributes:
        cases: The number of reviewed cases by their use: "expert's class", "data's class",
            "corrected prediction", "concepts only" or "not used".
        data_rows: How many rows of each split were among them.
        kept: The share of the change in the weights that was kept.
    """

    before: Scores
    after: Scores
    cases: dict[str, int]
    data_rows: dict[str, int]
    kept: float

    def to_frame(self) -> pd.DataFrame:
        """A row for each figure that has a value. `model` is "before" or "after"."""
        return pd.DataFrame(
            {"model": name, "figure": key, **figure}
            for name, scores in (("before", self.before), ("after", self.after))
            for key, figure in asdict(scores).items()
            if figure["value"] is not None
        )

    def __repr__(self) -> str:
        total = sum(self.cases.values())
        lines = [f"Learnt from {total - self.cases['not used']:,} of {total:,} reviewed cases:"]
        lines += [f"{count:>7,} {USES[use]}" for use, count in self.cases.items() if count]
        table, fallen = [("Old validation rows", "before", "after")], []
        for key, before in vars(self.before).items():
            name, after = key.replace("_", " "), getattr(self.after, key)
            table.append((name, with_interval(before, ".1%"), with_interval(after, ".1%")))
            if before.value is not None and has_fallen(before.value, after.value):
                fallen.append(f"{name} fell by {100 * (before.value - after.value):.1f} points")
        lines += [f"{name:<22}{before:<38}{after}" for name, before, after in table]
        if self.kept < 1:
            lines.append(
                f"Only {self.kept:.0%} of the change was kept, as more cost the old cases over a "
                "point of accuracy. That can be chance, or come from wrong answers or classes."
            )
        lines.append(
            f"The old cases have suffered: {', and '.join(fallen)}."
            if fallen
            else "None of these figures fell by more than a point."
        )
        if self.data_rows["val"] or self.data_rows["test"]:
            lines.append(
                f"{self.data_rows['test']:,} test rows and {self.data_rows['val']:,} validation "
                "rows were among the cases. The new model is never scored on them."
            )
        lines.append("To see the gain, audit both models on new cases that were not reviewed.")
        return "\n".join(lines)


USES = {
    "expert's class": "with the expert's class",
    "data's class": "with their class in the data",
    "corrected prediction": "with the corrected prediction as their class",
    "concepts only": "for their concepts only, as the corrected prediction is unsure",
    "not used": "not used, as they have no answer and no class",
}
