"""The small table of the models, which the page and the printed summary both show."""

from dataclasses import dataclass

from conceptlever.auditing.contents import GLOSSARY
from conceptlever.auditing.render.charts import Entry


@dataclass(frozen=True)
class Criterion:
    """A figure by which models are chosen, with the words for it.

    Attributes:
        explanation: Stands under the figure's label. `{budget}` is the input attack's budget.
        advantage: Completes "This model ...", for a model that does better than another.
        matters: When to prefer that model.
        sign: 1 if more is better, and -1 if less is.
    """

    key: str
    explanation: str
    advantage: str
    matters: str
    sign: int = 1

    @property
    def label(self) -> str:
        return GLOSSARY[self.key].label


# In the order in which they decide between models.
CRITERIA = (
    Criterion("accuracy", "right without help", "is right more often", "no expert helps"),
    Criterion(
        "corrected_accuracy",
        "right after an expert's true answers",
        "is right more often after corrections",
        "an expert corrects it",
    ),
    Criterion(
        "one_answer_flip_share",
        "of the right predictions; lower is better",
        "is flipped less often by one wrong answer",
        "answers may be wrong",
        sign=-1,
    ),
    Criterion(
        "grey_level_accuracy",
        "right if no pixel moves by more than 1 of 255",
        "withstands a change of one grey level more often",
        "inputs can come from an attacker",
    ),
    Criterion(
        "robust_accuracy",
        "right if the input moves by up to {budget}",
        "withstands a changed input more often",
        "inputs can come from an attacker",
    ),
)


def measured_criteria(models: list[Entry]) -> list[Criterion]:
    """The table's columns: the criteria that were measured for at least one model."""
    return [c for c in CRITERIA if any(model.get(c.key) is not None for model in models)]


def budget_of(models: list[Entry]) -> str:
    """The input attack's budget in words. It is the same for all models of an audit."""
    attacks = (model["input_attack"] for model in models if model["input_attack"])
    return next((attack["budget_words"] for attack in attacks), "")
