"""The error for bad input, and helpers for writing its messages."""

from collections.abc import Callable, Iterable
from contextvars import ContextVar
from difflib import get_close_matches


class LeverError(ValueError):
    """A mistake in the input. The message names its cause."""


def listed(names: Iterable[object], most: int = 8) -> str:
    """Quote names for a message, and cut a long list short."""
    quoted = [repr(str(name)) for name in names]
    more = f" and {len(quoted) - most} more" if len(quoted) > most else ""
    return ", ".join(quoted[:most]) + more


def unknown_name(what: str, name: object, known: Iterable[str]) -> LeverError:
    """The error for a name that is not among `known`, with the nearest ones that are."""
    known = list(known)
    nearest = get_close_matches(str(name), known, n=3, cutoff=0.5)
    hint = f"Nearest: {listed(nearest)}" if nearest else f"Choose from: {listed(known, 12)}"
    return LeverError(f"Unknown {what} {str(name)!r}. {hint}.")


def in_python(name: str, value: object = None) -> str:
    return f"{name}=" if value is None else f"{name}={value!r}"


# How messages spell an argument. The command line sets one that gives its flag.
spelling: ContextVar[Callable[[str, object], str]] = ContextVar("spelling", default=in_python)


def argument(name: str, value: object = None) -> str:
    """A Python argument for a message, as `image_size=` or `overwrite=True`; or its flag."""
    return spelling.get()(name, value)
