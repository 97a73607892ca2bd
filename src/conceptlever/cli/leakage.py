"""`conceptlever leakage`."""

from dataclasses import asdict
from pathlib import Path

import conceptlever as cl
from conceptlever.cli.shared.device import with_device_flag
from conceptlever.cli.shared.networks import Network, load_model
from conceptlever.cli.shared.options import DEFAULT_DATA_OPTIONS, Data, DataOptions, Seed


@with_device_flag
def leakage(
    model: Path,
    *,
    data: Data,
    network: Network = None,
    seed: Seed = 0,
    options: DataOptions = DEFAULT_DATA_OPTIONS,
) -> None:
    """Print as CSV how much the concept readings tell about the class beyond the true concepts.

    The figure is in nats, with its 95% interval from low to high. Beside it are the published
    scores CTL, ICL and OIS. With noisy concept labels, leakage is no fault in itself.

    Args:
        model: A model folder.
    """
    import pandas as pd

    loaded = load_model(model, network)
    leak = cl.leakage(loaded, options.load(data, loaded), seed=seed)
    table = pd.DataFrame([{**asdict(leak), "found": leak.found}])
    print(table.to_csv(index=False, float_format="%.4f", lineterminator="\n"), end="")
