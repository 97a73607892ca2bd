"""Answers, and what the models say after them."""

from pydantic import Field

from conceptlever.app.schemas.base import Answers, Message


class ModelOutput(Message):
    """The predicted class, and the probability of each class and concept."""

    prediction: str
    classes: dict[str, float]
    concepts: dict[str, dict[str, float]]
    """For each concept, the probability of each value."""


class Verdict(Message):
    """One model's output for a case, before and after the saved answers are applied."""

    model: str
    before: ModelOutput
    after: ModelOutput


class PersonsAnswer(Message):
    person: str
    value: str | None
    time: str
    """In ISO 8601 and UTC."""


class PersonsClass(PersonsAnswer):
    checked: bool
    """True if the person found the class on show right, and false if they gave it themselves."""


class StepInfo(Message):
    """A step, for telling someone what an undo or a redo acts on."""

    case: str
    title: str
    text: str


class Personal(Message):
    """What depends on who asks."""

    me: str
    """The asker's name, as it was first saved."""
    undo: StepInfo | None
    redo: StepInfo | None
    revision: int
    """Rises with every step that anybody saves."""


class Saved(Personal):
    """A case's saved answers."""

    answers: Answers
    """The agreed ones: the value that most people gave, and in a tie the latest."""
    mine: Answers
    people: dict[str, list[PersonsAnswer]]
    """For each concept, every person's answer, the oldest first."""
    disputed: list[str]
    """The concepts to which people gave different values."""
    classes: list[PersonsClass]
    reviewed_class: str | None
    """The agreed class, by the same rule."""
    class_disputed: bool
    can_undo: bool
    """Whether the asker has a step on this case."""


class CaseAnswers(Saved):
    """A case's saved answers, and each model's output before and after the agreed ones."""

    verdicts: list[Verdict]


class Moved(Message):
    """The step that was undone or redone, and its case after that. Null if there was none."""

    step: StepInfo | None
    answers: CaseAnswers | None
    """Null too if the case has been removed."""


class Change(Message):
    """A change of the sender's own answers. Other people's stay as they are."""

    answers: Answers = Field({})
    """Concepts to set. Null records "can't tell": the model keeps its own prediction."""
    clear: list[str] = Field([])
    """Concepts whose answers are taken back. Concepts not named stay as they are."""
    given_class: str | None = None
    """The case's class. It replaces a checked one. An explicit null takes it back."""
    checked_class: str | None = None
    """The class on show, found right. It replaces a given one. An explicit null takes it back."""
    reset: bool = False
    """First take back all answers to this case, and its class."""
