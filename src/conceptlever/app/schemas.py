"""What the API takes and gives. The docstrings here become its OpenAPI description."""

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
    values: list[str]


class ModelInfo(Message):
    name: str
    reads_concepts: bool
    """False if the model only takes concepts, and reads none from the input."""
    unreliable: list[str] | None
    """Concepts read little better than by a coin on validation rows; null until that is known."""


class About(Message):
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
    prediction: str | None
    """Before any correction; null until the model has read the case."""
    probability: float | None
    flip_answers: int | None
    """The fewest answers found that change the prediction; null if none, or not yet tried."""
    answers: int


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


class Opinion(Message):
    prediction: str
    classes: dict[str, float]
    concepts: dict[str, dict[str, float]]
    """For each concept, the probability of each value."""


class Verdict(Message):
    model: str
    before: Opinion
    after: Opinion
    """With the answers applied."""


class Standing(Message):
    answers: Answers
    can_undo: bool
    verdicts: list[Verdict]


class CaseDetail(CaseInfo):
    numbers: list[float] | None


class Change(Message):
    answers: Answers = {}
    """Concepts to set. Null records "can't tell": the model keeps its own reading."""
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


class Setting(Message):
    concept: str
    value: str
    was: float


class Move(Message):
    name: str
    before: float
    after: float


class Nudge(Message):
    distance: float
    """L2, in concept probabilities."""
    moves: list[Move]


class WhatIf(Message):
    status: Literal["solved", "already", "not_found"]
    answers: list[Setting]
    """The shortest list found. It was checked, but a shorter one may exist."""
    probability: float
    """Of the wanted class, after those answers."""
    nudge: Nudge | None
    """For a model whose head takes concepts, the least change of their probabilities."""


class Outcome(Message):
    model: str
    before: str
    before_probability: float
    after: str
    after_probability: float


class Attack(Message):
    status: Literal["solved", "not_found"]
    distance: float | None = None
    """L2, in the inputs' units. An upper bound."""
    largest: float | None = None
    """The largest change of one pixel or number."""
    outcomes: list[Outcome] = []
    pictures: dict[Literal["original", "changed", "heat"], str] = {}
    """PNG data URLs."""
    moves: list[Move] = []
