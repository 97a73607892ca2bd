"""Writes what a command makes: a model folder, or a report."""

from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from cyclopts import Parameter

import conceptlever as cl

if TYPE_CHECKING:
    from conceptlever.auditing.report import Report

Out = Annotated[Path, Parameter(help="The model folder to write.")]


def write_model(make: Callable[[], "cl.LeverModel"], out: Path, overwrite: bool) -> "cl.LeverModel":
    """Make a model and save it. `out` is checked first, so that no training is wasted."""
    from conceptlever.models.io.folder import check_writable

    check_writable(out, overwrite)
    model = make()
    model.save(out, overwrite=overwrite)
    print(f"Saved a {model.kind} model on {model.backbone.description} to {out}")
    return model


def write_report(report: "Report", out: Path, overwrite: bool) -> int:
    """Save a report and print its summary. Returns the exit status: 3 if it missed a threshold."""
    report.save(out, overwrite=overwrite)
    print(f"{report}\n\nReport: {out / 'report.html'}")
    return 0 if report.passed else 3
