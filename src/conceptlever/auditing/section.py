"""What each part of an audit is given, and what it hands back."""

from dataclasses import dataclass, field
from typing import Any, Literal

import torch
from torch import Tensor

from conceptlever.data.dataset import ConceptData
from conceptlever.errors import LeverError
from conceptlever.measure.estimates import Estimate
from conceptlever.models.base import LeverModel
from conceptlever.models.features import features_of
from conceptlever.models.state import State, chunks, take
from conceptlever.runtime import sample_weight, working_copy

Severity = Literal["serious", "warning", "note"]
SEVERITIES: tuple[Severity, ...] = ("serious", "warning", "note")


@dataclass(frozen=True)
class Trial:
    """A copy of a model, and what it makes of the test rows.

    Attributes:
        rows: The test rows' indices in `data`. The tensors below have one entry for each.
    """

    model: LeverModel
    data: ConceptData
    rows: Tensor
    state: State
    logits: Tensor
    labels: Tensor
    truth: Tensor

    @classmethod
    @torch.no_grad()
    def of(cls, model: LeverModel, data: ConceptData) -> "Trial":
        model, data = working_copy(model), data.fitted_to(model.schema)
        rows = data.rows("test")
        if not len(rows):
            raise LeverError(
                "The data has no test rows with a class, so there is nothing to audit."
            )
        state = model.lift(features_of(model.backbone, data.inputs, rows))
        logits = torch.cat([model.decide(take(state, part)) for part in chunks(state)])
        if not logits.isfinite().all():
            raise LeverError("The model gives NaN or infinite logits. Check its weights.")
        labels, truth = data.labels[rows], data.concepts[rows]
        like = sample_weight(model)
        return cls(model, data, rows, state, logits, labels.to(like.device), truth.to(like))

    @property
    def correct(self) -> Tensor:
        return self.logits.argmax(1) == self.labels

    def subset(self, at: Tensor) -> "Trial":
        parts = (self.logits[at], self.labels[at], self.truth[at])
        return Trial(self.model, self.data, self.rows[at.cpu()], take(self.state, at), *parts)

    def sample(self, most: int) -> "Trial":
        """At most so many rows, drawn at random, in their order."""
        return self.subset(torch.randperm(len(self.rows))[:most].sort().values)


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
