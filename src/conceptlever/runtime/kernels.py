"""Changes torch's global choice of kernels for a while, and leaves all its other settings alone.

`torch.backends.cudnn.flags` does not: it sets every flag that it is not given to a default.
"""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from operator import attrgetter
from typing import Any

import torch
from torch import backends

# Where `fp32_precision` can be set, since torch 2.9. Each inherits from those before it.
PRECISION_LEVELS = (
    *("cudnn", "cuda.matmul", "cudnn.conv", "cudnn.rnn"),
    *("mkldnn", "mkldnn.matmul", "mkldnn.conv", "mkldnn.rnn"),
)


@contextmanager
def setting(owner: object, name: str, value: object) -> Iterator[None]:
    """Give an attribute a value, and then its old one back."""
    old = getattr(owner, name)
    setattr(owner, name, value)
    try:
        yield
    finally:
        setattr(owner, name, old)


@contextmanager
def full_precision() -> Iterator[None]:
    """Keeps float32 arithmetic from being done in TF32 or bfloat16.

    torch has two sets of switches for that, and reading the older ones raises an error once they
    disagree with the newer. So the older are used unless the caller has moved on to the newer.
    """
    levels = _precision_levels()
    with ExitStack() as undo:
        # Undone last and from the top, so that a level which inherited its value still does.
        for level in reversed(levels):
            undo.callback(_set_precision, level, level.fp32_precision)
        if _older_switches_apply():
            undo.enter_context(setting(backends.cudnn, "allow_tf32", False))
            if (matmul := torch.get_float32_matmul_precision()) != "highest":
                undo.callback(torch.set_float32_matmul_precision, matmul)
                torch.set_float32_matmul_precision("highest")
        for level in levels:
            if level.fp32_precision != "none":
                _set_precision(level, "ieee")
        yield


def _precision_levels() -> list[Any]:
    if not hasattr(backends, "fp32_precision"):
        return []
    return [backends, *(attrgetter(name)(backends) for name in PRECISION_LEVELS)]


def _set_precision(level: Any, precision: str) -> None:
    if level.fp32_precision != precision:
        level.fp32_precision = precision


def _older_switches_apply() -> bool:
    try:
        _ = torch.get_float32_matmul_precision(), backends.cudnn.allow_tf32
    except RuntimeError:
        return False
    return getattr(backends, "fp32_precision", "none") == "none"
