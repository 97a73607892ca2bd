"""`conceptlever run`: from a user's files to models and a report, in one command."""

import shlex
from dataclasses import asdict
from functools import partial
from pathlib import Path
from typing import Any

import conceptlever as cl
from conceptlever.cli.attach import DEFAULT_ATTACH_OPTIONS, AttachOptions
from conceptlever.cli.shared.device import with_device_flag
from conceptlever.cli.shared.networks import load_model
from conceptlever.cli.shared.options import (
    DEFAULT_COLUMN_OPTIONS,
    DEFAULT_DATA_OPTIONS,
    Baseline,
    ColumnOptions,
    Data,
    DataOptions,
    Require,
    Seed,
    Spurious,
    comma_separated,
)
from conceptlever.core.errors import LeverError

# The options of `attach` that may name a file, whose content then counts, and not its name.
NAME_FILES = ("weights", "tokenizer", "transform")


@with_device_flag
def run(
    data: Data,
    *,
    out: Path,
    network: str | None = None,
    attaching: AttachOptions = DEFAULT_ATTACH_OPTIONS,
    method: str | None = None,
    backbone: str | None = None,
    epochs: int | None = None,
    harden: bool = False,
    epsilon: float | None = None,
    norm: float = 2,
    attack_rows: int | None = None,
    require: Require = None,
    baseline: Baseline = None,
    spurious: Spurious = None,
    seed: Seed = 0,
    overwrite: bool = False,
    columns: ColumnOptions = DEFAULT_COLUMN_OPTIONS,
    options: DataOptions = DEFAULT_DATA_OPTIONS,
) -> int:
    """Do the whole job: attach or train, tune, harden if asked, and audit the models side by side.

    Repeating the command goes on where it stopped. A model is kept only if it was made from the
    same data, network and settings.

    Args:
        out: The folder for the models and the report.
        network: Your trained network, as for attach: file.py:factory, module:factory, timm:NAME,
            torchvision:NAME, hf:NAME or a Hugging Face folder. Without it, a model is trained.
        method: Without --network, what to train, as for train. By default cbm.
        backbone: Without --network, the backbone, as for train.
        epochs: Without --network, how many epochs to train.
        harden: Also train the tuned model against attacks. On a CPU, a large network takes hours.
        epsilon: The size of perturbation to harden against, and to measure robust accuracy at.
        norm: The norm of the perturbations: 2 or inf.
        attack_rows: How many test rows get an attack on their inputs, as for audit.
        overwrite: Replace the models in --out that were made from other data or settings.
    """
    training = {"method": method, "backbone": backbone, "epochs": epochs}
    training = {name: value for name, value in training.items() if value is not None}
    if network is not None and training:
        raise LeverError(f"--{next(iter(training))} is for training, which --network replaces.")
    if network is None and attaching != DEFAULT_ATTACH_OPTIONS:
        raise LeverError("The options for a trained network, such as --weights, need --network.")

    from conceptlever.auditing.gates import parse_gates
    from conceptlever.auditing.options import AttackOptions
    from conceptlever.cli.shared.run_folder import (
        RunFolder,
        data_digest,
        network_digest,
        source_digest,
    )
    from conceptlever.data.summary import describe_briefly

    # These calls only check the options, so that a mistake shows before any work is done.
    parse_gates(require or (), has_baseline=baseline is not None)
    AttackOptions(attack_rows, epsilon, norm, **columns.given)
    to_beat = load_model(baseline, network) if baseline else None
    first = "attached" if network else "trained"
    folder = RunFolder(out, [first, "tuned", *["hardened"] * harden], network, overwrite)
    rows = options.load(data)
    print(describe_briefly(rows), flush=True)
    if harden and not rows.inputs.are_continuous:
        raise LeverError("--harden changes inputs by small amounts, so it needs images or numbers.")

    common = {"the data": data_digest(rows), "--seed": seed}
    if network:
        setup = {"--network": network_digest(network)} | {
            f"--{name.replace('_', '-')}": source_digest(value) if name in NAME_FILES else value
            for name, value in asdict(attaching).items()
        }
        make = partial(attaching.attach, network, rows, seed)
    else:
        setup = {f"--{name}": value for name, value in training.items()}
        make = partial(cl.train, rows, seed=seed, **training)  # type: ignore[arg-type]
    models = {first: folder.model(first, make, common | setup)}
    make = partial(cl.tune, models[first], rows, seed=seed)
    models["tuned"] = folder.model("tuned", make, common | folder.digests(first))
    attack = {"--epsilon": epsilon, "--norm": str(norm)} | columns.given
    if harden:
        make = partial(cl.harden, models["tuned"], rows, epsilon, norm=norm, seed=seed, show=False)
        make = partial(make, **columns.given)
        models["hardened"] = folder.model(
            "hardened", make, common | attack | folder.digests("tuned")
        )

    settings: dict[str, Any] = {"require": require or [], "attack_rows": attack_rows}
    settings |= {"spurious": comma_separated(spurious)} | columns.given
    make_report = partial(cl.audit, models, rows, epsilon=epsilon, norm=norm, baseline=to_beat)
    digests = folder.digests(*models) | {"--baseline": source_digest(baseline)}
    report = folder.report(
        partial(make_report, seed=seed, **settings), common | attack | settings | digests
    )
    print(f"\n{report}\n\n{_next_steps(out, list(models)[-1], data, network)}")
    return 0 if report.passed else 3


def _next_steps(out: Path, name: str, data: list[str], network: str | None) -> str:
    from conceptlever.models.io.networks import is_name

    own = ["--network", network] if network and not is_name(network) else []
    model = str(out / name)
    commands = {
        "Let an expert correct it in a browser": ["serve", model, "--data", *data],
        "Classify cases": ["predict", model, *data, "--out", f"{name}-predictions.csv"],
        "Export it for deployment": ["export", model, f"{name}.pt2"],
    }
    lines = [f"Open the report: {out / 'report.html'}", f"The {name} model is in {model}."]
    lines.append("Tuning keeps every class, but calibrates the probabilities with a temperature.")
    for purpose, words in commands.items():
        lines += [f"{purpose}:", f"  {shlex.join(['conceptlever', *words, *own])}"]
    return "\n".join(lines)
