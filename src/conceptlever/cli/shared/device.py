"""The `--device` flag, which every command that runs a network has."""

import inspect
from collections.abc import Callable
from functools import wraps
from typing import Annotated, Any, TypeVar

from cyclopts import Parameter

T = TypeVar("T")

HELP = "Where networks run: cpu, cuda, or a GPU such as cuda:1. By default CUDA if it is available."
DEVICE = inspect.Parameter(
    "device",
    inspect.Parameter.KEYWORD_ONLY,
    default=None,
    annotation=Annotated[str | None, Parameter(help=HELP)],
)


def with_device_flag(command: Callable[..., T]) -> Callable[..., T]:
    """Give a command the flag `--device`, which is checked before the command starts."""

    @wraps(command)
    def run(*arguments: Any, device: str | None = None, **keywords: Any) -> T:
        if device is None:  # without importing torch, so that the command's own checks come first
            return command(*arguments, **keywords)
        from conceptlever.runtime.devices import using_device

        with using_device(device):
            return command(*arguments, **keywords)

    # cyclopts makes a command's flags from its signature.
    own = inspect.signature(command)
    vars(run)["__signature__"] = own.replace(parameters=[*own.parameters.values(), DEVICE])
    return run
