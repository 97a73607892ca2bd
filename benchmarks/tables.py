"""Time `conceptlever inspect` on made-up tables of 300 concepts, with ten times the rows each time.

    python benchmarks/tables.py [--rows 20000 200000] [--format csv] [--cells yes/no]

Each run is a process of its own, so start-up counts. The exit status is 1 if 200,000 rows take
15 s or more of processor time, or if time or memory grow faster than the rows by over a fifth.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from itertools import pairwise
from pathlib import Path

import numpy as np

CONCEPTS, INPUTS, CLASSES = 300, 8, 10
CELLS = {
    "yes/no": ["yes", "no", "no", ""],
    "0/1": ["1", "0", "0", ""],
    "soft": [f"{k / 1000:.3f}" for k in range(1001)],
}
SLOWEST = 15.0


def write_table(path: Path, rows: int, cells: str) -> None:
    import pyarrow as pa
    from pyarrow import csv, parquet

    random, words = np.random.default_rng(0), pa.array(CELLS[cells])
    columns = {"id": np.arange(rows), "label": random.integers(CLASSES, size=rows)}
    columns |= {f"x{k}": random.normal(size=rows).round(5) for k in range(INPUTS)}
    columns |= {
        f"c{k}": words.take(random.integers(len(words), size=rows)) for k in range(CONCEPTS)
    }
    if path.suffix == ".parquet":
        parquet.write_table(pa.table(columns), path)
    else:
        csv.write_csv(pa.table(columns), path, csv.WriteOptions(quoting_style="none"))


def inspect(path: Path, rows: int) -> tuple[float, float, float]:
    """Seconds on the clock, seconds of processor time, and peak memory in GB."""
    command = [sys.executable, "-m", "conceptlever", "inspect", str(path), "--json"]
    start = time.perf_counter()
    with subprocess.Popen(command, stdout=subprocess.PIPE) as process:
        summary = json.load(process.stdout)
        usage = os.wait4(process.pid, 0)[2]
    if (summary["rows"], len(summary["concepts"])) != (rows, CONCEPTS):
        raise SystemExit(f"{path} was misread.")
    return time.perf_counter() - start, usage.ru_utime + usage.ru_stime, usage.ru_maxrss / 1e6


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--rows", type=int, nargs="+", default=[20_000, 200_000])
    parser.add_argument("--format", choices=["csv", "parquet"], default="csv")
    parser.add_argument("--cells", choices=list(CELLS), default="yes/no")
    arguments = parser.parse_args()
    costs = {}
    print("     rows  file MB  clock s  processor s  memory GB")
    for rows in arguments.rows:
        with tempfile.TemporaryDirectory() as folder:
            path = Path(folder) / f"table.{arguments.format}"
            # Written by another process, since a child's peak memory starts at its parent's.
            with ProcessPoolExecutor(1) as pool:
                pool.submit(write_table, path, rows, arguments.cells).result()
            clock, seconds, memory = inspect(path, rows)
            size = path.stat().st_size / 1e6
        costs[rows] = np.array([seconds, memory])
        print(f"{rows:9,} {size:8.0f} {clock:8.1f} {seconds:12.1f} {memory:10.2f}", flush=True)
    steep = any((costs[b] / costs[a] > 1.2 * b / a).any() for a, b in pairwise(costs))
    return int(steep or costs.get(200_000, [0])[0] >= SLOWEST)


if __name__ == "__main__":
    sys.exit(main())
