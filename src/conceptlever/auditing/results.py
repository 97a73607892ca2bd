"""What a section of an audit returns: a frozen dataclass of figures, findings and checks."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, fields
from typing import Any, Literal, get_args

from torch import Tensor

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
    """The outcome of a sanity check. `id` names the fault that it looks for.

    If the check could not be run, `passed` is None, and `evidence` says why.
    """

    id: CheckId
    passed: bool | None
    evidence: str

    def __post_init__(self) -> None:
        if self.passed is not None:  # a comparison of tensors gives a tensor
            object.__setattr__(self, "passed", bool(self.passed))


@dataclass(frozen=True)
class QualifiedEstimate(Estimate):
    """An estimate with its unit and bound. Where one of them is None, that of its `Term` holds.

    Attributes:
        distrusted: Why the audit's own checks doubt it, if they do.
    """

    unit: str | None = None
    bound: Bound | None = None
    distrusted: str | None = None


@dataclass(frozen=True)
class ByRow:
    """The values behind a figure, for these rows of the data.

    The figure is the share of true `values`; or their median, if they are numbers.
    """

    rows: Tensor
    values: Tensor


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

    Attributes:
        by_row: For some figures, each row's value. Their differences between models are paired.
    """

    findings: Sequence[Finding] = ()
    checks: Sequence[Check] = ()
    by_row: Mapping[str, ByRow] = field(default_factory=dict)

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
            if name not in ("findings", "checks", "by_row") and not isinstance(value, Result | None)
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
