"""Compare `fewest_wrong_answers` with trying every set of answers, on a tuned black box.

    python benchmarks/wrong_answers.py DATA [--rows 40]

Each test row is steered to every other class. The data must have few concepts, as WBCAtt has.
"""

import argparse
import time
from itertools import product

import torch
from torch import Tensor

import conceptlever as cl


def every_set(model: cl.LeverModel) -> list[Tensor]:
    """The edits of all sets of answers, by their size."""
    concepts = model.concept_set
    values = torch.cartesian_prod(*(torch.arange(-1, len(c.values)) for c in concepts))
    edits = torch.full((len(values), concepts.width), torch.nan)
    for concept, value in zip(concepts, values.T, strict=True):
        columns = torch.eye(len(concept.values))[value, -len(concept.columns) :]
        edits[:, concept.columns] = columns.where(value[:, None] >= 0, torch.nan)
    return [edits[(values >= 0).sum(1) == size] for size in range(len(concepts) + 1)]


@torch.no_grad()
def brute_force(model: cl.LeverModel, state: dict[str, Tensor]) -> Tensor:
    """The fewest answers that give each row each class (N x C)."""
    sets, fewest = every_set(model), torch.full_like(model.decide(state), torch.inf)
    for row, (size, edits) in product(range(len(fewest)), enumerate(sets)):
        for block in edits.split(4096):
            if fewest[row].isfinite().all():
                break
            copies = {key: value[[row] * len(block)] for key, value in state.items()}
            reached = model.decide(model.edit(copies, block)).argmax(1).unique()
            fewest[row, reached] = fewest[row, reached].clamp(max=size)
    return fewest


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("data")
    parser.add_argument("--rows", type=int, default=40)
    arguments = parser.parse_args()
    data = cl.load_data(arguments.data)
    model = cl.tune(cl.train(data, "blackbox"), data).eval()
    with torch.no_grad():
        state = model.encode(data.inputs.take(data.rows("test")[: arguments.rows]))
    fewest, start = brute_force(model, state), time.process_time()
    found = [cl.fewest_wrong_answers(model, state, name) for name in model.classes]
    seconds, other = time.process_time() - start, fewest > 0
    count = torch.stack([each.count for each in found], 1)[other]
    exact, fewest = torch.stack([each.exact for each in found], 1)[other], fewest[other]
    print(
        f"{len(count)} targets in {seconds:.1f} CPU-seconds, {fewest.isfinite().sum()} reachable. "
        f"Missed: {(count.isinf() & fewest.isfinite()).sum()}. "
        f"Overcounted: {(count.isfinite() & (count > fewest)).sum()}. Proven: {exact.sum()}."
    )


if __name__ == "__main__":
    main()
