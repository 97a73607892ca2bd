"""`conceptlever ask`."""

from pathlib import Path

import conceptlever as cl
from conceptlever.cli.shared.device import with_device_flag
from conceptlever.cli.shared.networks import Network, load_model
from conceptlever.cli.shared.options import (
    DEFAULT_DATA_OPTIONS,
    DataOptions,
    DataOrImages,
    Overwrite,
)
from conceptlever.cli.shared.output import TableOut, write_table


@with_device_flag
def ask(
    model: Path,
    data: DataOrImages,
    *,
    plan: Path,
    edits: Path | None = None,
    out: TableOut = None,
    network: Network = None,
    overwrite: Overwrite = False,
    options: DataOptions = DEFAULT_DATA_OPTIONS,
) -> None:
    """Print as CSV each case's class, and the next question for the expert, if it needs one.

    Add the answers to the table of --edits and run it again, until no question is left.

    Args:
        model: A model folder.
        plan: A file that `triage` wrote for this model.
        edits: A table of all answers so far, with a column for each concept. A cell with ? says
            that the expert does not know, so that the question is not asked again.
    """
    from conceptlever.core.edits import as_edit_tensor
    from conceptlever.data.load import load_inputs
    from conceptlever.data.tables.edit_table import key_title, read_edits_and_asked
    from conceptlever.data.tables.files.writing import csv_text

    def make() -> str:
        loaded = load_model(model, network)
        fitted, concepts = cl.TriagePlan.load(plan, loaded), loaded.concept_set
        inputs = load_inputs(data, loaded.schema, **options.given)
        if edits is None:
            values = as_edit_tensor({}, concepts, len(inputs))
            asked = concepts.known(values)
        else:
            values, asked = read_edits_and_asked(edits, concepts, inputs)
        lines = [[key_title(concepts), "prediction", "probability", "next_question"]]
        for rows, classes, questions in fitted.blocks(inputs, values, asked):
            top, best = (part.tolist() for part in classes.max(1))
            for row, k, p, question in zip(rows.tolist(), best, top, questions, strict=True):
                lines.append([inputs.name(row), loaded.classes[k], f"{p:.5g}", question or ""])
        return csv_text(lines)

    write_table(make, out, overwrite)
