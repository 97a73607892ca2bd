"""Options that several commands share."""

import sys
from collections.abc import Callable
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Annotated, Any, TypeVar

from cyclopts import Parameter

import conceptlever as cl
from conceptlever.core.errors import LeverError

Made = TypeVar("Made")

Data = Annotated[
    list[str],
    Parameter(consume_multiple=True, help="A table, a data set's folder, or 'digits'."),
]
DataOrImages = Annotated[
    Data, Parameter(help="Data as for training, or images, or a folder of them.")
]
Overwrite = Annotated[bool, Parameter(help="Replace the output if it exists already.")]
Seed = Annotated[int, Parameter(help="The seed of all random numbers.")]
Require = Annotated[
    list[str] | None,
    Parameter(
        help='A threshold such as "accuracy>=0.9". If a model misses it, the exit status is 3. '
        "May be given several times."
    ),
]
Baseline = Annotated[
    Path | None,
    Parameter(
        help="The folder of the model to beat. It need not meet the thresholds, and they can name "
        'the difference to it, as in "accuracy.change>=-0.01".'
    ),
]
Expert = Annotated[
    Path | None,
    Parameter(help="A table of a real expert's answers. By default one is simulated from labels."),
]
Spurious = Annotated[
    str | None,
    Parameter(help="Concepts that should not matter to the class, such as a ruler, as a,b."),
]


@Parameter(name="*", group="Attacks on a table's columns")
@dataclass(frozen=True, kw_only=True)
class ColumnOptions:
    """What an attacker can do to a table's input columns.

    Args:
        locked_columns: The columns that an attacker cannot change, as a,b.
        column_scales: What counts as a change of 1 in each column: std for its standard
            deviation, or amounts, as age=5,income=1000. --epsilon is then in these units.
    """

    locked_columns: str | None = None
    column_scales: str | None = None

    @property
    def given(self) -> dict[str, Any]:
        """The options that were given, as keyword arguments of `audit` and `harden`."""
        given: dict[str, Any] = {}
        if self.locked_columns:
            given["locked_columns"] = comma_separated(self.locked_columns)
        if self.column_scales:
            given["column_scales"] = _scales(self.column_scales)
        return given


def _scales(text: str) -> str | dict[str, float]:
    if text == "std":
        return text
    try:
        pairs = (pair.rsplit("=", 1) for pair in comma_separated(text))
        return {name.strip(): float(amount) for name, amount in pairs}
    except ValueError as error:
        raise LeverError(
            f"--column-scales takes std, or amounts as age=5,income=1000, but got {text!r}."
        ) from error


@Parameter(name="*", group="Data options")
@dataclass(frozen=True, kw_only=True)
class DataOptions:
    """How to read the data.

    Args:
        label: The column of classes. By default the one called label, class or target. Or
            one-hot columns, as a,b, which are the classes in that order.
        inputs: The column of image paths, image ids or text, or numeric columns, as a,b.
        concepts: The concept columns, as a,b. By default all that have no other use. For CUB:
            attributes, groups of them, or koh for the 112 of Koh et al.
        ignore: Columns to leave out, as a,b.
        split_by: A column, such as a patient id. Rows with the same value stay in the same split.
        image_root: The folder in or below which the images lie. By default the table's own.
        unknown: Further words or codes that mean "not labelled", as a,b.
        multi_value: What separates the values where a cell lists several, such as "&". Each value
            becomes a yes/no concept. May be given several times.
        bins: A measurement that is to be a concept, and the edges of its ranges, as
            diameter=6,12. May be given several times.
        minus_one: What -1 means in a yes/no column: unknown, no or yes. For chest X-rays it may
            also be drop, which leaves those rows out.
        blank: What an empty cell means in a yes/no column: unknown or no.
        sheet: The sheet to read, if the workbook has several.
        classes: The classes in the order of the network's outputs, as a,b. By default sorted.
        image_size: The side in pixels to which images are resized and cropped, or HEIGHTxWIDTH. By
            default 224 for files, or a named network's own.
        class_table: If images are sorted into a folder for each class: a table of the classes'
            concepts.
        species: For CUB, how many species to keep, counted from the first.
        class_level: For CUB, give each image its species' majority concepts, as Koh et al. do.
        one_per_patient: For chest X-rays, keep one image of each patient.
        training_set: For CEBaB: exclusive (the default), inclusive or observational.
        white_level: The stored value that is white in image files of more than 8 bits, such as
            4095 for 12-bit data. For DICOM it replaces the files' own window.
    """

    label: str | None = None
    inputs: str | None = None
    concepts: str | None = None
    ignore: str | None = None
    split_by: str | None = None
    image_root: str | None = None
    unknown: Annotated[list[str] | None, Parameter(allow_leading_hyphen=True)] = None
    multi_value: list[str] | None = None
    bins: list[str] | None = None
    minus_one: str | None = None
    blank: str | None = None
    sheet: str | None = None
    classes: str | None = None
    image_size: str | None = None
    class_table: str | None = None
    species: int | None = None
    class_level: bool = False
    one_per_patient: bool = False
    training_set: str | None = None
    white_level: float | None = None

    @property
    def given(self) -> dict[str, Any]:
        """The options that were given, as keyword arguments of `load_data`."""
        given = {name: value for name, value in asdict(self).items() if value is not None}
        return given | ({"unknown": ",".join(self.unknown)} if self.unknown else {})

    def load(self, source: list[str], like: "cl.LeverModel | None" = None) -> "cl.ConceptData":
        """Read the data. Options that are not given default to those of the model `like`."""
        from conceptlever.data.load import load_like

        given = self.given
        return load_like(source, like.schema, **given) if like else cl.load_data(source, **given)

    def make_from(self, source: list[str], make: Callable[["cl.ConceptData"], Made]) -> Made:
        """Make something new from the data, and print what the reader had to guess.

        A terminal gets that first, so that a person can stop a long run. A pipe gets it last, so
        that a command which fails writes nothing there.
        """
        from conceptlever.data.summary import describe_briefly

        data, is_watched = self.load(source), sys.stdout.isatty()
        if is_watched:
            print(describe_briefly(data), flush=True)
        made = make(data)
        if not is_watched:
            print(describe_briefly(data))
        return made


DEFAULT_DATA_OPTIONS, DEFAULT_COLUMN_OPTIONS = DataOptions(), ColumnOptions()


def comma_separated(text: str | None) -> list[str]:
    return [name.strip() for name in text.split(",")] if text else []
