"""Time edits through a real `conceptlever serve`, and check that many clients lose nothing.

    python benchmarks/page.py MODEL DATA

Each edit is timed at the client, from sending it to having parsed the reply, and so includes the
write to disk. The exit status is 1 if a lone client's 95th percentile is 50 ms or more, if a
request fails, or if a correction is missing after the server was killed and started again.
"""

import argparse
import csv
import io
import random
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import httpx

LONGEST_MS = 50
EDITS_A_CASE = 20
CLIENTS = 20
SHARED_CASES = 4


@contextmanager
def served(model: str, data: str, store: Path) -> Iterator[str]:
    """The API's address. At the end the server is killed, with no chance to tidy up."""
    command = [sys.executable, "-m", "conceptlever", "serve", model, "--data", data]
    command += ["--port", "0", "--corrections", str(store)]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as server:
        try:
            link = server.stdout.readline().strip()
            yield f"{link}api" if link else sys.exit("The server did not start.")
        finally:
            server.kill()


def get(url: str, **query: Any) -> Any:
    return httpx.get(url, params=query, timeout=600, trust_env=False).raise_for_status().json()


def edit(api: str, edits: list[tuple[dict, dict]], seed: int = 0) -> tuple[list[float], dict]:
    """Answer each (case, concept) at random. Returns milliseconds, and the answers accepted."""
    times, given, choose = [], {}, random.Random(seed).choice
    with httpx.Client(headers={"Author": str(seed)}, timeout=60, trust_env=False) as client:
        for case, concept in edits:
            answers, start = {concept["name"]: choose(concept["values"])}, time.perf_counter()
            with suppress(httpx.HTTPError):
                reply = client.patch(f"{api}/cases/{case['id']}/answers", json={"answers": answers})
                given[case["title"], concept["name"]] = answers[concept["name"]]
                reply.raise_for_status().json()
                times.append(1000 * (time.perf_counter() - start))
    return times, given


def report(title: str, times: list[float], sent: int) -> float:
    high = statistics.quantiles(times, n=20)[-1]
    print(
        f"{title}: {sent} edits, {sent - len(times)} failed, "
        f"median {statistics.median(times):.1f} ms, 95th percentile {high:.1f} ms"
    )
    return high


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("model", help="a model folder")
    parser.add_argument("data", help="its data")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        setting = (arguments.model, arguments.data, Path(folder) / "corrections.sqlite")
        with served(*setting) as api:
            while (listed := get(f"{api}/cases", limit=40))["progress"]:
                time.sleep(0.5)
            about, cases, sample = get(f"{api}/about"), listed["cases"], random.Random(0).sample
            concepts = about["concepts"]
            each = min(EDITS_A_CASE, len(concepts))
            plan = [(case, c) for case in cases[:25] for c in sample(concepts, each)]
            times, given = edit(api, plan)
            alone, failed = report("One client", times, len(plan)), len(plan) - len(times)

            # The clients work on the same few cases, each on concepts of its own.
            pairs = [(case, c) for case in cases[-SHARED_CASES:] for c in concepts[:150]]
            with ThreadPoolExecutor(CLIENTS) as pool:
                runs = list(pool.map(lambda k: edit(api, pairs[k::CLIENTS], k), range(CLIENTS)))
            times = [ms for part, _ in runs for ms in part]
            report(f"{CLIENTS} clients", times, len(pairs))
            failed += len(pairs) - len(times)
            given |= {key: value for _, part in runs for key, value in part.items()}

            if about["kind"] != "text":
                plan = [(case, c) for case in cases[25:30] for c in sample(concepts, each)]
                with ThreadPoolExecutor(1) as pool:
                    url = f"{api}/cases/{cases[0]['id']}/attack"
                    attack = pool.submit(httpx.post, url, timeout=600, trust_env=False)
                    times, more = edit(api, plan)
                    during = "during" if not attack.done() else "partly during"
                report(f"One client, {during} an attack", times, len(plan))
                failed += len(plan) - len(times) + attack.result().is_error
                given |= more
        with served(*setting) as api:
            table = httpx.get(f"{api}/corrections.csv", timeout=600, trust_env=False).content
    saved = {row["input"]: row for row in csv.DictReader(io.StringIO(table.decode("utf-8-sig")))}
    lost = sum(saved.get(case, {}).get(name) != value for (case, name), value in given.items())
    print(f"After a kill and a restart: {lost} of {len(given)} corrections lost")
    return int(alone >= LONGEST_MS or failed > 0 or lost > 0)


if __name__ == "__main__":
    sys.exit(main())
