"""`conceptlever compare`."""

import math
from pathlib import Path
from typing import Annotated

from cyclopts import Parameter

import conceptlever as cl
from conceptlever.cli.shared.device import with_device_flag
from conceptlever.cli.shared.options import DEFAULT_DATA_OPTIONS, Data, DataOptions, Overwrite
from conceptlever.runtime.files import refuse_existing, write_text
from conceptlever.runtime.processes import is_first


@with_device_flag
def compare(
    data: Data,
    *,
    methods: Annotated[list[str], Parameter(consume_multiple=True)],
    seeds: Annotated[list[int] | None, Parameter(consume_multiple=True)] = None,
    split: str = "test",
    backbone: str | None = None,
    epochs: int | None = None,
    out: Path | None = None,
    overwrite: Overwrite = False,
    options: DataOptions = DEFAULT_DATA_OPTIONS,
) -> None:
    """Train several methods from several seeds, and print each figure's mean ± sd.

    Args:
        methods: Methods of train, as in --methods cbm cem blackbox. A method of tune may be named
            too, and then tunes each seed's blackbox.
        seeds: The seeds to run; by default 0 1 2.
        split: The rows to measure on. To choose between methods, use val.
        backbone: The backbone of every method, as for train.
        epochs: How many epochs to train, as for train. A method of tune keeps its own default.
        out: A CSV file to write as well, with a row for each method.
    """
    if out is not None:
        refuse_existing(out, overwrite)
    methods, seeds = list(dict.fromkeys(methods)), seeds or [0, 1, 2]
    table = options.make_from(
        data,
        lambda rows: cl.compare(
            rows, methods, seeds=seeds, split=split, backbone=backbone, epochs=epochs
        ),
    )
    means, deviations = (table.xs(part, axis=1, level=1) for part in ("mean", "sd"))
    cells = means.map(_number) + (" ± " + deviations.map(_number)).where(deviations.notna(), "")
    print(f"Mean ± sd on the {split} rows. Seeds: {', '.join(map(str, seeds))}.")
    print(cells.T.to_string())
    if out is not None and is_first():
        flat = table.set_axis([f"{figure}_{part}" for figure, part in table.columns], axis=1)
        write_text(out, flat.to_csv(lineterminator="\n"), overwrite)


def _number(value: float) -> str:
    return "n/a" if math.isnan(value) else f"{value:.3f}"
