"""Commands that look at data, or put saved models to work."""

import json as json_module
from pathlib import Path
from typing import Annotated

from cyclopts import Parameter

import conceptlever as cl
from conceptlever.cli.shared.networks import Network, load_model, load_models
from conceptlever.cli.shared.options import DEFAULT_DATA_OPTIONS, Data, DataOptions, Overwrite, Seed
from conceptlever.core.errors import LeverError
from conceptlever.runtime.files import refuse_existing, write_text
from conceptlever.runtime.processes import is_first


def inspect(data: Data, *, json: bool = False, options: DataOptions = DEFAULT_DATA_OPTIONS) -> None:
    """Show how the data is understood.

    Args:
        json: Print JSON instead.
    """
    from conceptlever.data.summary import describe, summarise

    loaded = options.load(data)
    print(json_module.dumps(summarise(loaded), indent=1) if json else describe(loaded))


def audit(
    *models: Path,
    data: Data,
    out: Path,
    require: list[str] | None = None,
    attack_rows: int | None = None,
    epsilon: float | None = None,
    norm: float = 2,
    network: Network = None,
    seed: Seed = 0,
    overwrite: Overwrite = False,
    options: DataOptions = DEFAULT_DATA_OPTIONS,
) -> int:
    """Measure what an expert gains and what an attacker needs, and write a report.

    Args:
        models: Model folders. Several stand side by side in one report.
        out: The folder for report.html and report.json.
        require: A threshold such as "accuracy>=0.9". If a model misses it, the exit status is 3.
            May be given several times.
        attack_rows: The test rows whose inputs are attacked; 0 for none. By default as many as
            fit into a few seconds, and none if that is too few.
        epsilon: The attacker's budget, in the inputs' units. For images, 0.5 by default.
        norm: That of the input attack: 2 or inf.
    """
    from conceptlever.auditing.gates import parse_gates
    from conceptlever.auditing.report import check_report_writable
    from conceptlever.auditing.sections.input_attacks.plan import AttackOptions

    # Mistakes in the options show now, before the data is read.
    parse_gates(require or ())
    AttackOptions(attack_rows, epsilon, norm)
    check_report_writable(out, overwrite)
    loaded = load_models(models, network)
    report = cl.audit(
        loaded,
        options.load(data, like=next(iter(loaded.values()))),
        require=require or (),
        attack_rows=attack_rows,
        epsilon=epsilon,
        norm=norm,
        seed=seed,
    )
    report.save(out, overwrite=overwrite)
    print(f"{report}\n\nReport: {out / 'report.html'}")
    return 0 if report.passed else 3


def predict(
    model: Path,
    data: Annotated[Data, Parameter(help="Data as for training, or images, or a folder of them.")],
    *,
    settings: Annotated[list[str] | None, Parameter(name="--set")] = None,
    edits: Path | None = None,
    out: Path | None = None,
    network: Network = None,
    overwrite: Overwrite = False,
    options: DataOptions = DEFAULT_DATA_OPTIONS,
) -> None:
    """Predict classes and concepts, after any corrections, as CSV.

    Args:
        model: A model folder.
        settings: concept=value, for all rows. May be given several times.
        edits: A table of corrections, with a column for each concept; they win over --set.
        out: A file to write to, instead of standard output.
    """
    from conceptlever.core.edits import as_edit_tensor
    from conceptlever.data.load import load_inputs
    from conceptlever.data.tables.edit_table import read_edits
    from conceptlever.models.io.predictions import predictions_csv

    if not is_first():
        return
    if out is not None:
        refuse_existing(out, overwrite)
    loaded = load_model(model, network)
    concepts, inputs = loaded.concept_set, load_inputs(data, loaded.schema, **options.given)
    names = {*concepts.by_name, *concepts.column_names}
    for_all = dict(_setting(text, names) for text in settings or [])
    values = as_edit_tensor(for_all, concepts, len(inputs))
    if edits is not None:
        by_row = read_edits(edits, concepts, inputs)
        untouched = concepts.sum_answers(concepts.to_answers(by_row).isfinite().float()) == 0
        values = by_row.where(by_row.isfinite(), concepts.reveal(values, untouched))
    text = predictions_csv(loaded, inputs, values)
    if out is None:
        print(text, end="")
    else:
        write_text(out, text)


def _setting(text: str, names: set[str]) -> tuple[str, str]:
    """A name and a value may each have an `=` of their own, as in `age=<=30`."""
    name, _, value = text.rpartition("=")
    for at in (at for at, letter in enumerate(text) if letter == "="):
        if text[:at].strip() in names:
            name, value = text[:at], text[at + 1 :]
    if not name.strip() or not value.strip():
        raise LeverError(f"--set takes concept=value, not {text!r}.")
    return name.strip(), value
