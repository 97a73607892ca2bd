"""What each part of an audit is given, and what it hands back."""

from dataclasses import dataclass, field
from typing import Any, Literal

from conceptlever.metrics.intervals import Estimate

Severity = Literal["serious", "warning", "note"]
SEVERITIES: tuple[Severity, ...] = ("serious", "warning", "note")


@dataclass(frozen=True)
class Finding:
    """A conclusion in plain words. `id` stays the same from release to release."""

    id: str
    severity: Severity
    text: str
    advice: str = ""


@dataclass
class Section:
    """Figures by their key in the glossary, data for the charts, and findings.

    Attributes:
        bounds: For this model, what kind of truth a figure is, where its `Term` says otherwise.
        units: The same for a figure's unit.
        checks: By the id of the finding that a failure gives: whether it passed, and the evidence.
    """

    figures: dict[str, Estimate] = field(default_factory=dict)
    details: dict[str, Any] = field(default_factory=dict)
    findings: list[Finding] = field(default_factory=list)
    bounds: dict[str, str] = field(default_factory=dict)
    units: dict[str, str] = field(default_factory=dict)
    checks: dict[str, tuple[bool, str]] = field(default_factory=dict)

    def check(self, name: str, passed: bool, evidence: str) -> None:
        self.checks[name] = (passed, evidence)
