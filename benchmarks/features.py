"""Times feature extraction from image files against a bare timm loop on tensors in memory.

    python benchmarks/features.py DATA [ROWS]

Ours starts from the files with an empty cache: it hashes the weights, decodes, normalises and
stores. The bare loop is given tensors that are ready. Each figure is the best of three turns.
"""

import os
import sys
import tempfile
import time
from collections.abc import Callable

import timm
import torch

import conceptlever as cl
from conceptlever.models.features import features_of
from conceptlever.training.train import PRETRAINED, new_backbone

TURNS = 3


def timed(work: Callable[[], torch.Tensor]) -> tuple[float, float, torch.Tensor]:
    """Seconds on the clock and of processor time, and the result."""
    clock, processor = time.perf_counter(), time.process_time()
    result = work().cpu()
    return time.perf_counter() - clock, time.process_time() - processor, result


@torch.no_grad()
def main(source: str, count: str = "512") -> None:
    data = cl.load_data(source)
    rows, backbone = torch.arange(min(int(count), len(data))), new_backbone(data, PRETRAINED)
    x = backbone.prepare(data.inputs.take(rows))
    network = timm.create_model(PRETRAINED, pretrained=True, num_classes=0).to(x.device).eval()

    def ours() -> torch.Tensor:
        with tempfile.TemporaryDirectory() as os.environ["CONCEPTLEVER_CACHE"]:
            return features_of(backbone, data.inputs, rows)["z"]

    def bare(size: int, layout: torch.memory_format) -> Callable[[], torch.Tensor]:
        ready = x.contiguous(memory_format=layout)
        return lambda: torch.cat([network(batch) for batch in ready.split(size)])

    works = {
        "conceptlever, from files": ours,
        "timm, batches of 32": bare(32, torch.contiguous_format),
        "timm, batches of 4, channels last": bare(4, torch.channels_last),
    }
    turns = [{name: timed(work) for name, work in works.items()} for _ in range(TURNS)]
    print(f"{PRETRAINED}, {len(rows)} images, {x.device}, {torch.get_num_threads()} thread(s)")
    print("| | ms an image, on the clock | of processor time |\n|---|---|---|")
    for name, (*_, z) in turns[0].items():
        torch.testing.assert_close(z, turns[0]["timm, batches of 32"][2], atol=1e-2, rtol=1e-2)
        clock, processor = (1000 * min(t[name][i] for t in turns) / len(rows) for i in (0, 1))
        print(f"| {name} | {clock:.1f} | {processor:.1f} |")


if __name__ == "__main__":
    main(*sys.argv[1:])
