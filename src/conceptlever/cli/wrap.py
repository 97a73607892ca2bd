"""Commands for a concept bottleneck model that was trained elsewhere."""

from pathlib import Path

from conceptlever.cli.shared.networks import (
    Mean,
    Std,
    Tokenizer,
    Weights,
    build_network,
    named_network,
    normalisation,
)
from conceptlever.cli.shared.options import DEFAULT_DATA_OPTIONS, Data, DataOptions, Overwrite, Seed
from conceptlever.cli.train import Out, write_model
from conceptlever.core.errors import LeverError


def wrap(
    data: Data,
    *,
    head: str,
    out: Out,
    network: str | None = None,
    weights: Weights = None,
    head_weights: Path | None = None,
    gives: str = "logits",
    takes: str = "probabilities",
    concept_names: str | None = None,
    mean: Mean = None,
    std: Std = None,
    tokenizer: Tokenizer = None,
    overwrite: Overwrite = False,
    options: DataOptions = DEFAULT_DATA_OPTIONS,
) -> None:
    """Make a model of a concept predictor and a head that were trained elsewhere.

    Args:
        head: A file with a linear head's weight and bias; a table with a row for each class and a
            column for each concept; or module:factory, which builds any head.
        network: The concept predictor, named as for attach. Without it, the data's inputs are the
            concept activations.
        head_weights: The state dict of a head that a factory builds.
        gives: What the predictor gives: logits or probabilities.
        takes: What the head takes: logits or probabilities.
        concept_names: The predictor's outputs in order, as a,b. By default the head's or data's.
    """
    from conceptlever.methods.wrap import wrap
    from conceptlever.models.io.loading import read_weights, set_weights

    built = None if Path(head).exists() or ":" not in head else build_network(head)
    if head_weights is not None:
        if built is None:
            raise LeverError("--head-weights goes with --head module:factory.")
        set_weights(built, read_weights(head_weights), head_weights)
    write_model(
        lambda: wrap(
            None if network is None else named_network(network),
            head if built is None else built,
            options.load(data),
            gives=gives,
            takes=takes,
            concept_names=_names(concept_names),
            weights=weights,
            normalise=normalisation(mean, std),
            tokenizer=tokenizer,
        ),
        out,
        overwrite,
    )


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
    in_order = named.classes or _names(classes)
    data = read_activations(activations, label, named.concepts, in_order, _names(ignore))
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


def _names(text: str | None) -> list[str]:
    return [name.strip() for name in text.split(",")] if text else []
