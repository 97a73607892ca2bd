"""The networks and models that commands name."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from cyclopts import Parameter

from conceptlever.cli.options import build_network
from conceptlever.errors import LeverError

if TYPE_CHECKING:
    from torch import nn

Weights = Annotated[
    Path | None,
    Parameter(help="The network's state dict, as safetensors or from torch.save. No code is run."),
]
Mean = Annotated[
    str | None,
    Parameter(help="The channel means that the network expects to be taken off, as r,g,b."),
]
Std = Annotated[
    str | None,
    Parameter(help="The deviations that go with --mean. Both default to a named network's own."),
]
Tokenizer = Annotated[
    str | None,
    Parameter(help="For text, a Hugging Face tokenizer's name or folder, if not the network's."),
]


def named_network(spec: str) -> "nn.Module | str":
    """A name or folder as it is; else what the user's factory builds."""
    from conceptlever.training.networks import is_name

    return spec if is_name(spec) or ":" not in spec else build_network(spec)


def normalisation(mean: str | None, std: str | None) -> tuple[list[float], list[float]] | None:
    if mean is None and std is None:
        return None
    try:
        means, deviations = ([float(n) for n in (text or "").split(",")] for text in (mean, std))
    except ValueError as error:
        raise LeverError(
            "--mean and --std go together, each as numbers like 0.5,0.5,0.5."
        ) from error
    return means, deviations
