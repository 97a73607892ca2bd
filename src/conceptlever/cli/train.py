"""`conceptlever train`."""

from typing import Annotated

from cyclopts import Parameter

import conceptlever as cl
from conceptlever.cli.shared.device import with_device_flag
from conceptlever.cli.shared.options import DEFAULT_DATA_OPTIONS, Data, DataOptions, Overwrite, Seed
from conceptlever.cli.shared.output import Out, write_model
from conceptlever.cli.shared.spectra import DEFAULT_SPECTRA_OPTIONS, SpectraOptions


@with_device_flag
def train(
    data: Data,
    *,
    out: Out,
    method: str = "cbm",
    backbone: str | None = None,
    train_backbone: Annotated[bool | None, Parameter(negative="--freeze-backbone")] = None,
    head: str = "linear",
    hard: bool = False,
    corrections: Annotated[bool, Parameter(negative="--no-corrections")] = True,
    epochs: int | None = None,
    seed: Seed = 0,
    overwrite: Overwrite = False,
    spectra: SpectraOptions = DEFAULT_SPECTRA_OPTIONS,
    options: DataOptions = DEFAULT_DATA_OPTIONS,
) -> None:
    """Train a concept bottleneck model, or another model that can be corrected through concepts.

    Args:
        method: cbm, a concept bottleneck model trained jointly; cbm-sequential; cbm-independent;
            cem, a concept embedding model; blackbox, a plain classifier with a concept probe; or
            spectra, a bottleneck with a stability loss.
        backbone: small, mlp, a timm model's name, or hf:NAME. By default ResNet-18 for photographs,
            MiniLM for text, and small for the rest.
        train_backbone: Whether to train the backbone. By default a pretrained one is frozen, and
            its features are cached.
        head: The classifier on top: linear or mlp.
        hard: For a bottleneck, round each concept to 0 or 1, so that its probability cannot leak
            other information to the head.
        corrections: Train with random interventions, which set some concepts to their true values.
            Only for cbm, cbm-sequential and cem.
        epochs: How many epochs to train. By default chosen from the number of rows; 50 for spectra.
    """
    write_model(
        lambda: cl.train(
            options.load(data),
            spectra.applied_to(method),
            backbone=backbone,
            train_backbone=train_backbone,
            head=head,
            hard=hard,
            corrections=corrections,
            epochs=epochs,
            seed=seed,
        ),
        out,
        overwrite,
    )
