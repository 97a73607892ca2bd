"""`conceptlever audit-head`."""

from pathlib import Path

from conceptlever.cli.shared.device import with_device_flag
from conceptlever.cli.shared.options import (
    Overwrite,
    Seed,
    comma_separated,
)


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
    require: list[str] | None = None,
    seed: Seed = 0,
    overwrite: Overwrite = False,
) -> int:
    """Audit a linear head from its weights and a table of concept activations alone.

    Args:
        head: A table with a row for each class, a column for each concept and one called bias; or
            a file with the weight and the bias.
        activations: A table of test rows, with a column for each concept and one for the class.
        out: The folder for report.html and report.json.
        label: The column of classes.
        truth: A table of the true concepts of the same rows, to measure what corrections gain.
        gives: What the activations are: probabilities or logits.
        takes: What the head takes: probabilities or logits.
        ignore: For a head without names, the columns that are not its concepts, as a,b.
        classes: For such a head, its classes in order, as a,b. By default sorted.
        require: A threshold such as "accuracy>=0.9". If it is missed, the exit status is 3.
    """
    from dataclasses import replace

    from conceptlever.auditing.audit import audit
    from conceptlever.auditing.report import check_report_writable
    from conceptlever.data.tables.activations import read_activations
    from conceptlever.data.tables.edit_table import read_edits
    from conceptlever.methods.wrap import wrap
    from conceptlever.models.io.heads import open_head

    check_report_writable(out, overwrite)
    named = open_head(head)
    in_order = named.classes or comma_separated(classes)
    data = read_activations(activations, label, named.concepts, in_order, comma_separated(ignore))
    if truth is not None:
        data = replace(
            data.corrected(read_edits(truth, data.concept_set, data.inputs)), notes=data.notes
        )
    model = wrap(None, head, data, gives=gives, takes=takes)
    # The inputs are the concepts, so an attack on them would only repeat the concept distance.
    report = audit({head.stem: model}, data, require=require or (), attack_rows=0, seed=seed)
    report.save(out, overwrite=overwrite)
    print(f"{report}\n\nReport: {out / 'report.html'}")
    return 0 if report.passed else 3
