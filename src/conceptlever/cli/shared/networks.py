"""Builds the networks, and loads the models, that are named on the command line."""

import inspect
import pkgutil
import runpy
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from cyclopts import Parameter

import conceptlever as cl
from conceptlever.core.errors import LeverError, unknown_name

if TYPE_CHECKING:
    from torch import nn

Network = Annotated[
    str | None,
    Parameter(
        help="If the model holds a network class of your own: module:factory to build it. "
        "If it is your own subclass of LeverModel: module:Class."
    ),
]
Weights = Annotated[
    Path | None,
    Parameter(
        help="The network's checkpoint, as safetensors or from torch.save. FILE:KEY takes the "
        "weights under that key. No code is run."
    ),
]
Mean = Annotated[
    str | None,
    Parameter(help="The channel means with which the network's inputs are normalised, as r,g,b."),
]
Std = Annotated[
    str | None,
    Parameter(help="The standard deviations for --mean. A named network has defaults for both."),
]
Transform = Annotated[
    str | None,
    Parameter(
        help="What your code applies to a PIL image in evaluation, normalisation included: "
        "file.py:name or module:name, of the transform or of a function that builds it."
    ),
]
Tokenizer = Annotated[
    str | None,
    Parameter(help="For text, a Hugging Face tokenizer's name or folder, if not the network's."),
]


def named_network(spec: str) -> "nn.Module | str":
    """A name such as timm:NAME, or a folder, is returned unchanged. A factory is called."""
    from conceptlever.models.io.networks import is_name

    return spec if is_name(spec) else build_network(spec)


def build_network(spec: str) -> "nn.Module":
    """Call the factory that `package.module:factory` or `file.py:factory` names."""
    return _built(_imported(spec), spec)


def named_transform(spec: str | None) -> Any:
    """The transform that `file.py:name` names. A function without arguments is called for it."""
    if spec is None:
        return None
    if not all(spec.rpartition(":")):
        raise LeverError(f"--transform takes file.py:name or module:name, not {spec!r}.")
    found = _imported(spec, "transform")
    if inspect.isfunction(found) or inspect.isclass(found):
        with _users_code(spec, "transform"):
            if all(
                p.default is not p.empty or p.kind in (p.VAR_POSITIONAL, p.VAR_KEYWORD)
                for p in inspect.signature(found).parameters.values()
            ):
                found = found()
    if not callable(found):
        raise LeverError(f"{spec} gives a {type(found).__name__}, not a function of a PIL image.")
    return found


def _imported(spec: str, what: str = "network") -> Any:
    source, _, name = spec.rpartition(":")
    if not source or not name:
        raise LeverError(
            f"{spec!r} is neither a folder nor a network's name. Give file.py:factory, "
            "module:factory, timm:NAME, torchvision:NAME or hf:NAME; or file.py:Class for your "
            "own subclass of LeverModel."
        )
    is_file = source.endswith(".py")
    # The folder stays on sys.path, as the user's code may import other files from it at any time.
    if (folder := str(Path(source).parent.resolve() if is_file else Path.cwd())) not in sys.path:
        sys.path.insert(0, folder)
    with _users_code(spec, what):
        return _factory_in(source, name) if is_file else pkgutil.resolve_name(spec)


def _built(factory: Any, spec: str) -> "nn.Module":
    from torch import nn

    with _users_code(spec):
        network = factory if isinstance(factory, nn.Module) else factory()
    if not isinstance(network, nn.Module):
        raise LeverError(f"{spec} gives a {type(network).__name__}, not a torch.nn.Module.")
    return network


@contextmanager
def _users_code(spec: str, what: str = "network") -> Iterator[None]:
    try:
        yield
    except LeverError:
        raise
    # The user's code can fail in any way. A script that parses our arguments raises SystemExit.
    except (Exception, SystemExit) as error:
        raise LeverError(f"Cannot build the {what} {spec!r}: {error!r}") from error


def _factory_in(file: str, name: str) -> Any:
    names = runpy.run_path(file)
    if name not in names:
        raise unknown_name(f"factory in {file}:", name, (n for n in names if n[0] != "_"))
    return names[name]


def load_models(folders: Sequence[Path], network: str | None) -> dict[str, "cl.LeverModel"]:
    """The models by their folders' names; or by their paths, if two names are the same."""
    if not folders:
        raise LeverError("Name at least one model folder.")
    names = [folder.resolve().name for folder in folders]
    names = names if len(set(names)) == len(names) else [str(folder) for folder in folders]
    return {name: load_model(path, network) for name, path in zip(names, folders, strict=True)}


def load_model(folder: Path, network: str | None) -> "cl.LeverModel":
    from conceptlever.models.io.networks import is_name

    if not network or is_name(network):
        return cl.load(folder)
    found = _imported(network)
    if isinstance(found, type) and issubclass(found, cl.LeverModel):
        return cl.load(folder)  # importing the class was all that it needed
    return cl.load(folder, network=_built(found, network))


def normalisation(mean: str | None, std: str | None) -> tuple[list[float], list[float]] | None:
    """The numbers of --mean and --std, as the argument `normalise`."""
    if mean is None and std is None:
        return None
    try:
        means, deviations = ([float(n) for n in (text or "").split(",")] for text in (mean, std))
    except ValueError as error:
        raise LeverError(
            "--mean and --std go together, each as numbers like 0.5,0.5,0.5."
        ) from error
    if not all(deviation > 0 for deviation in deviations):
        raise LeverError(f"Each number of --std must be above 0, but they are {std}.")
    return means, deviations
