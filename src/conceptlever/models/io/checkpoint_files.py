"""Reads the tensors of a user's checkpoint, without running anything that the file names."""

import pickle
import warnings
from collections import OrderedDict
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import torch
from safetensors.torch import load_file
from torch import Tensor

from conceptlever.core.errors import LeverError, listed, unknown_name

SAVE_WEIGHTS = "Save the weights alone, with torch.save(network.state_dict(), path)."


@dataclass(frozen=True)
class Checkpoint:
    """All tensors of a file.

    Attributes:
        tensors: By their keys, joined with dots: `saved["state_dict"]["fc.bias"]` is
            "state_dict.fc.bias". A file that holds a bare tensor has it under "".
    """

    path: Path
    tensors: dict[str, Tensor]


def read_checkpoint(source: str | Path) -> Checkpoint:
    """A safetensors or `torch.save` file. "FILE:KEY" reads only what lies under that key."""
    path, key = Path(source), ""
    if not path.is_file() and ":" in path.name:
        name, _, key = path.name.rpartition(":")
        path = path.with_name(name or path.name)
    if not path.is_file():
        raise LeverError(f"There is no weights file {source}.")
    skipped: list[str] = []
    try:
        saved = load_file(path) if path.suffix == ".safetensors" else _unpickled(path, skipped)
        tensors = dict(_named_tensors(saved))
    except Exception as error:  # a file that is no pickle can fail in any way
        script = "TorchScript archives" in str(error)
        what = "is a TorchScript program, and is not run" if script else "is damaged"
        raise LeverError(
            f"{path} {what}{'' if script else ', or no checkpoint'}. {SAVE_WEIGHTS}"
        ) from error
    if not tensors and skipped:
        raise LeverError(
            f"{path} holds Python objects ({listed(skipped, 2)}) in place of a state dict. "
            f"Loading them would run code, which is unsafe. {SAVE_WEIGHTS}"
        )
    if not tensors:
        raise LeverError(f"{path} holds no tensors. {SAVE_WEIGHTS}")
    chosen = {n: t for n, t in tensors.items() if not key or f"{n}.".startswith(f"{key}.")}
    if not chosen:
        keys = (".".join(name.split(".")[: key.count(".") + 1]) for name in tensors)
        raise unknown_name(f"key in {path}:", key, dict.fromkeys(keys))
    return Checkpoint(path, chosen)


def _named_tensors(saved: Any, name: str = "") -> Iterator[tuple[str, Tensor]]:
    if isinstance(saved, Tensor):
        yield name, saved.detach()
    elif isinstance(saved, list | tuple):
        yield from _named_tensors(dict(enumerate(saved)), name)
    elif isinstance(saved, Mapping) and "param_groups" not in saved:  # not an optimiser's state
        for key, value in saved.items():
            yield from _named_tensors(value, f"{name}.{key}" if name else str(key))


def _unpickled(path: Path, skipped: list[str]) -> Any:
    """The file's contents. The names of the classes that were not loaded are added to `skipped`."""

    class TensorsOnly(pickle.Unpickler):
        def find_class(self, module: str, name: str) -> Any:
            if (full_name := f"{module}.{name}") in _ALLOWED:
                return partial(_ALLOWED[full_name])  # a new object: a pickle can set its attributes
            skipped.append(full_name)
            return _Placeholder

    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # torch's advice on pickle protocols and on TorchScript
        try:
            return torch.load(path, map_location="cpu", weights_only=True)
        except pickle.UnpicklingError:
            # Only a plain pickle gets here. For TorchScript, which the call below would load,
            # torch raises a RuntimeError.
            restricted = SimpleNamespace(
                __name__=__name__,
                Unpickler=TensorsOnly,
                load=lambda file, **options: TensorsOnly(file, **options).load(),
            )
            return torch.load(path, "cpu", pickle_module=restricted, weights_only=False)


# All that a pickle may call: what makes a dict, a tensor or a parameter.
_ALLOWED: dict[str, Callable[..., Any]] = {
    "collections.OrderedDict": OrderedDict,
    "torch._utils._rebuild_tensor_v2": torch._utils._rebuild_tensor_v2,
    "torch._utils._rebuild_parameter": lambda tensor, *_: tensor,
    "torch._utils._rebuild_parameter_with_state": lambda tensor, *_: tensor,
}


class _Placeholder(dict[Any, Any]):
    """Stands in for any other class or function, and does nothing but keep a dict's items."""

    __slots__ = ()
    dump_patches = False  # torch asks this of a module's class in files of its old format

    def _ignore(self, *args: Any, **kwargs: Any) -> None:
        pass

    __init__ = __setstate__ = append = extend = add = _ignore

    def __call__(self, *args: Any) -> "_Placeholder":
        return _Placeholder()

    def __hash__(self) -> int:  # type: ignore[override]
        return id(self)
