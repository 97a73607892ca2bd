"""`conceptlever wrap`."""

from pathlib import Path

import conceptlever as cl
from conceptlever.cli.shared.device import with_device_flag
from conceptlever.cli.shared.networks import (
    Mean,
    Std,
    Tokenizer,
    Transform,
    Weights,
    build_network,
    named_network,
    named_transform,
    normalisation,
)
from conceptlever.cli.shared.options import (
    DEFAULT_DATA_OPTIONS,
    Data,
    DataOptions,
    Overwrite,
    comma_separated,
)
from conceptlever.cli.shared.output import Out, write_model
from conceptlever.core.errors import LeverError


@with_device_flag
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
    transform: Transform = None,
    tokenizer: Tokenizer = None,
    overwrite: Overwrite = False,
    options: DataOptions = DEFAULT_DATA_OPTIONS,
) -> None:
    """Make a concept bottleneck model from a concept predictor and a head trained elsewhere.

    Args:
        head: A file with a linear head's weight and bias, or two as WEIGHT,BIAS; a table with a row
            for each class and a column for each concept; or module:factory, which builds any head.
        network: The concept predictor, given as for attach. Without it, the data's inputs are taken
            to be the concept activations.
        head_weights: The state dict of a head that a factory builds.
        gives: What the predictor gives: logits or probabilities.
        takes: What the head takes: logits or probabilities.
        concept_names: The predictor's outputs in order, as a,b. By default the head's names for
            them, or else the data's.
    """
    from conceptlever.models.io.checkpoint_files import read_checkpoint
    from conceptlever.models.io.weights import load_checkpoint

    file = head.rpartition(":")[0]  # of FILE:KEY, unless it names a factory
    is_factory = file.endswith(".py") or (file and not Path(file).is_file() and "," not in head)
    built = build_network(head) if is_factory and not Path(head).exists() else None
    if head_weights is not None:
        if built is None:
            raise LeverError("--head-weights goes with --head module:factory.")
        load_checkpoint(built, read_checkpoint(head_weights))

    def make(rows: "cl.ConceptData") -> "cl.LeverModel":
        return cl.wrap(
            None if network is None else named_network(network),
            head if built is None else built,
            rows,
            gives=gives,
            takes=takes,
            concept_names=comma_separated(concept_names),
            weights=weights,
            normalise=normalisation(mean, std),
            transform=named_transform(transform),
            tokenizer=tokenizer,
        )

    write_model(lambda: options.make_from(data, make), out, overwrite)
