"""Commands that write a model folder."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated

from cyclopts import Parameter

import conceptlever as cl
from conceptlever.cli.shared.networks import (
    Mean,
    Std,
    Tokenizer,
    Weights,
    named_network,
    normalisation,
)
from conceptlever.cli.shared.options import DEFAULT_DATA_OPTIONS, Data, DataOptions, Overwrite, Seed
from conceptlever.core.errors import LeverError

Out = Annotated[Path, Parameter(help="The model folder to write.")]


@Parameter(name="*", group="Options of --method spectra")
@dataclass(frozen=True, kw_only=True)
class SpectraOptions:
    """SPECTRA's settings, where they are not to be the published ones.

    Args:
        strength: The weight of the stability loss; 0.083 by default.
        variant: Take the distance at the true concepts, as published, or at the predicted ones.
        sparsity: The weight of an L1 penalty on the head; 0 by default.
        accuracy_budget: Lower the strength whenever validation accuracy falls by more than this.
    """

    strength: float | None = None
    variant: str | None = None
    sparsity: float | None = None
    accuracy_budget: float | None = None

    def applied_to(self, method: str) -> "str | cl.Spectra":
        given = {name: value for name, value in vars(self).items() if value is not None}
        if given and method != "spectra":
            raise LeverError(f"--{next(iter(given)).replace('_', '-')} needs --method spectra.")
        return cl.Spectra(**given) if given else method


DEFAULT_SPECTRA_OPTIONS = SpectraOptions()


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


def attach(
    data: Data,
    *,
    network: str,
    out: Out,
    layer: str | None = None,
    weights: Weights = None,
    mean: Mean = None,
    std: Std = None,
    tokenizer: Tokenizer = None,
    probe: str = "linear",
    distance: str = "euclidean",
    seed: Seed = 0,
    overwrite: Overwrite = False,
    options: DataOptions = DEFAULT_DATA_OPTIONS,
) -> None:
    """Give a trained network a lever, by putting a probe on one of its layers.

    Args:
        network: module:factory or file.py:factory, which builds it; timm:NAME or torchvision:NAME,
            with --weights; or hf:NAME or the folder of a Hugging Face classifier.
        layer: A module's name in the network, or NAME:input. By default, what goes into the last
            linear layer.
        probe: linear or nonlinear.
        distance: What an edit keeps small: euclidean or cosine.
    """
    write_model(
        lambda: cl.attach(
            named_network(network),
            layer,
            options.load(data),
            weights=weights,
            normalise=normalisation(mean, std),
            tokenizer=tokenizer,
            probe=probe,
            distance=distance,
            seed=seed,
        ),
        out,
        overwrite,
    )


def write_model(make: Callable[[], "cl.LeverModel"], out: Path, overwrite: bool) -> None:
    """Check the place first, so that no training is wasted."""
    from conceptlever.models.io.folder import check_writable

    check_writable(out, overwrite)
    model = make()
    model.save(out, overwrite=overwrite)
    print(f"Saved a {model.kind} model on {model.backbone.description} to {out}")
