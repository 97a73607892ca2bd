"""The `conceptlever` command. Commands import torch only when they run, so `--help` is quick."""

import io
import os
import shlex
import sys
from collections.abc import Callable, Sequence
from contextlib import redirect_stdout

from cyclopts import App, CycloptsError, Parameter

from conceptlever.cli import audit as using
from conceptlever.cli import demo
from conceptlever.cli import label as labelling
from conceptlever.cli import reproduce as studying
from conceptlever.cli import serve as serving
from conceptlever.cli import train as building
from conceptlever.cli import tune as improving
from conceptlever.cli import wrap as wrapping
from conceptlever.core.errors import LeverError
from conceptlever.runtime import invocation
from conceptlever.runtime.processes import is_first
from conceptlever.runtime.progress import showing_progress

app = App(
    name="conceptlever",
    help="Give a classifier a lever made of human concepts, and audit it.",
    help_format="plaintext",
    default_parameter=Parameter(negative=()),
    result_action="return_value",
)
COMMANDS: tuple[Callable[..., int | None], ...] = (
    demo.demo,
    using.inspect,
    building.train,
    building.attach,
    wrapping.wrap,
    improving.tune,
    improving.harden,
    using.audit,
    wrapping.audit_head,
    using.predict,
    serving.serve,
    studying.curve,
    labelling.label,
)
for place, command in enumerate(COMMANDS):
    app.command(command, sort_key=place)
app.command(studying.reproduce)


def main(arguments: Sequence[str] | None = None) -> int:
    """Run a command. Returns 0 when done, and 2 for a mistake that the user can mend."""
    arguments = sys.argv[1:] if arguments is None else arguments
    token = invocation.command.set(shlex.join(["conceptlever", *arguments]))
    try:
        # Of several processes, only the first speaks.
        with showing_progress() if is_first() else redirect_stdout(io.StringIO()):
            return app(arguments, exit_on_error=False, print_error=False) or 0
    except BrokenPipeError:
        # The reader, such as `head`, has had enough. Python would else fail again as it exits.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 1
    except (LeverError, CycloptsError, OSError) as error:
        print(f"error: {error}", file=sys.stderr)
        return 2
    finally:
        invocation.command.reset(token)
