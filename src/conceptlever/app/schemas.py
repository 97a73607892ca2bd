"""The API's requests and replies. The docstrings here become its OpenAPI description."""

from typing import Literal

from pydantic import Base64Bytes, BaseModel, ConfigDict, Field

InputKind = Literal["image", "numbers", "text"]
Show = Literal["all", "wrong", "unsure", "flippable", "corrected", "uploaded"]
# A value for each concept that someone answered. None is "can't tell", which sets nothing.
Answers = dict[str, str | None]


class Message(BaseModel):
    model_config = ConfigDict(extra="forbid", use_attribute_docstrings=True)


class Problem(Message):
    detail: str


class ConceptInfo(Message):
    name: str
    family: str
    """The part of the name before `::`, by which the page groups concepts."""
    values: list[str]


class ModelInfo(Message):
    name: str
    reads_concepts: bool
    """False if the model accepts answers, but predicts no concepts from the input."""
    unreliable: list[str] | None
    """Concepts predicted little better than chance on validation rows; null until it is known."""


class About(Message):
    """What the server serves. Its classes and concepts are the same for all models."""

    data: str
    notes: list[str]
    warnings: list[str]
    kind: InputKind
    columns: list[str]
    """The names of the numbers in an input, if it is a row of numbers."""
    labelled: bool
    classes: list[str]
    concepts: list[ConceptInfo]
    models: list[ModelInfo]
    upload_bytes: int


class CaseInfo(Message):
    id: str
    title: str
    label: str | None
    split: str | None
    uploaded: bool
    text: str | None


class CaseLine(CaseInfo):
    """A case as one line of the list."""

    prediction: str | None
    """Before any correction; null until the model has read the case."""
    probability: float | None
    flip_answers: int | None
    """The fewest answers found that change the prediction; null if none, or not yet tried."""
    answers: int
    """How many concepts have a saved answer."""


class Progress(Message):
    task: Literal["reading", "ranking"]
    done: int
    total: int


class CaseList(Message):
    cases: list[CaseLine]
    total: int
    corrected: int
    """How many of the data's cases have a correction to export."""
    uploads: int
    progress: Progress | None
    """Work that is still running, and may change this list."""
    problem: str | None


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


class CaseAnswers(Message):
    """A case's saved answers, and each model's output."""

    answers: Answers
    can_undo: bool
    verdicts: list[Verdict]


class CaseDetail(CaseInfo):
    numbers: list[float] | None


class Change(Message):
    answers: Answers = {}
    """Concepts to set. Null records "can't tell": the model keeps its own prediction."""
    clear: list[str] = []
    """Concepts whose answers are taken back. Concepts not named stay as they are."""


class Upload(Message):
    """One of `image`, `text` and `numbers`, as the model needs."""

    title: str = Field("", max_length=200)
    """Only for display."""
    image: Base64Bytes | None = None
    text: str | None = Field(None, max_length=100_000)
    numbers: list[float] | None = None
    """In the order of `columns`."""


class Suggestion(Message):
    concept: str
    expected_change: float
    """The total variation by which the answer is expected to move the class probabilities."""


class ProposedAnswer(Message):
    concept: str
    value: str
    was: float
    """The probability that the model gives this value now."""


class Move(Message):
    """A concept probability or an input number that changes."""

    name: str
    before: float
    after: float


class Nudge(Message):
    """The smallest change of the concept probabilities that gives the wanted class."""

    distance: float
    """The L2 norm of the change."""
    moves: list[Move]


class WhatIf(Message):
    """The further answers that would give a wanted class."""

    status: Literal["solved", "already", "not_found"]
    answers: list[ProposedAnswer]
    """The shortest list found. It was checked, but a shorter one may exist."""
    probability: float
    """The probability of the wanted class after those answers."""
    nudge: Nudge | None
    """Only for a model whose head takes concept probabilities, such as a bottleneck."""


class AttackOutcome(Message):
    """One model's class for the original input, and for the adversarial one."""

    model: str
    before: str
    before_probability: float
    after: str
    after_probability: float


class Attack(Message):
    """An adversarial example for a case, if the search found one."""

    status: Literal["solved", "not_found"]
    distance: float | None = None
    """The L2 norm of the change, in the inputs' units. A smaller change may exist."""
    largest: float | None = None
    """The largest change of one pixel or number."""
    outcomes: list[AttackOutcome] = []
    pictures: dict[Literal["original", "changed", "heat"], str] = {}
    """PNG data URLs."""
    moves: list[Move] = []
