"""Progress bars, which are off unless a command turns them on, and the printing of summaries."""

import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from typing import TypeVar

from rich.console import Console
from rich.markup import escape
from rich.progress import Progress

T = TypeVar("T")

_bars: ContextVar[Progress | None] = ContextVar("bars", default=None)


@contextmanager
def showing_progress() -> Iterator[None]:
    """Draw the bars of all `track` calls made inside."""
    console = Console(stderr=True)
    with Progress(
        console=console, transient=True, redirect_stdout=False, disable=not console.is_terminal
    ) as bars:
        token = _bars.set(bars)
        try:
            yield
        finally:
            _bars.reset(token)


def track(items: Sequence[T], description: str) -> Iterator[T]:
    """Yield `items` under a bar. Where standard error is a file, log one line instead."""
    bars = _bars.get()
    if bars is None or len(items) < 2:
        yield from items
        return
    if bars.disable and not bars.tasks:
        bars.console.print(description, markup=False, highlight=False)
    task = bars.add_task(escape(description), total=len(items))
    try:
        for item in items:
            yield item
            bars.advance(task)
    finally:
        bars.remove_task(task)


def print_safely(text: str) -> None:
    """An output that lacks a character, such as a pipe on Windows, must not cost a model."""
    encoding = getattr(sys.stdout, "encoding", None) or "utf-8"
    print(text.encode(encoding, "backslashreplace").decode(encoding))
