"""A resumable sweep over λ_s, the strength of SPECTRA's loss. Each run writes one small file."""

import json
import time
from collections.abc import Sequence
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

from conceptlever.methods.recipes.spectra import VARIANTS, Spectra
from conceptlever.runtime.files import write_text
from conceptlever.runtime.progress import track
from conceptlever.studies.runs import refuse_others, stored_runs
from conceptlever.studies.spectra.head_figures import head_figures
from conceptlever.studies.spectra.trainer import SpectraTrainer

PAPER_STRENGTHS = (0.0, 0.004, 0.075, 0.079, 0.083, 0.092, 0.1, 0.3, 1.0)


@dataclass(frozen=True)
class Run:
    """One trained model's `head_figures` on the validation and the test rows.

    At strength 0 the variants are the same model, so its `variant` is None.
    """

    setup: dict[str, Any]
    variant: str | None
    strength: float
    seed: int
    val: dict[str, Any]
    test: dict[str, Any]
    seconds: float


def sweep(
    trainer: SpectraTrainer,
    folder: str | Path,
    strengths: Sequence[float] = PAPER_STRENGTHS,
    variants: Sequence[str] = VARIANTS,
    seeds: Sequence[int] = (0,),
) -> list[Run]:
    """Do the runs that are not yet in `folder`, and return all runs that are then in it.

    Several processes may fill one folder, each with other seeds, variants or strengths.
    """
    folder = Path(folder)
    refuse_others(folder, (run.setup for run in read_runs(folder)), trainer.setup)
    plans = [(Spectra(float(s), v), seed) for seed in seeds for s in strengths for v in variants]
    for settings, seed in track(plans, "Sweeping SPECTRA's strength"):
        variant = settings.variant if settings.strength else None
        path = folder / f"run-{variant or 'plain'}-{settings.strength}-{seed}.json"
        if path.exists():
            continue
        began = time.perf_counter()
        model = trainer.train(settings, seed)
        val, test = (head_figures(trainer.measure(model, split)) for split in ("val", "test"))
        seconds = round(time.perf_counter() - began, 2)
        run = Run(trainer.setup, variant, settings.strength, seed, val, test, seconds)
        write_text(path, json.dumps(asdict(run), indent=1, allow_nan=False))
    return read_runs(folder)


def read_runs(folder: Path) -> list[Run]:
    return stored_runs(folder, "run-*.json", Run)
