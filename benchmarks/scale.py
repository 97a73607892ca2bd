"""Time and peak memory of training and auditing, at CUB's number of rows and ten times that.

    python benchmarks/scale.py

The rows have CUB's 200 classes and 312 concepts, but are made up: images of 8 x 8 pixels under a
frozen built-in network. A real backbone adds a fixed time for each image, which features.py
measures. Each size runs in a process of its own, with an empty cache. It needs Linux.
"""

import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import TypeVar

import numpy as np
import torch
from timing import memory

import conceptlever as cl
from conceptlever.data.images import ImageArray

T = TypeVar("T")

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
    def stage(work: Callable[[], T]) -> T:
        Path("/proc/self/clear_refs").write_text("5")  # the peak starts afresh
        began, result = time.perf_counter(), work()
        cells.append(f"{time.perf_counter() - began:.0f} s, {memory('VmHWM') / 1e9:.2f} GB")
        return result

    cells = [f"{rows:,}"]
    data = stage(lambda: made_up(rows))
    model = stage(lambda: cl.train(data, train_backbone=False))
    stage(lambda: cl.audit(model, data, attack_rows=0))
    print(f"| {' | '.join(cells)} |")


if __name__ == "__main__":
    if sys.argv[1:]:
        measure(int(sys.argv[1]))
    else:
        print("| rows | data | train | audit |\n|---|---|---|---|", flush=True)
        for size in (CUB_ROWS, 10 * CUB_ROWS):
            with tempfile.TemporaryDirectory() as cache:
                environment = os.environ | {"CONCEPTLEVER_CACHE": cache}
                subprocess.run([sys.executable, __file__, str(size)], env=environment, check=True)
