"""Gates: the thresholds in `require=`, such as "accuracy>=0.9", for use in CI."""

import math
import operator
import re
from collections.abc import Sequence
from dataclasses import dataclass

from conceptlever.auditing.contents import GLOSSARY
from conceptlever.auditing.results import Finding
from conceptlever.core.arguments import as_list
from conceptlever.core.errors import LeverError, unknown_name
from conceptlever.metrics.intervals import Estimate

COMPARISONS = {">=": operator.ge, "<=": operator.le, ">": operator.gt, "<": operator.lt}
PATTERN = re.compile(
    r"\s*(\w+)(?:\.(low|high))?\s*([<>]=?)\s*([-+]?(?:\d+\.?\d*|\.\d+)(?:[eE][-+]?\d+)?)\s*"
)


@dataclass(frozen=True)
class GateOutcome:
    """Whether a model met a requirement, and the value that was compared."""

    requirement: str
    value: float | None
    met: bool

    def as_finding(self) -> Finding:
        found = "has no value for this model" if self.value is None else f"is {self.value:.6g}"
        text = f"The requirement {self.requirement} is missed: the figure {found}."
        return Finding("requirement-missed", "serious", text)


@dataclass(frozen=True)
class Gate:
    """A parsed requirement. `part` is "value", or an end of the 95% interval: "low" or "high"."""

    text: str
    figure: str
    part: str
    comparison: str
    threshold: float

    @classmethod
    def parse(cls, text: str) -> "Gate":
        if not (match := PATTERN.fullmatch(str(text))):
            raise LeverError(
                f'A requirement looks like "accuracy>=0.9" or "accuracy.low>=0.9", not {text!r}. '
                "In a shell, put it in quotes."
            )
        figure, part, comparison, threshold = match.groups()
        if figure not in GLOSSARY:
            raise unknown_name("figure", figure, GLOSSARY)
        return cls(text.strip(), figure, part or "value", comparison, float(threshold))

    def judge(self, estimate: Estimate) -> GateOutcome:
        """A value that is missing or not finite never meets the requirement."""
        value = getattr(estimate, self.part)
        value = value if value is not None and math.isfinite(value) else None
        met = value is not None and COMPARISONS[self.comparison](value, self.threshold)
        return GateOutcome(self.text, value, met)


def parse_gates(texts: str | Sequence[str]) -> list[Gate]:
    return [Gate.parse(text) for text in as_list(texts)]
