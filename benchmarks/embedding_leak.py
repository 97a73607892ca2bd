"""Why does a concept embedding model gain less from corrections than a bottleneck?

    python benchmarks/embedding_leak.py DATA [--seed 0]

Its head sees vectors that are made from the input, and a correction only chooses among them. This
prints accuracies in per cent, on test rows unless it says otherwise.
"""

import argparse

import torch
from torch import Tensor

import conceptlever as cl
from conceptlever.metrics.evaluation import Evaluation
from conceptlever.models.state import take


def percent(hits: Tensor) -> float:
    return round(100 * float(hits.double().mean()), 1)


def measure(data: cl.ConceptData, seed: int) -> dict[str, float]:
    model = cl.train(data, "cem", seed=seed)
    train, test = (Evaluation.of(model, data, split) for split in ("train", "test"))

    def corrected(state: dict[str, Tensor]) -> Tensor:
        return model.decide(model.edit(state, test.truth)).argmax(1) == test.labels

    # For each test row, a random one of another class.
    torch.manual_seed(seed)
    differs = test.labels[:, None] != test.labels
    others = (torch.rand(differs.shape) * differs).argmax(1)
    mean_vectors = train.state["vectors"].mean(0).expand_as(test.state["vectors"])
    tuned = cl.correction_curve(cl.tune(model, data, seed=seed), data, shares=[1])
    return {
        "unedited, on training rows": percent(train.correct),
        "unedited": percent(test.correct),
        "corrected": percent(corrected(test.state)),
        "corrected, where it was wrong": percent(corrected(test.state)[~test.correct]),
        "corrected, with another class's vectors": percent(corrected(take(test.state, others))),
        "corrected, with the mean vectors": percent(
            corrected(test.state | {"vectors": mean_vectors})
        ),
        "corrected, after tune": round(100 * tuned["accuracy"][0], 1),
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("data")
    parser.add_argument("--seed", type=int, default=0)
    given = parser.parse_args()
    for name, value in measure(cl.load_data(given.data), given.seed).items():
        print(f"{name}: {value}")


if __name__ == "__main__":
    main()
