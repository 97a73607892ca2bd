"""Options that several commands share."""

from dataclasses import asdict, dataclass
from typing import Annotated, Any

from cyclopts import Parameter

import conceptlever as cl

Data = Annotated[
    list[str],
    Parameter(consume_multiple=True, help="A table, a data set's folder, or 'digits'."),
]
Overwrite = Annotated[bool, Parameter(help="Replace an earlier output.")]
Seed = Annotated[int, Parameter(help="Seeds all that is random.")]


@Parameter(name="*", group="Data options")
@dataclass(frozen=True, kw_only=True)
class DataOptions:
    """How to read the data.

    Args:
        label: The column of classes. By default the one called label, class or target.
        inputs: The column of image paths or text, or numeric columns, as a,b.
        concepts: The concept columns, as a,b. By default all that have no other use.
        ignore: Columns to leave out, as a,b.
        split_by: A column, such as the patient, whose rows stay in one split.
        minus_one: What -1 means in a yes/no column: unknown, no or yes. For chest X-rays also drop.
        blank: What an empty cell means in a yes/no column: unknown or no.
        sheet: The sheet to read, of a workbook that has several.
        classes: The classes in the order of the network's outputs, as a,b. By default sorted.
        image_size: The side to which images are scaled and cropped; for files, 224 by default.
        class_table: For a folder of images for each class, the table of each class's concepts.
        species: For CUB, keep only the first so many species.
        class_level: For CUB, give each image the majority vote of its species.
        one_per_patient: For chest X-rays, keep one image of each patient.
        training_set: For CEBaB: exclusive (the default), inclusive or observational.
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

    @property
    def given(self) -> dict[str, Any]:
        """As arguments of `load_data`."""
        return {name: value for name, value in asdict(self).items() if value is not None}

    def load(self, source: list[str], like: "cl.LeverModel | None" = None) -> "cl.ConceptData":
        """Read the data; for a saved model, as its own was read unless these options differ."""
        from conceptlever.data.load import load_like

        given = self.given
        return load_like(source, like.schema, **given) if like else cl.load_data(source, **given)


DEFAULT_DATA_OPTIONS = DataOptions()


def comma_separated(text: str | None) -> list[str]:
    return [name.strip() for name in text.split(",")] if text else []
