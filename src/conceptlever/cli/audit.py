"""`conceptlever audit`."""

from pathlib import Path

import conceptlever as cl
from conceptlever.cli.shared.device import with_device_flag
from conceptlever.cli.shared.networks import Network, load_models
from conceptlever.cli.shared.options import (
    DEFAULT_COLUMN_OPTIONS,
    DEFAULT_DATA_OPTIONS,
    Baseline,
    ColumnOptions,
    Data,
    DataOptions,
    Expert,
    Overwrite,
    Require,
    Seed,
    Spurious,
    comma_separated,
)
from conceptlever.cli.shared.output import write_report
from conceptlever.core.errors import LeverError


@with_device_flag
def audit(
    *models: Path,
    data: Data,
    out: Path,
    require: Require = None,
    baseline: Baseline = None,
    spurious: Spurious = None,
    expert: Expert = None,
    attack_rows: int | None = None,
    epsilon: float | None = None,
    norm: float = 2,
    network: Network = None,
    seed: Seed = 0,
    overwrite: Overwrite = False,
    columns: ColumnOptions = DEFAULT_COLUMN_OPTIONS,
    options: DataOptions = DEFAULT_DATA_OPTIONS,
) -> int:
    """Measure how much interventions help and how easily attacks succeed, and write a report.

    Args:
        models: One or more model folders. The report shows them side by side.
        out: The folder for report.html and report.json.
        attack_rows: How many test rows get an adversarial attack on their inputs; 0 for none. By
            default at least 32, and more if the model is cheap.
        epsilon: The size of perturbation at which robust accuracy is measured, in the inputs'
            units. For images, by default 0.5 in L2 and 4/255 in L-infinity. A table's default is
            in standard deviations of each column.
        norm: The norm of the attack on the inputs: 2 or inf.
    """
    from conceptlever.auditing.gates import parse_gates
    from conceptlever.auditing.options import AttackOptions
    from conceptlever.auditing.report_files import check_report_writable

    # These calls only check the options, so that a mistake shows before the data is read.
    parse_gates(require or (), has_baseline=baseline is not None)
    AttackOptions(attack_rows, epsilon, norm, **columns.given)
    check_report_writable(out, overwrite)
    judged = [path for path in models if not baseline or path.resolve() != baseline.resolve()]
    if models and not judged:
        raise LeverError("--baseline names the only model, so none is left to judge.")
    loaded = load_models([*judged, baseline] if judged and baseline else judged, network)
    report = cl.audit(
        loaded,
        options.load(data, like=next(iter(loaded.values()))),
        require=require or (),
        attack_rows=attack_rows,
        epsilon=epsilon,
        norm=norm,
        seed=seed,
        baseline=list(loaded)[-1] if baseline else None,
        spurious=comma_separated(spurious),
        expert=expert,
        **columns.given,
    )
    return write_report(report, out, overwrite)
