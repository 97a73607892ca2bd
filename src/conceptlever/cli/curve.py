"""`conceptlever curve`."""

from pathlib import Path
from typing import Literal

import conceptlever as cl
from conceptlever.cli.shared.device import with_device_flag
from conceptlever.cli.shared.networks import Network, load_model
from conceptlever.cli.shared.options import DEFAULT_DATA_OPTIONS, Data, DataOptions, Expert, Seed
from conceptlever.core.errors import LeverError


@with_device_flag
def curve(
    model: Path,
    *,
    data: Data,
    against: Literal["concepts", "labelled-rows"] = "concepts",
    policy: str = "random",
    by: str = "concept",
    error_rate: float = 0.0,
    expert: Expert = None,
    network: Network = None,
    seed: Seed = 0,
    options: DataOptions = DEFAULT_DATA_OPTIONS,
) -> None:
    """Print an intervention curve as CSV: accuracy as more and more concepts are corrected.

    Args:
        model: A model folder.
        against: What varies from line to line. concepts: the share of concepts corrected.
            labelled-rows: the number of rows with concept labels that tune may learn from, which
            shows how many rows are worth labelling.
        policy: The intervention policy, which picks the next concept to correct: random,
            uncertainty, expected-change or oracle.
        by: concept, to correct one concept at a time; or family, to correct together all concepts
            that share a name before '::'.
        error_rate: How often the simulated expert gives a wrong value, from 0 to 1.
    """
    if against != "concepts" and (policy, by, error_rate, expert) != ("random", "concept", 0, None):
        raise LeverError(
            "--policy, --by, --error-rate and --expert apply only to --against concepts."
        )
    loaded = load_model(model, network)
    rows = options.load(data, loaded)
    if against == "concepts":
        table = cl.correction_curve(
            loaded, rows, policy, by=by, error_rate=error_rate, expert=expert, seed=seed
        )
    else:
        table = cl.label_curve(loaded, rows, seed=seed)
    print(table.to_csv(index=False, float_format="%.4g", lineterminator="\n"), end="")
