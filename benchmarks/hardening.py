"""Compare `harden` with a plain model, a control, adversarial training and SPECTRA, on test rows.

    python benchmarks/hardening.py DATA OUT [--species 15] [--class-level] [--image-size 112]

Each method starts from the plain model of the same seed, and has `harden`'s steps and learning
rates. The control has these steps without any attack. Each model and its figures are kept in OUT,
so the script can be stopped and started again, and processes with other --seeds can share the
folder. With no seeds it only prints the tables.

Further --methods:
    jacobian  `harden`'s method of that name.
    budgeted  `adversarial` within an accuracy budget of two points. Its time is the blending's.
    anchored  The default method, with PGD in place of the replayed attack.
    brief     The default method, for --brief-epochs.
    pgd       The default method's loss with PGD, and with nothing else for pretrained networks.
"""

import argparse
import json
import time
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np
import torch

import conceptlever as cl
from conceptlever.attacks.inputs.grid.one_level import flip_within_one_level
from conceptlever.auditing.key_figures import outcome_of
from conceptlever.auditing.measurements import Measurements
from conceptlever.data.inputs.base import TensorInputs
from conceptlever.fitting.schedule import Schedule, epochs_for
from conceptlever.fitting.training_set import TrainingSet
from conceptlever.methods.hardening.budget import hardest_within
from conceptlever.methods.recipes.adversarial import AdversarialTraining, CombinedDefence
from conceptlever.metrics.intervals import mean_of
from conceptlever.runtime.files import write_text


class SameScheduleSpectra(cl.Spectra):
    def schedule(self, usual: Schedule, epochs: int | None) -> Schedule:
        return usual


class OrdinaryPgd(CombinedDefence):
    """300 steps at a learning rate of 6e-4."""

    def fit(self, model: cl.LeverModel, training: TrainingSet, schedule: Schedule) -> cl.LeverModel:
        epochs = epochs_for(300, len(training.train), 32)
        return super().fit(model, training, Schedule(epochs, 6e-4, 32, 0.05, warmup=epochs / 10))


RECIPES = {
    "combined": "combined",
    "control": AdversarialTraining(epsilon=1, steps=0, corrections=True),  # epsilon goes unused
    "adversarial": "adversarial",
    "spectra": SameScheduleSpectra(),
    "jacobian": "jacobian",
    "anchored": CombinedDefence(anchor=1.25, damping=True),
    "brief": "combined",
    "pgd": OrdinaryPgd(),
}
METHODS = ("plain", *RECIPES, "budgeted")

Run = dict[str, np.ndarray]


def model_of(
    method: str, data: cl.ConceptData, seed: int, given: argparse.Namespace
) -> cl.LeverModel:
    if not (folder := given.out / f"{method}-{seed}").exists():
        if method == "plain":
            settings = {"epochs": given.epochs, "learning_rate": given.learning_rate}
            make = partial(cl.train, data, "cbm", train_backbone=True, seed=seed, **settings)
        elif method == "budgeted":
            ends = (model_of(end, data, seed, given) for end in ("plain", "adversarial"))
            make = partial(hardest_within, 0.02, *ends, data)
        else:
            plain = model_of("plain", data, seed, given)
            epochs = given.brief_epochs if method == "brief" else None
            make = partial(
                cl.harden,
                plain,
                data,
                given.epsilon,
                RECIPES[method],
                epochs=epochs,
                seed=seed,
                show=False,
            )
        start = time.process_time()
        model = make()
        write_text(folder.with_suffix(".seconds"), f"{time.process_time() - start:.0f}", True)
        model.save(folder)
    return cl.load(folder)


def run_seed(data: cl.ConceptData, seed: int, given: argparse.Namespace) -> None:
    test = data.rows("test")
    test = test[torch.randperm(len(test), generator=torch.Generator().manual_seed(0))[: given.rows]]
    for method in given.methods:
        if not (path := given.out / f"{method}-{seed}.json").exists():
            model = model_of(method, data, seed, given)
            outcome = outcome_of(Measurements.of(model, data), None, given.rows, given.effort)
            flips = flip_within_one_level(model, data.inputs.take(test), data.labels[test])
            seconds = torch.tensor(float(path.with_suffix(".seconds").read_text()))
            parts = vars(outcome) | {"right_at_one_level": flips.distance.isinf(), "time": seconds}
            write_text(path, json.dumps({key: part.tolist() for key, part in parts.items()}))


def read_runs(out: Path, method: str) -> dict[str, Run]:
    """By seed. A row that the attack never flipped is infinitely far, and so raises the median."""
    paths = {path.stem.split("-")[1]: path for path in sorted(out.glob(f"{method}-*.json"))}
    return {
        seed: {key: np.array(part, float) for key, part in json.loads(path.read_text()).items()}
        for seed, path in paths.items()
    }


def print_means(runs: dict[str, dict[str, Run]]) -> None:
    names = ("accuracy", "corrected", "at one grey level", "concept distance", "input distance")
    print(f"| training | seeds | {' | '.join(names)} | CPU minutes |")
    print("|---" * 8 + "|")
    for method, by_seed in runs.items():
        cells = [method, str(len(by_seed))]
        for key in ("right", "right_corrected", "right_at_one_level"):
            cells.append(f"{np.mean([run[key] for run in by_seed.values()]):.1%}")
        for key in ("concept_distance", "input_distance"):
            cells.append(f"{np.mean([np.median(run[key]) for run in by_seed.values()]):.3g}")
        cells.append(f"{np.mean([run['time'] for run in by_seed.values()]) / 60:.1f}")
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


def print_differences(runs: dict[str, dict[str, Run]], baseline: str) -> None:
    """Each seed against the same seed's baseline. The intervals are over test rows."""
    print(f"\n| against {baseline} | accuracy, points | by seed | input distance | by seed |")
    print("|---" * 5 + "|")
    base_runs = runs.get(baseline, {})
    for method, by_seed in runs.items():
        pairs = [(run, base_runs[seed]) for seed, run in by_seed.items() if seed in base_runs]
        if method in ("plain", baseline) or not pairs:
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
    parser.add_argument("--epochs", type=int, help="of the plain model")
    parser.add_argument("--learning-rate", type=float, help="of the plain model")
    parser.add_argument("--epsilon", type=float, help="in place of each method's default")
    parser.add_argument("--brief-epochs", type=int, default=5)
    parser.add_argument("--seeds", type=int, nargs="*", default=[0, 1, 2])
    parser.add_argument("--methods", nargs="*", choices=METHODS, default=METHODS[:5])
    parser.add_argument("--rows", type=int, default=100, help="correct rows to attack")
    parser.add_argument("--effort", type=int, default=60, help="passes for each attacked row")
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
    for baseline in ("plain", "control"):
        print_differences(runs, baseline)


if __name__ == "__main__":
    main()
