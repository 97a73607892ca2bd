"""Time a SPECTRA training step against the same step without the stability loss, on one thread.

    python benchmarks/spectra_step.py CUB_FOLDER

The setting is the paper's: 15 species, batches of 32, and all of ResNet-18 trained.
"""

import argparse
import time
from collections.abc import Iterator
from functools import partial
from pathlib import Path

import torch
from timing import Row, in_turns, print_table

import conceptlever as cl
from conceptlever.fitting.training_set import TrainingSet
from conceptlever.methods.recipes.spectra import (
    PAPER_SCHEDULE,
    Spectra,
    stability_loss,
)
from conceptlever.models.backbones.named import PRETRAINED, new_backbone
from conceptlever.models.kinds.bottleneck import BottleneckModel
from conceptlever.runtime.devices import work_device


def against_plain_step(folder: Path, turns: int = 3) -> Iterator[Row]:
    torch.manual_seed(0)
    data, batch = cl.load_data(folder, species=15), PAPER_SCHEDULE.batch_size
    backbone = new_backbone(data, PRETRAINED)
    model = BottleneckModel(data.schema, backbone, "linear").to(work_device()).requires_grad_(False)
    training = TrainingSet(data, backbone, frozen=False)
    # An epoch is now one step, and it ends by waiting for the device.
    training.train = training.train[torch.randperm(len(training.train))[:batch]]
    training.inputs(training.train)  # decodes the images
    clock = time.process_time if work_device().type == "cpu" else time.perf_counter
    one_step = model, training, PAPER_SCHEDULE.lasting(1)
    runs = [partial(method.fit, *one_step) for method in (Spectra(), Spectra(strength=0))]
    (ours, plain), _ = in_turns(runs, turns, clock)

    # Two steps differ by more noise than the loss costs, so the loss is also timed alone.
    truth, labels = training.concepts(training.train).nan_to_num(), training.labels[training.train]
    weight = truth.new_empty(len(data.classes), truth.shape[1]).normal_().requires_grad_()
    bias = truth.new_zeros(len(weight), requires_grad=True)
    (alone,), _ = in_turns(
        [lambda: stability_loss(weight, bias, truth, labels).backward()], 20, clock
    )
    yield Row(
        f"a SPECTRA step, ResNet-18, {batch} images of {data.inputs.shape[-1]} px",
        ours,
        "the step without the stability loss",
        plain,
        f"{ours / plain - 1:+.1%}; the loss and its gradient alone take {1e3 * alone:.2g} ms",
        "within 5%",
        ours <= 1.05 * plain,
    )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("cub", type=Path, metavar="CUB_FOLDER")
    torch.set_num_threads(1)
    print_table(against_plain_step(parser.parse_args().cub))
