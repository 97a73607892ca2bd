"""Gates: the thresholds in `require=`, such as "accuracy>=0.9", for use in CI."""

import math
import operator
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from conceptlever.auditing.contents import GLOSSARY
from conceptlever.auditing.glossary import format_value
from conceptlever.auditing.results import Finding, QualifiedEstimate
from conceptlever.core.arguments import as_list
from conceptlever.core.errors import LeverError, argument, unknown_name

COMPARISONS = {
    ">=": (operator.ge, "at least"),
    "<=": (operator.le, "at most"),
    ">": (operator.gt, "above"),
    "<": (operator.lt, "below"),
}
PARTS = {
    "value": "",
    "low": ", lower end of its 95% interval",
    "high": ", upper end of its 95% interval",
}
PATTERN = re.compile(
    r"\s*(\w+)(\.change)?(?:\.(low|high))?\s*([<>]=?)"
    r"\s*([-+]?(?:\d+\.?\d*|\.\d+)(?:[eE][-+]?\d+)?)\s*"
)

Figures = Mapping[str, QualifiedEstimate]


@dataclass(frozen=True)
class GateOutcome:
    """Whether a model met a requirement, and the value that was compared.

    Attributes:
        label: What was compared, in the words of report.html; `text` says how it came out.
        distrusted: Why the audit doubts the figure, if it does.
    """

    requirement: str
    value: float | None
    met: bool
    label: str
    text: str
    distrusted: str | None

    def as_finding(self) -> Finding:
        return Finding("requirement-missed", "serious", f"A requirement is missed. {self.text}")


@dataclass(frozen=True)
class Gate:
    """A parsed requirement.

    Attributes:
        on_change: Whether it is about the figure's difference to the baseline's.
        part: "value", or an end of the 95% interval: "low" or "high".
    """

    text: str
    figure: str
    on_change: bool
    part: str
    comparison: str
    threshold: float

    @classmethod
    def parse(cls, text: str) -> "Gate":
        if not (match := PATTERN.fullmatch(str(text))):
            raise LeverError(
                'A requirement looks like "accuracy>=0.9", "accuracy.low>=0.9" or '
                f'"accuracy.change>=-0.01", not {text!r}. In a shell, put it in quotes.'
            )
        figure, change, part, comparison, threshold = match.groups()
        if figure not in GLOSSARY:
            raise unknown_name("figure", figure, GLOSSARY)
        return cls(
            text.strip(), figure, bool(change), part or "value", comparison, float(threshold)
        )

    def judge(self, figures: Figures, changes: Figures) -> GateOutcome:
        """A value that is missing, not finite or distrusted never meets the requirement."""
        estimate = (changes if self.on_change else figures).get(self.figure)
        estimate = estimate or QualifiedEstimate(None)
        value = getattr(estimate, self.part)
        value = value if value is not None and math.isfinite(value) else None
        holds, words = COMPARISONS[self.comparison]
        label = GLOSSARY[self.figure].label
        label += (", change from the baseline" if self.on_change else "") + PARTS[self.part]
        unit = estimate.unit or GLOSSARY[self.figure].unit
        found, wanted = _told_apart(value, self.threshold, unit)
        if value is None:
            found = "not measured" if estimate.value is None or self.part == "value" else "unknown"
        text = f"{label}: {found}, and it must be {words} {wanted}."
        if value is not None and estimate.distrusted:
            text += f" The figure cannot be trusted, as {estimate.distrusted}."
        met = value is not None and holds(value, self.threshold) and not estimate.distrusted
        return GateOutcome(self.text, value, met, label, text, estimate.distrusted)


def _told_apart(value: float | None, threshold: float, unit: str) -> tuple[str, str]:
    """Both as the report shows them; or in full, if they differ but would look the same."""
    suffix = " points" if unit == "points" else ""
    shown = format_value(value, unit) + suffix, format_value(threshold, unit) + suffix
    if shown[0] == shown[1] and value != threshold:
        return f"{value:.6g}", f"{threshold:.6g}"
    return shown


def parse_gates(texts: str | Sequence[str], has_baseline: bool = False) -> list[Gate]:
    gates = [Gate.parse(text) for text in as_list(texts)]
    for gate in gates:
        if gate.on_change and not has_baseline:
            raise LeverError(f"The requirement {gate.text!r} needs {argument('baseline')}.")
    return gates
