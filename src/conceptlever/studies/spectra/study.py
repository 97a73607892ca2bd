"""The experiments of Sridhar's "When Interpretability Becomes a Liability", run again."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from conceptlever.core.errors import LeverError
from conceptlever.data.concept_data import ConceptData
from conceptlever.data.datasets.cub import cub_root
from conceptlever.data.inputs.images import Images
from conceptlever.data.inputs.preprocessing import IMAGE_SIZE
from conceptlever.data.load import load_data
from conceptlever.fitting.schedule import epochs_for
from conceptlever.methods.recipes.spectra import PAPER_SCHEDULE, VARIANTS
from conceptlever.studies.spectra.paper import ACCURACY_BUDGET
from conceptlever.studies.spectra.sweep import PAPER_STRENGTHS, sweep
from conceptlever.studies.spectra.tables import write_results
from conceptlever.studies.spectra.trainer import SpectraTrainer
from conceptlever.studies.spectra.transfer import study_transfer

SPECIES = 15
# Two backbones each: the sweep's, and the one that attacks are transferred to.
FOR_PHOTOGRAPHS, FOR_OTHERS = ("resnet18.a1_in1k", "resnet50.a1_in1k"), ("small", "mlp")
QUICK_STEPS, QUICK_IMAGE_SIZE = 300, 64


def reproduce(
    data: ConceptData,
    out: str | Path,
    *,
    quick: bool = False,
    seeds: Sequence[int] | None = None,
    strengths: Sequence[float] = PAPER_STRENGTHS,
    variants: Sequence[str] = VARIANTS,
    epochs: int | None = None,
    frozen: bool = False,
    transfer: bool = True,
    accuracy_budget: float = ACCURACY_BUDGET,
) -> str:
    """Do the runs that are not yet in `out`, then write the tables and the figure for all runs.

    Returns the text of results.md. Processes with other seeds, strengths or variants can share
    `out`. Once they have all ended, a call with the same arguments only writes the results.

    Args:
        quick: One seed, short runs, and for photographs frozen features.
        seeds: By default 0, 1 and 2.
        epochs: By default the paper's 50.
        frozen: Leave a pretrained backbone as it is. The transfer study always does.
        strengths: The values of λ_s, the weight of SPECTRA's stability loss.
        variants: Where that loss measures ρ: at the "predicted" or the "true" concepts.
        transfer: Also test whether attacks carry over to other models.
        accuracy_budget: The validation accuracy that the recommended strength may cost.
    """
    seeds = ((0,) if quick else (0, 1, 2)) if seeds is None else seeds
    if not (seeds and strengths and variants):
        raise LeverError("A sweep needs at least one seed, one strength and one variant.")
    out, schedule = Path(out), PAPER_SCHEDULE
    pretrained = data.inputs.are_photographs
    backbones = FOR_PHOTOGRAPHS if pretrained else FOR_OTHERS
    if quick and epochs is None:
        epochs = epochs_for(QUICK_STEPS, max(1, len(data.rows("train"))), schedule.batch_size, 1)
        epochs = min(epochs, schedule.epochs)
    schedule = schedule.lasting(epochs)
    trainer = SpectraTrainer(data, backbones[0], pretrained and (frozen or quick), schedule)
    sweep(trainer, out / "runs", strengths, variants, seeds)
    if transfer:
        first, second = (SpectraTrainer(data, name, pretrained, schedule) for name in backbones)
        study_transfer(first, second, out / "runs", seeds)
    return write_results(out, accuracy_budget)


def study_data(source: str, quick: bool, options: Mapping[str, Any]) -> ConceptData:
    """`load_data`, with the study's own species and image size where `options` gives none."""
    defaults = {"species": SPECIES} if cub_root(Path(source).expanduser()) else {}
    data = load_data(source, **{**defaults, **options})
    if "image_size" in options or not isinstance(data.inputs, Images):
        return data
    side = QUICK_IMAGE_SIZE if quick else IMAGE_SIZE
    return replace(data, inputs=data.inputs.aligned_to((3, side, side), ()))
