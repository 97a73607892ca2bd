"""The names and shapes that travel from data to model to report."""

from dataclasses import asdict, dataclass, field
from typing import Any, Literal

from conceptlever.core.column_coding import ColumnCoding
from conceptlever.core.concepts import Concept, ConceptSet


@dataclass(frozen=True)
class Schema:
    """What a model takes and gives.

    Attributes:
        input_shape: The shape of one input; () for text.
        input_columns: The names of the numeric input columns, if they came from a table.
        options: The arguments that the training data was loaded with, such as the label column.
            Commands read later data the same way, unless told otherwise.
        split: A hash of which rows of that data were test rows; empty if that is not known.
        input_coding: How the columns of a table become `input_columns`.
        preprocessing: What is done to an image file, in plain values: its `steps`, each with its
            settings. None if the model was made from tensors or saved by an early release; files
            then get the default resize and crop.
        split_rule: How that data was split: by a hash of its "content"; as "given"; or, for a
            model of an earlier release, as given or else by each row's "position".
        test_inputs: A hash of that data's test inputs, in any order; empty if that is not known.
        reviewed_inputs: A hash of each input that `learn` was given. The model is never scored on
            these.
    """

    concepts: ConceptSet
    classes: tuple[str, ...]
    input_shape: tuple[int, ...]
    input_columns: tuple[str, ...] = ()
    options: dict[str, Any] = field(default_factory=dict, compare=False)
    split: str = field(default="", compare=False)
    input_coding: tuple[ColumnCoding, ...] = field(default=(), compare=False)
    preprocessing: dict[str, Any] | None = field(default=None, compare=False)
    split_rule: Literal["content", "given", "position"] = field(default="given", compare=False)
    test_inputs: str = field(default="", compare=False)
    reviewed_inputs: tuple[str, ...] = field(default=(), compare=False, repr=False)

    @property
    def takes_text(self) -> bool:
        return self.input_shape == ()

    @property
    def white_level(self) -> float | None:
        """The stored value that is white in image files of more than 8 bits, if one was stated."""
        return self.options.get("white_level")

    def to_json(self) -> dict[str, Any]:
        concepts = [asdict(concept) for concept in self.concepts]
        return {
            **vars(self),
            "concepts": concepts,
            "given_columns": self.concepts.given_columns,
            "input_coding": [asdict(rule) for rule in self.input_coding],
        }

    @classmethod
    def from_json(cls, saved: dict[str, Any]) -> "Schema":
        concepts = (
            Concept(c["name"], tuple(c["values"]), tuple(c["columns"])) for c in saved["concepts"]
        )
        return cls(
            ConceptSet(tuple(concepts), tuple(saved.get("given_columns", ()))),
            tuple(saved["classes"]),
            tuple(saved["input_shape"]),
            tuple(saved["input_columns"]),
            saved["options"],
            saved.get("split", ""),
            input_coding=tuple(map(ColumnCoding.from_json, saved.get("input_coding", ()))),
            preprocessing=saved.get("preprocessing"),
            split_rule=saved.get("split_rule", "position"),
            test_inputs=saved.get("test_inputs", ""),
            reviewed_inputs=tuple(saved.get("reviewed_inputs", ())),
        )
