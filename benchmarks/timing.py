"""What the speed benchmarks share: timing in turns, memory, and the rows of their table."""

import re
import time
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any


@dataclass(frozen=True)
class Row:
    """Our time for some work, and a peer's for the same. `met` is None if there is no `aim`."""

    work: str
    seconds: float
    peer: str
    peer_seconds: float
    result: str
    aim: str = ""
    met: bool | None = None


def in_turns(
    runs: Sequence[Callable[[], Any]], turns: int, clock: Callable[[], float] = time.process_time
) -> tuple[list[float], list[Any]]:
    """Each run's least time, and its last result. The runs alternate, so all see the same load."""
    seconds, results = [float("inf")] * len(runs), [None] * len(runs)
    for _ in range(turns):
        for i, run in enumerate(runs):
            results[i] = None  # or two results would count towards the peak memory
            start = clock()
            results[i] = run()
            seconds[i] = min(seconds[i], clock() - start)
    return seconds, results


def memory(name: str) -> int:
    """In bytes, from Linux. The peak that `getrusage` gives would include the parent process's."""
    return 1024 * int(re.search(rf"{name}:\s*(\d+)", Path("/proc/self/status").read_text())[1])


def print_table(rows: Iterable[Row]) -> None:
    """As Markdown, each row as soon as it is measured."""
    print("| work | time | beside | its time | result | aim |\n|---|---|---|---|---|---|")
    for row in rows:
        aim = "" if row.met is None else f"{row.aim}: {'met' if row.met else '**missed**'}"
        ours, theirs = _duration(row.seconds), _duration(row.peer_seconds)
        print(f"| {row.work} | {ours} | {row.peer} | {theirs} | {row.result} | {aim} |", flush=True)


def _duration(seconds: float) -> str:
    for unit, size in (("s", 1.0), ("ms", 1e-3)):
        if seconds >= 0.9995 * size:
            return f"{seconds / size:.3g} {unit}"
    return f"{seconds * 1e6:.3g} µs"
