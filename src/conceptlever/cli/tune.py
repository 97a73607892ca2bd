"""Commands that turn a saved model into a better one."""

from pathlib import Path

import conceptlever as cl
from conceptlever.cli.shared.networks import Network, load_model
from conceptlever.cli.shared.options import DEFAULT_DATA_OPTIONS, Data, DataOptions, Overwrite, Seed
from conceptlever.cli.train import DEFAULT_SPECTRA_OPTIONS, Out, SpectraOptions, write_model


def tune(
    model: Path,
    *,
    data: Data,
    out: Out,
    method: str = "evidence",
    edits: Path | None = None,
    beta: float | None = None,
    train_backbone: bool = False,
    epochs: int | None = None,
    network: Network = None,
    seed: Seed = 0,
    overwrite: Overwrite = False,
    options: DataOptions = DEFAULT_DATA_OPTIONS,
) -> None:
    """Make a model easier to correct.

    Args:
        model: A model folder.
        method: evidence, which changes no unedited prediction; or a published recipe: finetune-i,
            finetune-mt, finetune-a, posthoc-cbm, posthoc-cbm-residual.
        edits: A table of corrections, such as the page exports. They replace the data's labels.
        beta: For finetune-i, the weight of the loss after corrections; 1 by default.
        train_backbone: For finetune-i, train the layers before the probe too.
        epochs: For the published recipes; 100 by default.
    """
    from conceptlever.data.tables.edit_table import read_edits

    def make() -> "cl.LeverModel":
        loaded = load_model(model, network)
        rows = options.load(data, loaded).fitted_to(loaded.schema)
        if edits is not None:
            rows = rows.corrected(read_edits(edits, rows.concept_set, rows.inputs))
        return cl.tune(
            loaded, rows, method, beta=beta, train_backbone=train_backbone, epochs=epochs, seed=seed
        )

    write_model(make, out, overwrite)


def harden(
    model: Path,
    *,
    data: Data,
    out: Out,
    epsilon: float | None = None,
    method: str = "combined",
    norm: float = 2,
    epochs: int | None = None,
    network: Network = None,
    seed: Seed = 0,
    overwrite: Overwrite = False,
    spectra: SpectraOptions = DEFAULT_SPECTRA_OPTIONS,
    options: DataOptions = DEFAULT_DATA_OPTIONS,
) -> None:
    """Make a model harder to attack, and show it before and after.

    Args:
        model: A model folder.
        epsilon: The size of input change to train against. By default it follows from what an
            attack needs now.
        method: combined, adversarial, jacobian or spectra.
        norm: 2 or inf.
        epochs: By default chosen from the number of rows; for spectra, 50.
    """

    def make() -> "cl.LeverModel":
        recipe, loaded = spectra.applied_to(method), load_model(model, network)
        rows = options.load(data, loaded)
        return cl.harden(loaded, rows, epsilon, recipe, norm=norm, epochs=epochs, seed=seed)

    write_model(make, out, overwrite)
