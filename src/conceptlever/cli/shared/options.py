"""Options that several commands share."""

from dataclasses import asdict, dataclass
from typing import Annotated, Any

from cyclopts import Parameter

import conceptlever as cl

Data = Annotated[
    list[str],
    Parameter(consume_multiple=True, help="A table, a data set's folder, or 'digits'."),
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


@Parameter(name="*", group="Data options")
@dataclass(frozen=True, kw_only=True)
class DataOptions:
    """How to read the data.

    Args:
        label: The column of classes. By default the one called label, class or target.
        inputs: The column of image paths or text, or numeric columns, as a,b.
        concepts: The concept columns, as a,b. By default all that have no other use. For CUB:
            attributes, groups of them, or koh for the 112 of Koh et al.
        ignore: Columns to leave out, as a,b.
        split_by: A column, such as a patient id. Rows with the same value stay in the same split.
        minus_one: What -1 means in a yes/no column: unknown, no or yes. For chest X-rays it may
            also be drop, which leaves those rows out.
        blank: What an empty cell means in a yes/no column: unknown or no.
        sheet: The sheet to read, if the workbook has several.
        classes: The classes in the order of the network's outputs, as a,b. By default sorted.
        image_size: The side in pixels to which images are resized and cropped; 224 for files.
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
    minus_one: str | None = None
    blank: str | None = None
    sheet: str | None = None
    classes: str | None = None
    image_size: int | None = None
    class_table: str | None = None
    species: int | None = None
    class_level: bool = False
    one_per_patient: bool = False
    training_set: str | None = None
    white_level: float | None = None

    @property
    def given(self) -> dict[str, Any]:
        """The options that were given, as keyword arguments of `load_data`."""
        return {name: value for name, value in asdict(self).items() if value is not None}

    def load(self, source: list[str], like: "cl.LeverModel | None" = None) -> "cl.ConceptData":
        """Read the data. Options that are not given default to those of the model `like`."""
        from conceptlever.data.load import load_like

        given = self.given
        return load_like(source, like.schema, **given) if like else cl.load_data(source, **given)


DEFAULT_DATA_OPTIONS = DataOptions()


def comma_separated(text: str | None) -> list[str]:
    return [name.strip() for name in text.split(",")] if text else []
