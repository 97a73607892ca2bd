"""`conceptlever audit`."""

from pathlib import Path

import conceptlever as cl
from conceptlever.cli.shared.device import with_device_flag
from conceptlever.cli.shared.networks import Network, load_models
from conceptlever.cli.shared.options import (
    DEFAULT_DATA_OPTIONS,
    Data,
    DataOptions,
    Overwrite,
    Require,
    Seed,
)
from conceptlever.cli.shared.output import write_report


@with_device_flag
def audit(
    *models: Path,
    data: Data,
    out: Path,
    require: Require = None,
    attack_rows: int | None = None,
    epsilon: float | None = None,
    norm: float = 2,
    network: Network = None,
    seed: Seed = 0,
    overwrite: Overwrite = False,
    options: DataOptions = DEFAULT_DATA_OPTIONS,
) -> int:
    """Measure how much interventions help and how easily attacks succeed, and write a report.

    Args:
        models: One or more model folders. The report shows them side by side.
        out: The folder for report.html and report.json.
        attack_rows: How many test rows get an adversarial attack on their inputs; 0 for none. By
            default as many as take a few seconds, or none if those are too few for a sound figure.
        epsilon: The size of perturbation at which robust accuracy is measured, in the inputs'
            units. For images, by default 0.5 in L2 and 4/255 in L-infinity.
        norm: The norm of the attack on the inputs: 2 or inf.
    """
    from conceptlever.auditing.gates import parse_gates
    from conceptlever.auditing.options import AttackOptions
    from conceptlever.auditing.report_files import check_report_writable

    # These calls only check the options, so that a mistake shows before the data is read.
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
    return write_report(report, out, overwrite)
