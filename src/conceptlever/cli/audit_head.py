"""`conceptlever audit-head`."""

from pathlib import Path
from typing import Any

import conceptlever as cl
from conceptlever.cli.shared.device import with_device_flag
from conceptlever.cli.shared.options import (
    Overwrite,
    Require,
    Seed,
    comma_separated,
)
from conceptlever.cli.shared.output import write_report


@with_device_flag
def audit_head(
    head: Path,
    activations: Path,
    *,
    out: Path,
    label: str = "label",
    truth: Path | None = None,
    gives: str = "probabilities",
    takes: str = "probabilities",
    ignore: str | None = None,
    classes: str | None = None,
    require: Require = None,
    seed: Seed = 0,
    overwrite: Overwrite = False,
) -> int:
    """Audit a bottleneck model's linear head, from its weights and a table of concept activations.

    Args:
        head: A table with a row for each class, a column for each concept and one called bias; or
            a file with the weight and the bias; or two files, as WEIGHT,BIAS.
        activations: A table of test rows, with a column for each concept and one for the class.
        out: The folder for report.html and report.json.
        label: The column of the activations' table that holds the classes.
        truth: A table of the true concepts of the same rows, to measure how interventions help.
        gives: What the activations are: probabilities or logits.
        takes: What the head takes: probabilities or logits.
        ignore: If the head does not name its concepts: the columns that are not concepts, as a,b.
        classes: If the head does not name its classes: their order, as a,b. By default sorted.
    """
    from dataclasses import replace

    from conceptlever.auditing.report_files import check_report_writable
    from conceptlever.data.tables.activations import read_activations
    from conceptlever.data.tables.edit_table import read_edits
    from conceptlever.models.io.heads import open_head

    check_report_writable(out, overwrite)
    opened = open_head(head)
    class_order = opened.classes or comma_separated(classes)
    data = read_activations(
        activations, label, opened.concepts, class_order, comma_separated(ignore)
    )
    if truth is not None:
        data = replace(
            data.corrected(read_edits(truth, data.concept_set, data.inputs)), notes=data.notes
        )
    model = cl.wrap(None, opened, data, gives=gives, takes=takes)
    # The inputs are the concepts, so an attack on them would only repeat the concept distance.
    report = cl.audit({head.stem: model}, data, require=require or (), attack_rows=0, seed=seed)
    _explain_missing_input_attack(report.models[0])
    return write_report(report, out, overwrite)


def _explain_missing_input_attack(entry: dict[str, Any]) -> None:
    """The audit says that the attack was turned off, and advises a flag that this command lacks."""
    text = "The input was not attacked, as the network before the head was not given."
    advice = "To attack it, wrap the whole network, and audit that model."
    for finding in entry["findings"]:
        if finding["id"] == "input-attack-skipped":
            for check in entry["checks"]:
                check["text"] = check["text"].replace(finding["text"], text)
            finding.update(text=text, advice=advice)
