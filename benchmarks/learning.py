"""Shift the stain of WBCAtt's images, and see how much `learn` wins back from reviewed cases.

    python benchmarks/learning.py WBCATT_FOLDER OUT [--seeds 0 1 2] [--strengths 1 2]

A small CNN learns from the cells as they are. It is kept in OUT, and used again. Of the shifted
test rows, 200 are reviewed, with the true concepts as answers, and the others are scored.
"""

import argparse
from pathlib import Path

import pandas as pd
import torch
from shortcuts import clean_and_painted, model_of
from torch import Tensor

import conceptlever as cl

# The change in red, green and blue, at a strength of 1.
STAIN, REVIEWED = (0.0, -0.07, 0.04), 200


def shifted(x: Tensor, strength: float) -> Tensor:
    return (x * (1 + strength * torch.tensor(STAIN))[:, None, None]).clamp(0, 1)


def scores(
    model: cl.LeverModel, data: cl.ConceptData, rows: Tensor, strength: float
) -> dict[str, float]:
    """The accuracies of the classes and of the concepts, in per cent."""
    found, x, concepts = {}, data.inputs.take(rows), model.concept_set
    for name, inputs in (("unshifted", x), ("shifted", shifted(x, strength))):
        predicted = model.predict(inputs)
        read, true = (
            concepts.best_answers(concepts.to_value_probabilities(values))[1]
            for values in (predicted.concepts, data.concepts[rows])
        )
        found[name] = predicted.logits.argmax(1) == data.labels[rows]
        found[f"concepts, {name}"] = read == true
    return {name: 100 * float(right.float().mean()) for name, right in found.items()}


def measure(model: cl.LeverModel, data: cl.ConceptData, seed: int, strength: float) -> list[dict]:
    test = data.rows("test")
    test = test[torch.randperm(len(test), generator=torch.Generator().manual_seed(seed))]
    reviewed, others = test[:REVIEWED], test[REVIEWED:]
    x, answers = shifted(data.inputs.take(reviewed), strength), data.concepts[reviewed]
    models = {"before": model}
    for name, labels in (("answers", None), ("answers and classes", data.labels[reviewed])):
        models[name] = cl.learn(model, data, x, answers, labels, seed=seed)
    return [
        {"strength": strength, "model": name, "seed": seed, **scores(one, data, others, strength)}
        for name, one in models.items()
    ]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("data")
    parser.add_argument("out", type=Path)
    parser.add_argument("--seeds", type=int, nargs="+", default=[0, 1, 2])
    parser.add_argument("--strengths", type=float, nargs="+", default=[1, 2])
    arguments, records = parser.parse_args(), []
    data, _ = clean_and_painted(arguments.data, 0)
    for strength in arguments.strengths:
        for seed in arguments.seeds:
            model = model_of(arguments.out / f"unpainted-{seed}", data, data, seed)
            records += measure(model, data, seed, strength)
    table = pd.DataFrame(records)
    print(table.round(2).to_string())
    for strength, part in table.drop(columns="seed").groupby("strength"):
        means = part.groupby("model", sort=False).mean()
        before = means.loc["before"]
        means["won back"] = (
            100 * (means.shifted - before.shifted) / (before.unshifted - before.shifted)
        )
        print(f"\nMeans at strength {strength:g}\n{means.round(2).to_string()}")


if __name__ == "__main__":
    main()
