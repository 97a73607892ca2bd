"""`conceptlever reliance`."""

from pathlib import Path

import conceptlever as cl
from conceptlever.cli.shared.device import with_device_flag
from conceptlever.cli.shared.networks import Network, load_model
from conceptlever.cli.shared.options import DEFAULT_DATA_OPTIONS, Data, DataOptions, Seed
from conceptlever.core.errors import LeverError


@with_device_flag
def reliance(
    model: Path,
    *,
    data: Data,
    rows: int | None = None,
    case: int | None = None,
    network: Network = None,
    seed: Seed = 0,
    options: DataOptions = DEFAULT_DATA_OPTIONS,
) -> None:
    """Print as CSV what share of predictions each concept can change.

    Concepts that go together share the credit.

    Args:
        model: A model folder.
        rows: The most test rows to use. By default 1,000, or fewer where edits are costly.
        case: A row of the data, counted from 0. Print instead what each concept contributes to
            the log-odds of its predicted class against the next.
    """
    import torch

    if case is not None and rows is not None:
        raise LeverError("Give either --rows or --case, not both.")
    loaded = load_model(model, network)
    cases = options.load(data, loaded)
    if case is None:
        table = cl.reliance(loaded, cases, rows=rows, seed=seed)
    elif 0 <= case < len(cases):
        x = cases.aligned_to(loaded.schema).inputs.take(torch.tensor([case]))
        table = cl.contributions(loaded, cases, x)
    else:
        raise LeverError(f"--case must be a row from 0 to {len(cases) - 1}, not {case}.")
    print(table.to_csv(float_format="%.4g", lineterminator="\n"), end="")
