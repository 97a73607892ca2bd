"""The batched torch solver against the compiled kernels: on the CPU, and on CUDA if it is there."""

from contextlib import nullcontext

import numpy as np
import pytest
import torch
from solvers.flip.test_reference import GROUPS, SHAPES, every_kind, every_region, problem, turn_of
from torch.testing import assert_close

from conceptlever.solvers.flip import smallest_flip as flip_module
from conceptlever.solvers.flip.l2.batched import dual, solver
from conceptlever.solvers.flip.smallest_flip import smallest_flip

needs_cuda = pytest.mark.skipif(not torch.cuda.is_available(), reason="no CUDA device")
both_aims = pytest.mark.parametrize("targeted", [True, False], ids=["target", "any class"])


@pytest.fixture(params=["cpu", pytest.param("cuda", marks=needs_cuda)])
def compare(request, monkeypatch):
    """Checks that both solvers agree. Gives the flip, and how many rows went to the kernels."""
    device, kernels = request.param, solver.solve_l2

    def run(weight, bias, concepts, target, *options, dtype=torch.float64, meta=True, **rules):
        inputs = [torch.tensor(np.array(array), dtype=dtype) for array in (weight, bias, concepts)]
        expected, handed = smallest_flip(*inputs, target, *options, **rules), [0]

        def counted(rest, *arguments):
            handed.append(len(rest))
            return kernels(rest, *arguments)

        inputs = [tensor.to(device) for tensor in inputs]
        # A tensor that is made without a device lands on "meta", and fails as it would on a GPU.
        # That slows every operation, so the tests with many cases leave it to the others.
        with monkeypatch.context() as patch, torch.device("meta") if meta else nullcontext():
            patch.setattr(flip_module, "GPU_FROM_ROWS", 0)
            patch.setattr(solver, "solve_l2", counted)
            if device == "cpu":
                patch.setattr(flip_module, "solve_l2", solver.solve_batched)
            flip = smallest_flip(*inputs, target, *options, **rules)
        assert flip.delta.device.type == flip.distance.device.type == device
        assert flip.status.tolist() == expected.status.tolist()
        close = {"rtol": 1e-7, "atol": 1e-10} if dtype == torch.float64 else {}
        assert_close(flip.distance.cpu(), expected.distance, **close)
        # The kernel stops raising its bound once equal classes show a margin to be unreachable.
        full = torch.tensor(flip.status != "unreachable") | (expected.lower_bound > 0)
        assert_close(flip.lower_bound.cpu()[full], expected.lower_bound[full], **close)
        if target is not None:  # without one, two rivals can be equally near
            assert_close(flip.delta.cpu(), expected.delta, rtol=0, atol=1e-5)
        return flip, max(handed)

    return run


@every_kind
@every_region
def test_degenerate_heads_and_corners(compare, kind, bounds, groups):
    turn = turn_of(kind, bounds, groups)
    shape = SHAPES[turn % 3]
    weight, bias, concepts, targets = problem(kind, shape, groups)
    margin = 0.01 if shape[0] == 6 else None
    target = None if turn % 2 else targets
    compare(weight, bias, concepts, target, margin, bounds, groups, meta=False)


@both_aims
@every_region
def test_ordinary_rows_never_leave_the_device(compare, targeted, bounds, groups):
    dtype, scale = (torch.float32, 1e6) if targeted == (bounds is None) else (torch.float64, 1e-6)
    weight, _, concepts, targets = problem("plain", (20, 40), groups, rows=100)
    bias = np.random.default_rng(0).normal(size=(100, 20))
    target, costs = targets if targeted else None, np.r_[np.ones(7), np.linspace(0.5, 2, 33)]
    arguments = scale * weight, scale * bias, concepts, target, None, bounds, groups
    flip, handed = compare(*arguments, dtype=dtype, locked=[1, 9], costs=costs)
    assert handed == 0
    assert (flip.status == "solved").sum() > 80


@both_aims
def test_the_box_proves_rows_unreachable_on_the_device(compare, targeted):
    weight, bias, concepts, targets = problem("plain", (6, 8), GROUPS, rows=60)
    flip, handed = compare(weight, bias, concepts, targets if targeted else None, 6.0)
    assert handed == 0
    assert "unreachable" in flip.status or not targeted
    flip, handed = compare(weight, bias, concepts, targets if targeted else None, 60.0)
    assert (handed, set(flip.status)) == (0, {"unreachable"})


@pytest.mark.parametrize("target", [None, [0, 0, 0, 1, 1, 1]], ids=["any class", "target"])
@pytest.mark.parametrize("margin", [None, 0.0, 2.0])
@pytest.mark.parametrize(
    ("weight", "bias"),
    [
        ([[0, 0], [3, 4]], [0, -5]),  # margin 2 is met only in a corner
        ([[0, 0], [1, 0]], [0, -1]),  # a tie at best
        ([[1, 0], [0, 1]], [0, 0]),  # a tie at the start
        ([[1, 0], [1, 0], [0, 0]], [0, 0, 0.5]),  # equal classes
        ([[0, 0], [0, 0], [1, 1]], [0, 0, -1]),  # equal classes without weights
        ([[0, 0], [0, 0]], [0, 0]),
        ([[1, 0], [0, 1], [1, 1]], [0, 0.1, -1e9]),  # a masked class
    ],
)
def test_ties(compare, weight, bias, margin, target):
    rows = [[0, 0], [0.5, 0.5], [1, 0.25]] * 2
    compare(weight, bias, rows, target, margin, dtype=torch.float32, meta=False)


@both_aims
@pytest.mark.parametrize(("limit", "value"), [("STEPS", 1), ("MOST_RIVALS", 0)])
def test_rows_that_are_cut_short_go_to_the_kernels(compare, monkeypatch, targeted, limit, value):
    monkeypatch.setattr(dual, limit, value)
    weight, bias, concepts, targets = problem("plain", (20, 40), [], rows=30)
    assert compare(weight, bias, concepts, targets if targeted else None)[1] > 0
