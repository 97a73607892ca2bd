"""Time boxed, targeted flips against DAQP on one thread, on a 200 x 312 head fitted to CUB.

    python benchmarks/flips.py CUB_ATTRIBUTES_NPZ [--cuda]

With `--cuda`, time every test row's flip to every other class on the GPU instead, and check a
sample against the CPU's kernel.

The file holds `attributes` (images x 312, 0 or 1), `class_id` (from 1), `is_train`, and
`class_attributes` (200 x 312, in per cent).
"""

import argparse
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path

import daqp
import numpy as np
import torch
from sklearn.linear_model import LogisticRegression
from threadpoolctl import threadpool_limits

from conceptlever.solvers.flip import smallest_flip

MARGIN = 1e-6
REQUIRED_RATIO, REQUIRED_AGREEMENT = 20, 1e-6
REQUIRED_CUDA_SECONDS = 2


def cub_head(path: Path) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Weight, bias and test concepts. A row is halfway between an image and its class."""
    data = np.load(path)
    labels, train = data["class_id"] - 1, data["is_train"]
    concepts = (data["attributes"] + data["class_attributes"][labels] / 100) / 2
    head = LogisticRegression(max_iter=200).fit(concepts[train], labels[train])
    return np.ascontiguousarray(head.coef_), head.intercept_, concepts[~train]


def daqp_flips(
    weight: np.ndarray, bias: np.ndarray, concepts: np.ndarray, targets: np.ndarray, warm: bool
) -> np.ndarray:
    """One workspace for each target, whose rows change only the bounds.

    The box is given as simple bounds. With `warm`, a row starts from the last one's active set.
    """
    k = weight.shape[1]
    sense = None if warm else np.zeros(k + len(weight) - 1, dtype=np.intc)
    logits, deltas = concepts @ weight.T + bias, np.empty_like(concepts)
    for target in np.unique(targets):
        others = np.arange(len(weight)) != target
        model = None
        for row in np.flatnonzero(targets == target):
            needs = logits[row, others] - logits[row, target] + MARGIN
            lower = np.concatenate([-concepts[row], needs])
            upper = np.concatenate([1 - concepts[row], np.full(len(needs), 1e30)])
            if model is None:
                model = daqp.Model()
                model.setup(np.eye(k), np.zeros(k), weight[target] - weight[others], upper, lower)
                model.settings = {"primal_tol": 1e-9}
            else:
                model.update(bupper=upper, blower=lower, sense=sense)
            deltas[row], _, flag, _ = model.solve()
            if flag < 1:
                raise RuntimeError(f"DAQP ended with flag {flag} on row {row}.")
    return deltas


def timed(run: Callable[[], np.ndarray]) -> tuple[float, np.ndarray]:
    start = time.process_time()
    result = run()
    return time.process_time() - start, result


def on_cuda(weight: np.ndarray, bias: np.ndarray, concepts: np.ndarray, repeats: int) -> bool:
    """Whether all flips take under `REQUIRED_CUDA_SECONDS`, and a sample agrees with the kernel."""
    passed = True
    for dtype, agreement in ((torch.float32, 1e-5), (torch.float64, 1e-9)):
        w, b, rows = (torch.tensor(a, dtype=dtype, device="cuda") for a in (weight, bias, concepts))
        others = torch.arange(len(w), device="cuda") != (rows @ w.T + b).argmax(1, keepdim=True)
        row, target = others.nonzero().unbind(1)
        pairs, seconds = rows[row], []
        torch.cuda.reset_peak_memory_stats()
        for _ in range(1 + repeats):
            torch.cuda.synchronize()
            start = time.perf_counter()
            flip = smallest_flip(w, b, pairs, target)
            torch.cuda.synchronize()
            seconds.append(time.perf_counter() - start)
        sample = np.random.default_rng(0).choice(len(pairs), 20_000)
        kernel = smallest_flip(w.cpu(), b.cpu(), pairs[sample].cpu(), target[sample].cpu())
        difference = max(
            (flip.delta[sample].cpu() - kernel.delta).norm(dim=1).max().item(),
            (flip.lower_bound[sample].cpu() - kernel.lower_bound).abs().max().item(),
        )
        same, median = (flip.status[sample] == kernel.status).all(), np.median(seconds[1:])
        print(
            f"{torch.cuda.get_device_name()}, {dtype}, {len(rows)} x {len(w) - 1} flips: "
            f"{median:.2f} s (median of {repeats}; the first call took {seconds[0]:.2f} s), "
            f"peak {torch.cuda.max_memory_allocated() / 1e9:.1f} GB, "
            f"{(flip.status == 'solved').sum()} of {len(pairs)} solved. On {len(sample)} of them, "
            f"{'the same' if same else 'OTHER'} statuses as the kernel's, "
            f"and a largest difference of {difference:.1e}."
        )
        passed &= bool(same and difference <= agreement and median < REQUIRED_CUDA_SECONDS)
    return passed


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("attributes", type=Path, metavar="CUB_ATTRIBUTES_NPZ")
    parser.add_argument("--rows", type=int, default=1000)
    parser.add_argument("--targets", type=int, default=10, help="how many classes the rows aim at")
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--cuda", action="store_true", help="time all flips on the GPU")
    args = parser.parse_args()
    if args.cuda:
        return int(not on_cuda(*cub_head(args.attributes), args.repeats))

    torch.set_num_threads(1)
    with threadpool_limits(1):
        weight, bias, concepts = cub_head(args.attributes)
        rng = np.random.default_rng(0)
        concepts = concepts[rng.choice(len(concepts), args.rows)]
        targets = rng.choice(rng.choice(len(weight), args.targets, replace=False), args.rows)

        def ours() -> np.ndarray:
            return smallest_flip(weight, bias, concepts, targets, MARGIN).delta.numpy()

        ours()  # compiles the kernels, or loads them
        theirs = partial(daqp_flips, weight, bias, concepts, targets)
        runs = [ours, partial(theirs, warm=True), partial(theirs, warm=False)]
        # Taking turns exposes all three to the same load on the machine.
        rounds = [[timed(run) for run in runs] for _ in range(args.repeats)]

    our_time, warm, cold = np.min([[seconds for seconds, _ in turn] for turn in rounds], axis=0)
    found, *expected = (deltas for _, deltas in rounds[0])
    ratio = min(warm, cold) / our_time
    difference = np.linalg.norm(np.array(expected) - found, axis=2).max()
    print(f"{args.rows} flips to {args.targets} targets, head {weight.shape}, one thread")
    print(f"smallest_flip       {1e6 * our_time / args.rows:8.1f} µs a flip")
    print(f"DAQP, warm start    {1e6 * warm / args.rows:8.1f} µs a flip")
    print(f"DAQP, empty start   {1e6 * cold / args.rows:8.1f} µs a flip")
    print(f"ratio               {ratio:8.1f}   (to the faster; required: {REQUIRED_RATIO})")
    print(f"largest difference  {difference:8.1e}   (required: {REQUIRED_AGREEMENT})")
    return int(not (ratio >= REQUIRED_RATIO and difference <= REQUIRED_AGREEMENT))


if __name__ == "__main__":
    raise SystemExit(main())
