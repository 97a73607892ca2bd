"""Writes what a command makes: a model folder, a report or a table."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from cyclopts import Parameter

import conceptlever as cl
from conceptlever.core.errors import LeverError
from conceptlever.runtime.files import refuse_existing, spare_path, write_text
from conceptlever.runtime.processes import is_first

if TYPE_CHECKING:
    from conceptlever.auditing.report import Report

Out = Annotated[Path, Parameter(help="The model folder to write.")]
TableOut = Annotated[Path | None, Parameter(help="A file to write to, instead of standard output.")]


def write_model(make: Callable[[], "cl.LeverModel"], out: Path, overwrite: bool) -> "cl.LeverModel":
    """Make a model and save it. `out` is checked first, so that no training is wasted."""
    from conceptlever.models.io.folder import check_writable

    check_writable(out, overwrite)
    model = make()
    with keeping(model, beside=out):
        model.save(out, overwrite=overwrite)
    print(f"Saved a {model.kind} model on {model.backbone.description} to {out}")
    return model


def write_report(report: "Report", out: Path, overwrite: bool) -> int:
    """Save a report and print its summary. Returns the exit status: 3 if it missed a threshold."""
    with keeping(report, beside=out / "report"):
        report.save(out, overwrite=overwrite)
    print(f"{report}\n\nReport: {out / 'report.html'}")
    return 0 if report.passed else 3


def write_table(make: Callable[[], str], out: Path | None, overwrite: bool) -> None:
    """Make a table's text, and save or print it. Under torchrun, only the first process does."""
    if not is_first():
        return
    if out is None:
        print(make(), end="")
    else:
        refuse_existing(out, overwrite)
        write_text(out, make(), overwrite)


@contextmanager
def keeping(output: "cl.LeverModel | Report", beside: Path) -> Iterator[None]:
    """If saving fails, as when another command has taken the place, save under another name."""
    try:
        yield
    except LeverError as error:
        from conceptlever.auditing.report_files import write_report_files

        spare = spare_path(beside)
        try:
            # Not with `save`, which would wait for the other ranks. Only rank 0 gets here.
            if isinstance(output, cl.LeverModel):
                output._write(spare, overwrite=False)
            else:
                write_report_files(output.content, spare, overwrite=False)
        except LeverError:
            raise error from None
        raise LeverError(f"{error} This command's result is in {spare} instead.") from error
