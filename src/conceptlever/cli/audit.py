"""`conceptlever audit`."""

from pathlib import Path

import conceptlever as cl
from conceptlever.cli.shared.device import with_device_flag
from conceptlever.cli.shared.networks import Network, load_models
from conceptlever.cli.shared.options import DEFAULT_DATA_OPTIONS, Data, DataOptions, Overwrite, Seed


@with_device_flag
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
    from conceptlever.auditing.options import AttackOptions
    from conceptlever.auditing.report import check_report_writable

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
