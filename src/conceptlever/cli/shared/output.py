"""Writes the model folder of a command that makes a model."""

from collections.abc import Callable
from pathlib import Path
from typing import Annotated

from cyclopts import Parameter

import conceptlever as cl

Out = Annotated[Path, Parameter(help="The model folder to write.")]


def write_model(make: Callable[[], "cl.LeverModel"], out: Path, overwrite: bool) -> None:
    """Check the place first, so that no training is wasted."""
    from conceptlever.models.io.folder import check_writable

    check_writable(out, overwrite)
    model = make()
    model.save(out, overwrite=overwrite)
    print(f"Saved a {model.kind} model on {model.backbone.description} to {out}")
