"""Time and peak memory of training and auditing, at CUB's number of rows and ten times that.

    python benchmarks/scale.py

The rows have CUB's 200 classes and 312 concepts, but are made up: images of 8 x 8 pixels under a
frozen built-in network. A real backbone adds a fixed time for each image, which features.py
measures. Each size runs in a process of its own, with an empty cache.
"""

import os
import resource
import subprocess
import sys
import tempfile
import time
from dataclasses import replace

import numpy as np
import torch

import conceptlever as cl
from conceptlever.data.images import ImageArray

CUB_ROWS, CLASSES, CONCEPTS = 11_788, 200, 312


def made_up(rows: int) -> cl.ConceptData:
    random = np.random.default_rng(0)
    labels = random.integers(CLASSES, size=rows)
    pixels = random.integers(128, size=(CLASSES, 8, 8, 3), dtype=np.uint8)[labels]
    pixels += random.integers(128, size=pixels.shape, dtype=np.uint8)
    concepts = (random.random((CLASSES, CONCEPTS)) < 0.2)[labels]
    data = cl.ConceptData.from_tensors(torch.zeros(rows, 1), labels, concepts)
    return replace(data, inputs=ImageArray(pixels, tuple(map(str, range(rows))), (8, 8)))


def measure(rows: int) -> None:
    def done() -> str:
        peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**20
        return f"{time.perf_counter() - began:.0f} s, {peak:.2f} GB"

    began = time.perf_counter()
    data = made_up(rows)
    cells = [f"{rows:,}", done()]
    began = time.perf_counter()
    model = cl.train(data, train_backbone=False)
    cells.append(done())
    began = time.perf_counter()
    cl.audit(model, data, attack_rows=0)
    print(f"| {' | '.join([*cells, done()])} |")


if __name__ == "__main__":
    if sys.argv[1:]:
        measure(int(sys.argv[1]))
    else:
        print("| rows | data | train | audit |\n|---|---|---|---|", flush=True)
        for size in (CUB_ROWS, 10 * CUB_ROWS):
            with tempfile.TemporaryDirectory() as cache:
                environment = os.environ | {"CONCEPTLEVER_CACHE": cache}
                subprocess.run([sys.executable, __file__, str(size)], env=environment, check=True)
