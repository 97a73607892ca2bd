"""Measure what `tune` gains for a black box on frozen features, on test rows.

    python benchmarks/tuning.py DATA [--species N] [--class-level] [--seeds 0 1 2]

It prints accuracies before and after interventions, with a column for each seed.
"""

import argparse
from dataclasses import replace

import pandas as pd
import torch

import conceptlever as cl

LABELLED_SHARE = 0.3
# With more concepts, ranking them afresh after every answer takes too long.
MOST_RANKED = 100


def with_few_labels(data: cl.ConceptData, seed: int) -> cl.ConceptData:
    """Training and validation rows alike lose their concept labels."""
    rows = data.rows("train", "val")
    rows = rows[torch.randperm(len(rows), generator=torch.Generator().manual_seed(seed))]
    dropped = rows[int(LABELLED_SHARE * len(rows)) :]
    return replace(data, concepts=data.concepts.index_fill(0, dropped, torch.nan))


def measure(data: cl.ConceptData, seed: int) -> dict[str, float]:
    def curve(model: cl.LeverModel, *shares: float, **options: object) -> pd.DataFrame:
        return cl.correction_curve(model, data, shares=shares, seed=seed, **options)

    black_box, few = cl.train(data, "blackbox", seed=seed), with_few_labels(data, seed)
    tuned = cl.tune(black_box, data, seed=seed)
    tuned_on_few = cl.tune(cl.train(few, "blackbox", seed=seed), few, seed=seed)
    plain, ours, theirs = curve(black_box, 0, 1), curve(tuned, 0, 0.5, 1), curve(tuned_on_few, 0, 1)
    # One question at a time, up to half as many as a random half takes.
    count = len(data.concept_set)
    steps = [n / count for n in range(1 + (count // 4 if count <= MOST_RANKED else 0))]
    guided = curve(tuned, *steps, policy="expected-change")["accuracy"]
    enough = [share for share, a in zip(steps, guided, strict=True) if a >= ours["accuracy"][1]]
    return {
        "black box": plain["accuracy"][0],
        "ceiling": plain["ceiling"][0],
        "black box, all set": plain["accuracy"][1],
        "tuned": ours["accuracy"][0],
        "tuned, half set": ours["accuracy"][1],
        "tuned, all set": ours["accuracy"][2],
        "tuned, all set, a tenth wrong": curve(tuned, 1, error_rate=0.1)["accuracy"][0],
        "tuned on 30%": theirs["accuracy"][0],
        "tuned on 30%, all set": theirs["accuracy"][1],
        "questions to match a random half": enough[0] * count if enough else float("nan"),
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("data")
    parser.add_argument("--species", type=int, help="For CUB, how many species to take.")
    parser.add_argument("--class-level", action="store_true")
    parser.add_argument("--seeds", type=int, nargs="+", default=[0, 1, 2])
    arguments = parser.parse_args()
    data = cl.load_data(
        arguments.data, species=arguments.species, class_level=arguments.class_level
    )
    table = pd.DataFrame({f"seed {seed}": measure(data, seed) for seed in arguments.seeds})
    table["mean"] = mean = table.mean(axis=1, skipna=False)
    closed = (mean - mean["black box"]) / (mean["ceiling"] - mean["black box"])
    table["gap closed"] = closed[closed.index.str.contains(" set")]
    print(f"{data}, {len(data.rows('test'))} test rows\n{table.round(3).to_string(na_rep='')}")


if __name__ == "__main__":
    main()
