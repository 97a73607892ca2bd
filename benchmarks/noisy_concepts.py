"""Compare `train`'s default with the published joint bottleneck, unedited and fully corrected.

    python benchmarks/noisy_concepts.py DATA [--species 15] [--backbone hf:facebook/dinov2-small]
    python benchmarks/noisy_concepts.py digits --wrong 0.2 --methods cbm cbm-joint blackbox

Figures are from the test rows, and are means over the seeds. The gain's 95% interval is a paired
bootstrap over the rows, each with its mean over the seeds.
"""

import argparse
import time
from dataclasses import replace

import pandas as pd
import torch
from torch import Tensor

import conceptlever as cl
from conceptlever.interventions.experts import mistaken
from conceptlever.metrics.evaluation import Evaluation


def with_wrong_labels(data: cl.ConceptData, share: float) -> cl.ConceptData:
    """In all rows, this share of the concept labels gets another value."""
    torch.manual_seed(0)
    return replace(data, concepts=mistaken(data.concept_set, data.concepts, share))


def calibration_error(readings: Tensor, truth: Tensor) -> float:
    """The mean gap between readings and labels, over ten equally wide bins of the readings."""
    known = ~truth.isnan()
    bins = (10 * readings[known]).long().clamp(max=9)
    return float(bins.bincount((readings - truth)[known]).abs().sum() / known.sum())


def measure(data: cl.ConceptData, method: str, seeds: list[int], **options: object) -> dict:
    runs, gains = [], []
    for seed in seeds:
        start = time.process_time()
        model = cl.train(data, method, seed=seed, **options)
        seconds, test = time.process_time() - start, Evaluation.of(model, data)
        corrected = model.decide(model.edit(test.state, test.truth)).argmax(1) == test.labels
        gains.append(corrected.double() - test.correct.double())
        runs.append(
            {
                "unedited": 100 * float(test.correct.double().mean()),
                "corrected": 100 * float(corrected.double().mean()),
                "trust": model.settings.get("trust"),
                "concept calibration": calibration_error(model.read(test.state), test.truth),
                "CPU seconds": seconds,
            }
        )
        print(method, f"seed {seed}", runs[-1], flush=True)
    gain = 100 * torch.stack(gains).mean(0)
    drawn = torch.randint(len(gain), (2000, len(gain)), generator=torch.Generator().manual_seed(0))
    low, high = gain[drawn].mean(1).quantile(gain.new_tensor([0.025, 0.975])).tolist()
    means = pd.DataFrame(runs, dtype=float).mean().to_dict()
    return {**means, "gain": float(gain.mean()), "low": low, "high": high}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("data")
    parser.add_argument("--species", type=int)
    parser.add_argument("--class-level", action="store_true")
    parser.add_argument("--backbone")
    parser.add_argument("--wrong", type=float, default=0, help="share of labels to make wrong")
    parser.add_argument("--methods", nargs="+", default=["cbm", "cbm-joint"])
    parser.add_argument("--seeds", type=int, nargs="+", default=[0, 1, 2])
    given = parser.parse_args()
    data = cl.load_data(given.data, species=given.species, class_level=given.class_level)
    data = with_wrong_labels(data, given.wrong) if given.wrong else data
    rows = {m: measure(data, m, given.seeds, backbone=given.backbone) for m in given.methods}
    print(f"{data}, {len(data.rows('test'))} test rows")
    print(pd.DataFrame(rows).T.round(3).to_string(na_rep=""))


if __name__ == "__main__":
    main()
