"""`conceptlever predict`."""

from pathlib import Path
from typing import Annotated

from cyclopts import Parameter

from conceptlever.cli.shared.device import with_device_flag
from conceptlever.cli.shared.networks import Network, load_model
from conceptlever.cli.shared.options import (
    DEFAULT_DATA_OPTIONS,
    DataOptions,
    DataOrImages,
    Overwrite,
)
from conceptlever.cli.shared.output import TableOut, write_table
from conceptlever.core.errors import LeverError


@with_device_flag
def predict(
    model: Path,
    data: DataOrImages,
    *,
    settings: Annotated[list[str] | None, Parameter(name="--set")] = None,
    edits: Path | None = None,
    out: TableOut = None,
    network: Network = None,
    overwrite: Overwrite = False,
    options: DataOptions = DEFAULT_DATA_OPTIONS,
) -> None:
    """Predict classes and concepts, after any corrections, and print them as CSV.

    Args:
        model: A model folder.
        settings: Correct a concept in all rows, as concept=value. May be given several times.
        edits: A table of corrections for single rows, with a column for each concept. Where both
            set a concept, it overrides --set.
    """
    from conceptlever.core.edits import as_edit_tensor
    from conceptlever.data.load import load_inputs
    from conceptlever.data.tables.edit_table import read_edits
    from conceptlever.models.io.prediction_table import predictions_csv

    def make() -> str:
        loaded = load_model(model, network)
        concepts, inputs = loaded.concept_set, load_inputs(data, loaded.schema, **options.given)
        names = {*concepts.by_name, *concepts.column_names}
        for_all = dict(_parse_setting(text, names) for text in settings or [])
        values = as_edit_tensor(for_all, concepts, len(inputs))
        if edits is not None:
            by_row = read_edits(edits, concepts, inputs)
            # --set applies only to the concepts of which the table sets no value.
            is_set = concepts.to_value_probabilities(by_row).isfinite()
            untouched = concepts.sum_answers(is_set.float()) == 0
            values = by_row.where(by_row.isfinite(), concepts.reveal(values, untouched))
        return predictions_csv(loaded, inputs, values)

    write_table(make, out, overwrite)


def _parse_setting(text: str, names: set[str]) -> tuple[str, str]:
    """Split concept=value. Either part may contain an `=` of its own, as in `age=<=30`."""
    name, _, value = text.rpartition("=")
    for at in (at for at, letter in enumerate(text) if letter == "="):
        if text[:at].strip() in names:
            name, value = text[:at], text[at + 1 :]
    if not name.strip() or not value.strip():
        raise LeverError(f"--set takes concept=value, not {text!r}.")
    return name.strip(), value
