"""`conceptlever label`."""

from pathlib import Path
from typing import Annotated

from cyclopts import Parameter

import conceptlever as cl
from conceptlever.cli.shared.device import with_device_flag
from conceptlever.cli.shared.options import DEFAULT_DATA_OPTIONS, Data, DataOptions, Overwrite


@with_device_flag
def label(
    data: Annotated[Data, Parameter(help="A table, a data set's folder, or a folder of images.")],
    *,
    phrases: Path,
    out: Path,
    model: str = "google/siglip-base-patch16-224",
    rule: str = "relative",
    sample: int | None = None,
    overwrite: Overwrite = False,
    options: DataOptions = DEFAULT_DATA_OPTIONS,
) -> None:
    """Label the concepts in images with a vision-language model.

    To finish a run that was stopped, repeat the command.

    Args:
        phrases: A text file with a phrase on each line. Each becomes a yes/no concept.
        out: The CSV file to write.
        model: A CLIP or SigLIP model: its Hugging Face name, or its folder.
        rule: When a concept is yes. relative: if its phrase matches the image much better than it
            matches the other images. negation: if it matches at least as well as "not" and the
            phrase does.
        sample: Label only this many rows, drawn at random.
    """
    done = cl.label(
        data,
        phrases,
        out,
        model=model,
        rule=rule,
        sample=sample,
        overwrite=overwrite,
        **options.given,
    )
    print("Share of yes", *(f"  {share:4.0%}  {p}" for p, share in done.shares.items()), sep="\n")
    print(f"Wrote {done.rows} model-labelled rows to {done.path}", *done.notes, sep="\n")
