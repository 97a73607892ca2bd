"""What a section of an audit returns: a frozen dataclass of figures, findings and checks."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, fields
from typing import Any, Literal, get_args

from conceptlever.auditing.glossary import Bound, Term
from conceptlever.metrics.intervals import Estimate

Severity = Literal["serious", "warning", "note"]
# None if it was not measured.
Figure = Estimate | None
# Data for a chart or a table. It is written to report.json, and no other section reads it.
Details = dict[str, Any]
CheckId = Literal[
    "outputs-vary",
    "outputs-are-probabilities",
    "zero-gradient",
    "attack-weak",
    "example-unverified",
    "bounds-out-of-order",
    "scale-dependent",
    "rows-set-aside",
    "head-collapsed",
    "lever-dead",
    "lever-reversed",
    "lever-bypassed",
]


@dataclass(frozen=True)
class Finding:
    """A conclusion in plain words. Code tests its `id`, which stays the same in every release."""

    id: str
    severity: Severity
    text: str
    advice: str = ""


@dataclass(frozen=True)
class Check:
    """The outcome of a sanity check. `id` names the fault that it looks for."""

    id: CheckId
    passed: bool
    evidence: str


@dataclass(frozen=True)
class QualifiedEstimate(Estimate):
    """An estimate with its unit and bound. Where one of them is None, that of its `Term` holds."""

    unit: str | None = None
    bound: Bound | None = None


def figure(label: str, unit: str, bound: Bound, meaning: str) -> Any:
    """Declare a field of a `Result` as a figure, with its `Term`. Its default is None."""
    return field(default=None, metadata={"term": Term(label, unit, bound, meaning)})


@dataclass(frozen=True, kw_only=True)
class Result:
    """The base class of every section's result. A subclass has three kinds of field.

    - `accuracy: Figure = figure(...)` is a figure. It enters the glossary, the report's
      tables and `to_frame`, and a requirement can name it.
    - A field that holds another `Result` is a part. Its fields count as this result's own.
    - Any other field is a detail. It is written to report.json under its name, unless it is None.
    """

    findings: Sequence[Finding] = ()
    checks: Sequence[Check] = ()

    def with_parts(self) -> Iterator["Result"]:
        """This result, followed by all results inside it."""
        yield self
        for value in vars(self).values():
            if isinstance(value, Result):
                yield from value.with_parts()

    def values(self) -> dict[str, Any]:
        """Its own figures and details by name, without those that are None."""
        return {
            name: value
            for name, value in vars(self).items()
            if name not in ("findings", "checks") and not isinstance(value, Result | None)
        }


def terms_of(result_type: type[Result]) -> dict[str, Term]:
    """The figures that a type of result declares, those of its parts included."""
    terms = {}
    for entry in fields(result_type):
        if "term" in entry.metadata:
            terms[entry.name] = entry.metadata["term"]
        for kind in (entry.type, *get_args(entry.type)):
            if isinstance(kind, type) and issubclass(kind, Result):
                terms |= terms_of(kind)
    return terms
