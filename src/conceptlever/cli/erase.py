"""`conceptlever erase`."""

from pathlib import Path

import conceptlever as cl
from conceptlever.cli.shared.device import with_device_flag
from conceptlever.cli.shared.networks import Network, load_model
from conceptlever.cli.shared.options import (
    DEFAULT_DATA_OPTIONS,
    Data,
    DataOptions,
    Overwrite,
    Seed,
    comma_separated,
)
from conceptlever.cli.shared.output import Out, write_model


@with_device_flag
def erase(
    model: Path,
    spurious: str,
    *,
    data: Data,
    out: Out,
    freeze_backbone: bool = False,
    network: Network = None,
    seed: Seed = 0,
    overwrite: Overwrite = False,
    options: DataOptions = DEFAULT_DATA_OPTIONS,
) -> None:
    """Make a model stop relying on a concept, and print the groups' accuracies before and after.

    Args:
        model: A model folder.
        spurious: The concept to erase, such as a ruler in the picture; or several, as a,b.
        freeze_backbone: Train only the layers after the features, even if the concept shows at a
            fixed place in the inputs.
    """

    def make() -> "cl.LeverModel":
        loaded = load_model(model, network)
        names = [spurious] if spurious in loaded.concept_set.by_name else comma_separated(spurious)
        rows = options.load(data, loaded)
        return cl.erase(loaded, rows, names, train_backbone=not freeze_backbone, seed=seed)

    write_model(make, out, overwrite)
