"""Time and peak memory of training and auditing, at CUB's number of rows and ten times that.

    python benchmarks/scale.py

The rows have CUB's 200 classes and 312 concepts, but are made up: images of 8 x 8 pixels under a
frozen built-in network. A real backbone adds a fixed time for each image, which features.py
measures. Each size runs in a process of its own, with an empty cache. It needs Linux.

A cell gives the peak of the process's own memory, sampled every 2 ms; and in brackets the peak with
mapped files, which are libraries and the cache, and which the system takes back when it is short.
"""

import argparse
import os
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import TypeVar

import numpy as np
import torch
from timing import memory

import conceptlever as cl
from conceptlever.data.inputs.images import ImageArray
from conceptlever.data.inputs.preprocessing import Preprocessing

T = TypeVar("T")

CUB_ROWS, CLASSES, CONCEPTS = 11_788, 200, 312


def made_up(rows: int) -> cl.ConceptData:
    random = np.random.default_rng(0)
    labels = random.integers(CLASSES, size=rows)
    pixels = random.integers(128, size=(CLASSES, 8, 8, 3), dtype=np.uint8)[labels]
    pixels += random.integers(128, size=pixels.shape, dtype=np.uint8)
    concepts = (random.random((CLASSES, CONCEPTS)) < 0.2)[labels]
    data = cl.ConceptData.from_tensors(torch.zeros(rows, 1), labels, concepts)
    return replace(
        data, inputs=ImageArray(pixels, tuple(map(str, range(rows))), Preprocessing((8, 8)))
    )


def measure(rows: int) -> None:
    def watch() -> None:
        while True:
            own.append(memory("RssAnon"))
            time.sleep(0.002)

    def stage(work: Callable[[], T]) -> T:
        Path("/proc/self/clear_refs").write_text("5")  # the peak starts afresh
        own.clear()
        began, result = time.perf_counter(), work()
        seconds, whole = time.perf_counter() - began, memory("VmHWM")
        cells.append(f"{seconds:.0f} s, {max(own) / 1e9:.2f} GB ({whole / 1e9:.2f})")
        return result

    cells, own = [f"{rows:,}"], []
    threading.Thread(target=watch, daemon=True).start()
    data = stage(lambda: made_up(rows))
    model = stage(lambda: cl.train(data, train_backbone=False))
    stage(lambda: cl.audit(model, data, attack_rows=0))
    print(f"| {' | '.join(cells)} |")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("rows", type=int, nargs="?", help="measure only this size, in this process")
    if only := parser.parse_args().rows:
        measure(only)
    else:
        print("| rows | data | train | audit |\n|---|---|---|---|", flush=True)
        for size in (CUB_ROWS, 10 * CUB_ROWS):
            with tempfile.TemporaryDirectory() as cache:
                environment = os.environ | {"CONCEPTLEVER_CACHE": cache}
                subprocess.run([sys.executable, __file__, str(size)], env=environment, check=True)
