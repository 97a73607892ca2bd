"""Compare frozen backbones: the time for an image, and what a black box on their features reaches.

    python benchmarks/backbones.py DATA [--species N] [--backbones NAME ...] [--seeds 0]

Times are processor times from image files, without the cache. The other figures are from the test
rows, and are means over the seeds. The black box is tuned, so that corrections count.
"""

import argparse
import os
import time
from pathlib import Path
from unittest.mock import patch

import pandas as pd
import torch

import conceptlever as cl
from conceptlever.metrics.concepts import concept_quality
from conceptlever.metrics.evaluation import Evaluation
from conceptlever.models.backbones.features import Features
from conceptlever.models.backbones.named import PRETRAINED, new_backbone

TIMED_ROWS = 24


def milliseconds_for_an_image(data: cl.ConceptData, name: str) -> float:
    with patch.dict(os.environ, CONCEPTLEVER_CACHE_GB="0"):
        features, rows = Features(new_backbone(data, name), data.inputs), torch.arange(TIMED_ROWS)
        features.of(rows[:4])  # what is done only once for all images does not count
        start = time.process_time()
        features.of(rows)
    return 1000 * (time.process_time() - start) / len(rows)


def measure(data: cl.ConceptData, name: str, seed: int) -> pd.DataFrame:
    """For each test row, whether it is right before and after corrections."""
    model = cl.train(data, "blackbox", backbone=name, seed=seed)
    test = Evaluation.of(cl.tune(model, data, seed=seed), data)
    quality = concept_quality(model.concept_set, test.model.read(test.state), test.truth)
    corrected = test.model.decide(test.model.edit(test.state, test.truth)).argmax(1)
    return pd.DataFrame(
        {
            "accuracy": test.correct.cpu(),
            "corrected": (corrected == test.labels).cpu(),
            "concept AUROC": float(quality.auroc.nanmean()),
        },
        dtype=float,
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("data", type=Path, metavar="DATA")
    parser.add_argument("--species", type=int, help="For CUB, how many species to take.")
    parser.add_argument("--backbones", nargs="+", default=[PRETRAINED, "dinov2-small"])
    parser.add_argument("--seeds", type=int, nargs="+", default=[0])
    given = parser.parse_args()
    data, first = cl.load_data(given.data, species=given.species), None
    print(f"{given.data}, {len(data.rows('test'))} test rows")
    for name in given.backbones:
        rows = sum(measure(data, name, seed) for seed in given.seeds) / len(given.seeds)
        table = pd.DataFrame({"mean": rows.mean()})
        if first is None:
            first = rows
        else:
            gain = (rows - first)[["accuracy", "corrected"]]
            table["gain on the first"], table["±, 95%"] = gain.mean(), 1.96 * gain.sem()
        print(f"\n{name}: {milliseconds_for_an_image(data, name):.0f} ms for an image")
        print(table.round(3).to_string(na_rep=""), flush=True)


if __name__ == "__main__":
    main()
