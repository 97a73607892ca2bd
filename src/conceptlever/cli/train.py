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
    """Train a model that has a lever.

    Args:
        method: cbm, a concept bottleneck model; cbm-sequential; cbm-independent; cem, a concept
            embedding model; blackbox, a plain classifier with a probe; or spectra.
        backbone: small, mlp, a timm model, or hf:NAME. By default ResNet-18 for photographs,
            MiniLM for text, and else small.
        train_backbone: By default a pretrained backbone is frozen, and its features are cached.
        head: linear or mlp.
        hard: For a bottleneck, round each concept, so that nothing else reaches the head.
        corrections: Set random concepts to the truth in training, as an expert will later. Only
            for cbm, cbm-sequential and cem.
        epochs: By default chosen from the number of rows; for spectra, 50.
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
