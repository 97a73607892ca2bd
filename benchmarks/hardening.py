"""Compare a plain bottleneck model, SPECTRA, adversarial training and `harden`, on test rows.

    python benchmarks/hardening.py DATA OUT [--species 15] [--class-level] [--image-size 112]

Each model and its figures are kept in OUT, so the script can be stopped and started again, and
processes with other --seeds can share the folder. Every backbone is trained. With no seeds it only
prints the tables.
"""

import argparse
import json
from dataclasses import replace
from pathlib import Path

import numpy as np
import torch

import conceptlever as cl
from conceptlever.auditing.key_figures import outcome_of
from conceptlever.auditing.measurements import Measurements
from conceptlever.data.inputs.base import TensorInputs
from conceptlever.metrics.intervals import mean_of
from conceptlever.runtime.files import write_text

METHODS = ("plain", "spectra", "adversarial", "combined", "jacobian")

Run = dict[str, np.ndarray]


def model_of(
    method: str, data: cl.ConceptData, seed: int, given: argparse.Namespace
) -> cl.LeverModel:
    if not (folder := given.out / f"{method}-{seed}").exists():
        if method in ("plain", "spectra"):
            kind = "cbm" if method == "plain" else method
            model = cl.train(data, kind, train_backbone=True, epochs=given.epochs, seed=seed)
        else:
            plain = model_of("plain", data, seed, given)
            model = cl.harden(plain, data, given.epsilon, method, seed=seed, show=False)
        model.save(folder)
    return cl.load(folder)


def run_seed(data: cl.ConceptData, seed: int, given: argparse.Namespace) -> None:
    for method in given.methods:
        if not (path := given.out / f"{method}-{seed}.json").exists():
            model = model_of(method, data, seed, given)
            outcome = outcome_of(Measurements.of(model, data), None, given.rows, given.effort)
            write_text(path, json.dumps({k: part.tolist() for k, part in vars(outcome).items()}))


def read_runs(out: Path, method: str) -> dict[str, Run]:
    """By seed. A row that the attack never flipped is infinitely far, and so raises the median."""
    paths = {path.stem.split("-")[1]: path for path in sorted(out.glob(f"{method}-*.json"))}
    return {
        seed: {key: np.array(part, float) for key, part in json.loads(path.read_text()).items()}
        for seed, path in paths.items()
    }


def print_means(runs: dict[str, dict[str, Run]]) -> None:
    print("| training | seeds | accuracy | corrected | concept distance | input distance |")
    print("|---" * 6 + "|")
    for method, by_seed in runs.items():
        cells = [method, str(len(by_seed))]
        for key in ("right", "right_corrected"):
            cells.append(f"{np.mean([run[key] for run in by_seed.values()]):.1%}")
        for key in ("concept_distance", "input_distance"):
            cells.append(f"{np.mean([np.median(run[key]) for run in by_seed.values()]):.3g}")
        print(f"| {' | '.join(cells)} |")


def ratio_interval(pairs: list[tuple[Run, Run]]) -> str:
    """A 95% bootstrap interval. The seeds attack nearly the same rows, which therefore cannot
    be pooled: each end is the mean of the seeds' own."""
    random = np.random.default_rng(0)

    def medians(run: Run) -> np.ndarray:
        distances = run["input_distance"]
        return np.median(random.choice(distances, (2000, len(distances))), axis=1)

    ends = [np.quantile(medians(ours) / medians(base), (0.025, 0.975)) for ours, base in pairs]
    return "{:.1f} to {:.1f}".format(*np.mean(ends, axis=0))


def print_differences(runs: dict[str, dict[str, Run]]) -> None:
    """Each seed against the same seed's plain model. The intervals are over test rows."""
    print("\n| against plain | accuracy, points | by seed | input distance | by seed |")
    print("|---" * 5 + "|")
    plain = runs.get("plain", {})
    for method, by_seed in runs.items():
        pairs = [(run, plain[seed]) for seed, run in by_seed.items() if seed in plain]
        if method == "plain" or not pairs:
            continue
        gains = np.array([100 * (ours["right"] - base["right"]) for ours, base in pairs])
        gain = mean_of(torch.from_numpy(gains.mean(0)))
        medians = np.array([[np.median(run["input_distance"]) for run in pair] for pair in pairs])
        reach = "" if gain.low is None else f" ({gain.low:+.1f} to {gain.high:+.1f})"
        cells = (
            f"{gain.value:+.1f}{reach}",
            ", ".join(f"{value:+.1f}" for value in gains.mean(1)),
            f"{np.divide(*medians.mean(0)):.2f}× ({ratio_interval(pairs)})",
            ", ".join(f"{ours / base:.2f}" for ours, base in medians),
        )
        print(f"| {method} | {' | '.join(cells)} |")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("data")
    parser.add_argument("out", type=Path)
    parser.add_argument("--species", type=int)
    parser.add_argument("--class-level", action="store_true")
    parser.add_argument("--image-size", type=int)
    parser.add_argument("--epochs", type=int, help="of the plain model and of SPECTRA")
    parser.add_argument("--epsilon", type=float, help="by default, harden's own choice")
    parser.add_argument("--seeds", type=int, nargs="*", default=[0, 1, 2])
    parser.add_argument("--methods", nargs="*", choices=METHODS, default=METHODS[:4])
    parser.add_argument("--rows", type=int, default=400, help="correct rows to attack")
    parser.add_argument("--effort", type=int, default=100, help="passes for each attacked row")
    given = parser.parse_args()
    options = {key: getattr(given, key) for key in ("species", "class_level", "image_size")}
    if given.seeds:
        data = cl.load_data(given.data, **options)
        decoded = data.inputs.take(torch.arange(len(data)))
        data = replace(data, inputs=TensorInputs(decoded, data.inputs.bounds))
        for seed in given.seeds:
            run_seed(data, seed, given)
    runs = {method: by_seed for method in METHODS if (by_seed := read_runs(given.out, method))}
    print_means(runs)
    print_differences(runs)


if __name__ == "__main__":
    main()
