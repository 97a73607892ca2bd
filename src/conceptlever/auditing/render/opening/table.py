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
        "right after a simulated expert's true answers",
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
        "right though an attacker moves each pixel that far",
        "withstands a change of one grey level more often",
        "inputs can come from an attacker",
    ),
    Criterion(
        "robust_accuracy",
        "right though the input moves by {budget}",
        "withstands a changed input more often",
        "inputs can come from an attacker",
    ),
)


def measured_criteria(models: list[Entry]) -> list[Criterion]:
    """The table's columns: the criteria that were measured for at least one model."""
    return [c for c in CRITERIA if any(model[c.key] is not None for model in models)]


def accuracy_before(model: Entry, key: str) -> float | None:
    """The plain accuracy on the rows of an accuracy after corrections or under attack.

    Those may be few of the test rows, so the accuracy on all of them is nothing to compare with.
    """
    if key == "corrected_accuracy":
        return model["labelled_accuracy"]
    detail = {"grey_level_accuracy": "grey_level", "robust_accuracy": "input_attack"}.get(key)
    return model[detail]["clean_accuracy"] if detail else None


def budget_of(models: list[Entry]) -> str:
    """The input attack's budget in few words. It is the same for all models of an audit."""
    attacks = (model["input_attack"] for model in models if model["input_attack"])
    return next((attack["budget_words"].partition(" (")[0] for attack in attacks), "")
