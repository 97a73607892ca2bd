"""`conceptlever tune`."""

import logging
from pathlib import Path

import conceptlever as cl
from conceptlever.cli.shared.device import with_device_flag
from conceptlever.cli.shared.networks import Network, load_model
from conceptlever.cli.shared.options import DEFAULT_DATA_OPTIONS, Data, DataOptions, Overwrite, Seed
from conceptlever.cli.shared.output import Out, write_model


@with_device_flag
def tune(
    model: Path,
    *,
    data: Data,
    out: Out,
    method: str = "evidence",
    max_influence: float | None = None,
    edits: Path | None = None,
    beta: float | None = None,
    train_backbone: bool = False,
    epochs: int | None = None,
    network: Network = None,
    seed: Seed = 0,
    overwrite: Overwrite = False,
    options: DataOptions = DEFAULT_DATA_OPTIONS,
) -> None:
    """Make a model gain more from interventions on its concepts.

    Args:
        model: A model folder.
        method: evidence, which weighs an expert's answers against the prediction, and changes no
            class until there are answers; or a method of Laguna et al. (2024): finetune-i,
            finetune-mt, finetune-a, posthoc-cbm or posthoc-cbm-residual.
        max_influence: Resist wrong answers: giving one answer moves the log-odds of any two
            classes by at most this much, such as 1.2. It prints what other bounds would give.
        edits: A table of corrections, as the page exports. They replace the concept labels of
            training and validation rows. To learn from reviewed cases, use the command learn.
        beta: For finetune-i, the weight of the loss after interventions, from 0 to 1; by default 1.
        train_backbone: For finetune-i, also train the layers before the probe.
        epochs: For the methods of Laguna et al., how many epochs to train; by default 100.
    """

    def make() -> "cl.LeverModel":
        loaded = load_model(model, network)
        rows = options.load(data, loaded).aligned_to(loaded.schema)
        if edits is not None:
            rows = _corrected(rows, edits)
        return cl.tune(
            loaded,
            rows,
            method,
            max_influence=max_influence,
            beta=beta,
            train_backbone=train_backbone,
            epochs=epochs,
            seed=seed,
        )

    tuned = write_model(make, out, overwrite)
    if (table := getattr(tuned, "influence_range", None)) is not None:
        print("\nOn validation rows, with each bound:")
        print(table.to_string(float_format="{:.1%}".format, na_rep="-"))


def _corrected(data: "cl.ConceptData", edits: Path) -> "cl.ConceptData":
    """The data with its labels corrected. Warns of the corrections that tuning cannot use."""
    from conceptlever.data.concept_data import any_known
    from conceptlever.data.tables.edit_table import read_edits

    given = read_edits(edits, data.concept_set, data.inputs)
    corrected = any_known(given)
    total, used = int(corrected.sum()), int(corrected[data.rows("train", "val")].sum())
    if used < total:
        logging.getLogger(__name__).warning(
            "%s of the %s corrected rows are ignored, as tuning uses no test row and no row "
            "without a class. To learn from reviewed cases, use `conceptlever learn`.",
            f"{total - used:,}",
            f"{total:,}",
        )
    return data.corrected(given)
