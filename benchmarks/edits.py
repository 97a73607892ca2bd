"""Time `edit_representation` against Adam on the same objective, on one CPU thread.

    python benchmarks/edits.py REFERENCE_NPZ

The file holds a probe (`W`, `b`), a problem (`z`, `c_prime`, `mask`, `lam`) and its optimum
(`z_exact`). The exit status is 1 if the edit misses the required accuracy or speed.
"""

import argparse
import sys
import time
from collections.abc import Callable

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from conceptlever.solvers.edit import edit_representation

ADAM_STEPS = 1435
LARGEST_GAP = 1e-5
LEAST_RATIO = 25


def best_time(run: Callable[[], Tensor], repeats: int) -> tuple[float, Tensor]:
    """The least processor time of several runs, and the result."""
    seconds = []
    for _ in range(repeats):
        start = time.process_time()
        result = run()
        seconds.append(time.process_time() - start)
    return min(seconds), result


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("reference", help="the .npz file with the problem and its optimum")
    parser.add_argument("--repeats", type=int, default=3, help="runs of Adam; the edit gets 5 each")
    arguments = parser.parse_args()
    torch.set_num_threads(1)

    with np.load(arguments.reference) as case:
        names = "z", "W", "b", "c_prime", "mask", "z_exact"
        z, weight, bias, wanted, mask, exact = (torch.from_numpy(case[name]) for name in names)
        strength = 2 * z.shape[1] * float(case["lam"]) / len(weight)
    values = wanted.masked_fill(mask == 0, torch.nan)

    def objective(edited: Tensor) -> Tensor:
        start, w, b, target, used = (t.to(edited.dtype) for t in (z, weight, bias, wanted, mask))
        logits = F.linear(edited, w, b)
        loss = F.binary_cross_entropy_with_logits(logits, target, used, reduction="none")
        return (edited - start).norm(dim=1) + strength * loss.sum(1)

    def adam() -> Tensor:
        edited = z.clone().requires_grad_()
        optimiser = torch.optim.Adam([edited], lr=0.01)
        for _ in range(ADAM_STEPS):
            optimiser.zero_grad()
            objective(edited).sum().backward()
            optimiser.step()
        return edited.detach()

    def worst_gap(edited: Tensor) -> float:
        return (objective(edited.double()) - objective(exact.double())).max().item()

    adam_seconds, by_adam = best_time(adam, arguments.repeats)
    seconds, edited = best_time(
        lambda: edit_representation(z, weight, bias, values, strength).z, 5 * arguments.repeats
    )
    ratio, gap = adam_seconds / seconds, worst_gap(edited)
    print(f"{len(z)} rows, d = {z.shape[1]}, K = {len(weight)}, strength {strength:.2f}")
    for name, spent, result in (
        (f"Adam, {ADAM_STEPS} steps", adam_seconds, by_adam),
        ("edit_representation", seconds, edited),
    ):
        print(f"{name:20} {spent * 1e3:7.1f} ms   worst gap {worst_gap(result):.1e}")
    print(f"ratio {ratio:.1f} (required: {LEAST_RATIO}, with a gap of at most {LARGEST_GAP:.0e})")
    return 0 if ratio >= LEAST_RATIO and gap <= LARGEST_GAP else 1


if __name__ == "__main__":
    sys.exit(main())
