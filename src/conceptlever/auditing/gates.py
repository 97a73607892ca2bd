"""Thresholds on a report's figures, for a user's CI."""

import math
import operator
import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from conceptlever.auditing.contents import GLOSSARY
from conceptlever.auditing.results import Finding
from conceptlever.core.arguments import as_list
from conceptlever.core.errors import LeverError, unknown_name

COMPARISONS = {">=": operator.ge, "<=": operator.le, ">": operator.gt, "<": operator.lt}
FORM = re.compile(
    r"\s*(\w+)(?:\.(low|high))?\s*([<>]=?)\s*([-+]?(?:\d+\.?\d*|\.\d+)(?:[eE][-+]?\d+)?)\s*"
)


@dataclass(frozen=True)
class Gate:
    """`part` is "value", or an end of the figure's 95% interval: "low" or "high"."""

    text: str
    figure: str
    part: str
    comparison: str
    threshold: float

    @classmethod
    def parse(cls, text: str) -> "Gate":
        if not (match := FORM.fullmatch(str(text))):
            raise LeverError(
                f'A requirement looks like "accuracy>=0.9" or "accuracy.low>=0.9", not {text!r}. '
                "In a shell, put it in quotes."
            )
        figure, part, comparison, threshold = match.groups()
        if figure not in GLOSSARY:
            raise unknown_name("figure", figure, GLOSSARY)
        return cls(text.strip(), figure, part or "value", comparison, float(threshold))

    def judge(self, figures: dict[str, dict[str, Any]]) -> dict[str, Any]:
        """A figure that the report gives as null is a miss."""
        value = figures[self.figure][self.part]
        value = value if value is not None and math.isfinite(value) else None
        met = value is not None and COMPARISONS[self.comparison](value, self.threshold)
        return {"requirement": self.text, "value": value, "met": met}


def parse_gates(texts: str | Sequence[str]) -> list[Gate]:
    return [Gate.parse(text) for text in as_list(texts)]


def misses(verdicts: list[dict[str, Any]]) -> list[Finding]:
    findings = []
    for verdict in (verdict for verdict in verdicts if not verdict["met"]):
        value = verdict["value"]
        found = "has no value for this model" if value is None else f"is {value:.6g}"
        text = f"The requirement {verdict['requirement']} is missed: the figure {found}."
        findings.append(Finding("requirement-missed", "serious", text))
    return findings
