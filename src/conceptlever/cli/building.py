"""Commands that write a model folder."""

from collections.abc import Callable
from pathlib import Path
from typing import Annotated

from cyclopts import Parameter

import conceptlever as cl
from conceptlever.cli.options import (
    DEFAULT_DATA_OPTIONS,
    Data,
    DataOptions,
    Overwrite,
    Seed,
    build_network,
)
from conceptlever.errors import LeverError

Out = Annotated[Path, Parameter(help="The model folder to write.")]


def train(
    data: Data,
    *,
    out: Out,
    method: str = "cbm",
    backbone: str | None = None,
    train_backbone: Annotated[bool | None, Parameter(negative="--freeze-backbone")] = None,
    epochs: int | None = None,
    seed: Seed = 0,
    overwrite: Overwrite = False,
    options: DataOptions = DEFAULT_DATA_OPTIONS,
) -> None:
    """Train a model that has a lever.

    Args:
        method: cbm, a concept bottleneck model; or blackbox, a plain classifier with a probe.
        backbone: small, mlp, or a timm model. By default ResNet-18 for photographs, else small.
        train_backbone: By default a pretrained backbone is frozen, and its features are cached.
        epochs: By default chosen from the number of rows.
    """
    _write(
        lambda: cl.train(
            options.load(data),
            method,
            backbone=backbone,
            train_backbone=train_backbone,
            epochs=epochs,
            seed=seed,
        ),
        out,
        overwrite,
    )


def attach(
    data: Data,
    *,
    network: str,
    layer: str,
    out: Out,
    weights: Path | None = None,
    mean: str | None = None,
    std: str | None = None,
    seed: Seed = 0,
    overwrite: Overwrite = False,
    options: DataOptions = DEFAULT_DATA_OPTIONS,
) -> None:
    """Give a trained network a lever, by putting a probe on one of its layers.

    Args:
        network: module:factory or file.py:factory, which builds it; or timm:NAME.
        layer: The layer's name in the network; usually the last before the classifier.
        weights: Its state dict, as safetensors or from torch.save. No code in it is run.
        mean: The channel means that the network expects to be taken off its inputs, as r,g,b.
        std: The deviations that go with --mean. For timm:NAME, both default to timm's.
    """
    _write(
        lambda: cl.attach(
            network if network.startswith("timm:") else build_network(network),
            layer,
            options.load(data),
            weights=weights,
            normalise=_normalisation(mean, std),
            seed=seed,
        ),
        out,
        overwrite,
    )


def _normalisation(mean: str | None, std: str | None) -> tuple[list[float], list[float]] | None:
    if mean is None and std is None:
        return None
    try:
        means, deviations = ([float(n) for n in (text or "").split(",")] for text in (mean, std))
    except ValueError as error:
        raise LeverError(
            "--mean and --std go together, each as numbers like 0.5,0.5,0.5."
        ) from error
    return means, deviations


def _write(make: Callable[[], "cl.LeverModel"], out: Path, overwrite: bool) -> None:
    """Check the place first, so that no training is wasted."""
    from conceptlever.models.folder import check_writable

    check_writable(out, overwrite)
    model = make()
    model.save(out, overwrite=overwrite)
    print(f"Saved a {model.kind} model on {model.backbone.description} to {out}")
