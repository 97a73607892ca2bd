"""Compare a plain bottleneck model, SPECTRA, adversarial training and `harden`, on test rows.

    python benchmarks/hardening.py DATA OUT [--species 15] [--class-level] [--image-size 112]

Each finished run is kept in OUT, so the script can be stopped and started again, and processes
with other --seeds can share the folder. Every backbone is trained.
"""

import argparse
import json
from dataclasses import replace
from functools import cache
from pathlib import Path

import numpy as np
import torch

import conceptlever as cl
from conceptlever.data.inputs import TensorInputs
from conceptlever.files import write_text
from conceptlever.measure.key_figures import outcome_of

METHODS = ("plain", "spectra", "adversarial", "combined", "jacobian")


def run_seed(data: cl.ConceptData, seed: int, arguments: argparse.Namespace) -> None:
    @cache
    def plain() -> cl.LeverModel:
        return cl.train(data, train_backbone=True, seed=seed)

    for method in arguments.methods:
        if (path := arguments.out / f"{method}-{seed}.json").exists():
            continue
        if method == "plain":
            model = plain()
        elif method == "spectra":
            model = cl.train(data, "spectra", train_backbone=True, seed=seed)
        else:
            model = cl.harden(plain(), data, arguments.epsilon, method, seed=seed, show=False)
        outcome = outcome_of(model, data, "test", 2, arguments.rows, arguments.effort)
        write_text(path, json.dumps({key: part.tolist() for key, part in vars(outcome).items()}))


def figures(path: Path) -> np.ndarray:
    """A row that the attack never flipped counts as infinitely far, and so raises the median."""
    run = json.loads(path.read_text())
    shares = [100 * np.mean(run[key]) for key in ("right", "right_corrected")]
    return np.array([*shares, np.median(run["concept_distance"]), np.median(run["input_distance"])])


def table(out: Path) -> str:
    runs = {
        m: {p.stem.split("-")[1]: figures(p) for p in sorted(out.glob(f"{m}-*"))} for m in METHODS
    }
    lines = [
        "| training | seeds | accuracy, % | corrected, % | concept distance | input distance "
        "| accuracy against plain, by seed | input distance against plain, by seed |",
        "|---" * 8 + "|",
    ]
    for method, by_seed in runs.items():
        if not by_seed:
            continue
        mean = np.mean(list(by_seed.values()), axis=0)
        paired = [(by_seed[s], runs["plain"][s]) for s in by_seed if s in runs["plain"]]
        paired = paired if method != "plain" else []
        cells = [method, str(len(by_seed)), *(f"{v:.1f}" for v in mean[:2])]
        cells += [f"{value:.3g}" for value in mean[2:]]
        cells.append(", ".join(f"{ours[0] - plain[0]:+.1f}" for ours, plain in paired))
        cells.append(", ".join(f"{ours[3] / plain[3]:.2f}×" for ours, plain in paired))
        lines.append(f"| {' | '.join(cells)} |")
    return "\n".join(lines)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("data")
    parser.add_argument("out", type=Path)
    parser.add_argument("--species", type=int)
    parser.add_argument("--class-level", action="store_true")
    parser.add_argument("--image-size", type=int)
    parser.add_argument("--epsilon", type=float, help="by default, harden's own choice")
    parser.add_argument("--seeds", type=int, nargs="*", default=[0, 1, 2])
    parser.add_argument("--methods", nargs="*", choices=METHODS, default=METHODS[:4])
    parser.add_argument("--rows", type=int, default=400, help="correct rows to attack")
    parser.add_argument("--effort", type=int, default=100, help="passes for each attacked row")
    arguments = parser.parse_args()
    options = {key: getattr(arguments, key) for key in ("species", "class_level", "image_size")}
    if arguments.seeds:
        data = cl.load_data(arguments.data, **options)
        decoded = data.inputs.take(torch.arange(len(data)))
        data = replace(data, inputs=TensorInputs(decoded, data.inputs.bounds))
        for seed in arguments.seeds:
            run_seed(data, seed, arguments)
    print(table(arguments.out))


if __name__ == "__main__":
    main()
