"""What a plan was asked for, and what it did on the validation rows, in figures and in words."""

from dataclasses import dataclass

from conceptlever.interventions.triage.sweep import Sweep
from conceptlever.metrics.intervals import Estimate, share_of

# On fewer rows than this, a plan comes with a warning.
FEW_ROWS = 100
# So it does if more of its questions than this got no answer.
MANY_UNANSWERED = 0.25


@dataclass(frozen=True)
class Summary:
    """Means are for each case, over all cases.

    Attributes:
        target, budget: One of the two is None.
        table: The name of the expert's table; None for a simulated expert.
        validation_rows: All of them. The figures are on `accuracy.n` of these.
        unedited: The accuracy without any question.
        sent: The share of the cases that were asked about.
        unanswered: The mean number of questions to which the expert did not know the answer.
    """

    target: float | None
    budget: float | None
    table: str | None
    validation_rows: int
    unedited: float
    accuracy: Estimate
    sent: float
    questions: float
    unanswered: float
    cost: float

    @classmethod
    def of(
        cls,
        outcome: Sweep,
        at: int,
        target: float | None,
        budget: float | None,
        table: str | None,
        validation_rows: int,
    ) -> "Summary":
        questions = outcome.questions[at]
        parts = outcome.right[0], questions > 0, questions, outcome.unanswered[at], outcome.cost[at]
        unedited, *means = (float(part.double().mean()) for part in parts)
        target, budget = (None if goal is None else float(goal) for goal in (target, budget))
        accuracy = share_of(outcome.right[at])
        return cls(target, budget, table, validation_rows, unedited, accuracy, *means)

    @property
    def reached(self) -> bool:
        return self.target is None or (self.accuracy.value or 0) >= self.target - 1e-9

    def lines(self) -> list[str]:
        rows, accuracy = self.accuracy.n, self.accuracy
        where = f"{rows:,}" + (f" of the {self.validation_rows:,}" * (rows < self.validation_rows))
        who = "a simulated expert" if self.table is None else f"the answers in {self.table}"
        lines = [
            f"On {where} validation rows, with {who}:",
            f"  accuracy    {self.unedited:.1%} without questions, and {accuracy.value:.1%} with "
            f"them (95% interval {accuracy.low:.1%} to {accuracy.high:.1%})",
            f"  cases sent  {self.sent:.1%}",
            f"  questions   {self.questions:.2f} for each case, over all cases",
        ]
        if abs(self.cost - self.questions) > 1e-9:
            lines.append(f"  cost        {self.cost:.3g} for each case")
        if self.target is not None and self.reached:
            lines.append(self._how_sure(self.target))
        if self.table is None:
            lines.append("A real expert makes other mistakes, and will probably gain less.")
        return lines + self.warnings()

    def _how_sure(self, target: float) -> str:
        if (self.accuracy.low or 0) >= target:
            return "The whole interval lies above the target."
        return (
            f"The target is met on these rows, but {self.accuracy.n:,} rows cannot prove it: on "
            f"new cases the accuracy may be as low as {self.accuracy.low:.1%}."
        )

    def warnings(self) -> list[str]:
        warnings = []
        if not self.reached:
            warnings.append(
                f"The target of {percent(self.target or 0)} cannot be reached: the best accuracy "
                f"on the validation rows is {self.accuracy.value:.1%}, and the plan stops there. "
                "Lower the target, `tune` the model, or add concepts that tell the classes apart."
            )
        elif self.budget and (self.accuracy.value or 0) <= self.unedited:
            warnings.append("Within this budget, questions gained nothing on the validation rows.")
        if self.accuracy.n < FEW_ROWS:
            warnings.append(
                f"The plan rests on only {self.accuracy.n} validation rows, too few to trust its "
                "threshold. About 200 should have answers."
            )
        if self.unanswered > MANY_UNANSWERED * self.questions:
            warnings.append(
                f"{self.unanswered / self.questions:.0%} of the questions had no answer in the "
                'validation rows. They count as asked, and as answered "I do not know".'
            )
        return warnings


def percent(share: float) -> str:
    return f"{100 * share:.6g}%"
