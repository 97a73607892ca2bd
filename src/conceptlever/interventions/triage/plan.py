"""`TriagePlan`: a fitted rule together with its model, for new inputs."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from conceptlever.core.edits import Edits, as_edit_tensor, asked_concepts
from conceptlever.data.inputs.base import Inputs
from conceptlever.interventions.corrections import corrected_logits
from conceptlever.interventions.triage.plan_file import read_plan, write_plan
from conceptlever.interventions.triage.rule import SETTLED, Rule
from conceptlever.interventions.triage.summary import Summary, percent
from conceptlever.metrics.intervals import Estimate
from conceptlever.models.backbones.backbone import Batch
from conceptlever.models.base import LeverModel, require_lever
from conceptlever.models.encoding import Encoder
from conceptlever.models.prediction import check_logits
from conceptlever.runtime.devices import Device, reference_tensor, using_device
from conceptlever.runtime.isolation import working_copy
from conceptlever.runtime.processes import on_rank_zero


class TriagePlan:
    """Which cases go to the expert, what to ask next, and when to stop. `triage` makes one.

    It keeps its own copy of the model. Print it for its figures in words.

    Attributes:
        threshold: A case is settled when its likeliest class has this calibrated probability.
        accuracy: On the validation rows, with its 95% interval.
        questions: The mean number for each of those rows.
        reached: False if no threshold reaches the target accuracy there.
    """

    def __init__(self, model: LeverModel, rule: Rule, summary: Summary) -> None:
        self.model, self.rule, self.summary = model, rule, summary
        self.threshold: float = rule.threshold
        self.accuracy: Estimate = summary.accuracy
        self.questions: float = summary.questions
        self.reached: bool = summary.reached

    def next_questions(self, x: Any, edits: Edits | None = None) -> list[str | None]:
        """For each row, the name of the concept to ask about next, or None if it is settled.

        The class of a settled row is that of `model.predict(x, edits)`.

        Args:
            x: Raw inputs, as `predict` takes them.
            edits: All answers so far, as `predict` takes them. In edits by name, "?" stands for
                "I do not know": the concept is left alone, and is not asked again.
        """
        batch, concepts = self.model.checked_inputs(x), self.model.concept_set
        edits = {} if edits is None else edits
        values = as_edit_tensor(edits, concepts, len(batch))
        if not len(batch):
            return []
        blocks = self.blocks(batch, values, asked_concepts(edits, values, concepts))
        return [question for _, _, questions in blocks for question in questions]

    @torch.no_grad()
    def blocks(
        self, inputs: Inputs | Batch, edits: Tensor, asked: Tensor
    ) -> Iterator[tuple[Tensor, Tensor, list[str | None]]]:
        """A block of rows at a time, with their calibrated class probabilities and questions."""
        model, like = self.model, reference_tensor(self.model)
        names = {SETTLED: None, **dict(enumerate(model.concept_set.by_name))}
        for rows, state in Encoder(model, inputs).blocks():
            given = edits[rows].detach().to(like)
            logits = corrected_logits(model, state, given)
            check_logits(logits, lambda at, rows=rows: f"row {int(rows[at])}")  # type: ignore[misc]
            chosen = self.rule.next_concepts(model, state, given, asked[rows].to(like.device))
            yield rows, self.rule.classes(logits, given), [names[q] for q in chosen.tolist()]

    def save(self, path: str | Path, *, overwrite: bool = False) -> None:
        """Write a JSON file. It does not hold the model, but can tell it from any other."""
        on_rank_zero(lambda: write_plan(Path(path), self.model, self.rule, self.summary, overwrite))

    @classmethod
    def load(cls, path: str | Path, model: LeverModel, *, device: Device = None) -> "TriagePlan":
        """Open a saved plan, for the model that it was fitted to. Any other is refused."""
        require_lever(model)
        with using_device(device):
            model = working_copy(model)
        return cls(model, *read_plan(Path(path), model))

    def __repr__(self) -> str:
        summary, rule = self.summary, self.rule
        if summary.target is not None:
            goal = f"an accuracy of {percent(summary.target)}"
        else:
            goal = f"a budget of {summary.budget:g} for each case"
        most = min(rule.max_questions, len(self.model.concept_set))
        does = (
            f"Ask while the likeliest class is under {percent(rule.threshold)}, up to {most} times."
            if rule.threshold
            else "Ask nothing."
        )
        return "\n".join([f"Triage plan for {goal}. {does}", *summary.lines()])
