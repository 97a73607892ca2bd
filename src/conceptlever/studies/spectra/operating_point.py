"""Interprets a sweep: is there a phase transition, and which strength is worth its accuracy?

Both are judged on validation rows, by the exact concept distance within [0, 1]. Unlike the paper's
norms, that does not blow up when a head collapses and two classes get the same weights.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise
from statistics import fmean

from conceptlever.core.errors import LeverError
from conceptlever.studies.spectra.paper import ACCURACY_BUDGET
from conceptlever.studies.spectra.sweep import Run

# A transition at least doubles a figure, and does so faster than the strength itself grows.
JUMP = 2.0
# A smaller gain in distance is not worth a change of training.
LEAST_GAIN = 1.05
# A model must still predict more than this share of the classes that the plain one predicts.
CLASSES_KEPT = 0.75
# The key of the median exact concept distance, with concepts kept in [0, 1].
MEDIAN_DISTANCE = "boxed_median"


@dataclass(frozen=True)
class Point:
    """The runs at one strength, one for each seed."""

    strength: float
    runs: tuple[Run, ...]

    def values(self, key: str, split: str) -> list[float]:
        found = (getattr(run, split)[key] for run in self.runs)
        return [value for value in found if value is not None]

    def mean(self, key: str, split: str = "val") -> float | None:
        return fmean(values) if (values := self.values(key, split)) else None

    @property
    def collapsed(self) -> bool:
        """Whether any seed's head has merged classes."""
        return any(self.values("merged_pairs", "val"))


@dataclass(frozen=True)
class Transition:
    """Between two neighbouring strengths, a figure grows by `factor`."""

    below: float
    above: float
    factor: float
    collapsed: bool


def points(runs: Sequence[Run], variant: str) -> list[Point]:
    """One variant's runs, with those at strength 0, grouped by rising strength."""
    own = [run for run in runs if run.variant in (None, variant)]
    strengths = sorted({run.strength for run in own})
    return [Point(s, tuple(run for run in own if run.strength == s)) for s in strengths]


def transition(curve: Sequence[Point], key: str = MEDIAN_DISTANCE) -> Transition | None:
    """The first jump of a figure from one strength to the next, if there is any."""
    for low, high in pairwise(curve):
        before, after = low.mean(key), high.mean(key)
        needed = max(JUMP, high.strength / low.strength if low.strength else 0)
        if before and after and after / before >= needed:
            return Transition(low.strength, high.strength, after / before, high.collapsed)
    return None


def recommend(curve: Sequence[Point], accuracy_budget: float = ACCURACY_BUDGET) -> Point | None:
    """The most robust point that loses at most `accuracy_budget`. That may be strength 0 itself.

    A point is ruled out if any of its heads has collapsed, or has stopped predicting a quarter of
    the classes. None if all are ruled out.
    """
    if not curve or curve[0].strength:
        raise LeverError("A recommendation needs a run at strength 0 to compare with.")
    floor = (curve[0].mean("accuracy") or 0) - accuracy_budget
    classes = CLASSES_KEPT * min(curve[0].values("classes_predicted", "val"))
    whole = (p for p in curve if min(p.values("classes_predicted", "val")) > classes)
    sound = [p for p in whole if not p.collapsed and (p.mean("accuracy") or 0) >= floor - 1e-12]

    def worth(point: Point) -> float:
        return (point.mean(MEDIAN_DISTANCE) or 0) / (LEAST_GAIN if point.strength else 1)

    return max(sound, key=worth, default=None)
