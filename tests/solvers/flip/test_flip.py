"""`smallest_flip`: answers known by hand, rounding, and what it accepts and refuses."""

import math
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from torch.testing import assert_close

from conceptlever.core.errors import LeverError
from conceptlever.solvers.flip import smallest_flip as flip_module
from conceptlever.solvers.flip.smallest_flip import smallest_flip

INF, NAN = math.inf, math.nan
both_aims = pytest.mark.parametrize("target", [None, 1])


def head(classes=6, k=12, rows=40, dtype=torch.float64):
    generator = torch.Generator().manual_seed(0)
    weight = torch.randn(classes, k, generator=generator, dtype=dtype)
    bias = torch.randn(classes, generator=generator, dtype=dtype)
    return weight, bias, torch.rand(rows, k, generator=generator, dtype=dtype)


def assert_same(flip, other):
    assert_close(flip.delta, other.delta)
    assert_close(flip.distance, other.distance)
    assert_close(flip.lower_bound, other.lower_bound)
    assert_close(flip.target, other.target)
    assert flip.status.tolist() == other.status.tolist()


@both_aims
@pytest.mark.parametrize(
    ("row", "options", "delta"),
    [
        ([0.0, 0.0], {}, [0.6, 0.8]),
        ([0.0, 0.0], {"margin": 1.5}, [2.5 / 3, 1.0]),
        ([0.0, 0.0], {"margin": 2.0}, [1.0, 1.0]),
        ([0.0, 1.0], {}, [1 / 3, 0.0]),
        ([0.0, 1.0], {"bounds": None}, [0.12, 0.16]),
        ([1.0, 0.0], {"bounds": None, "groups": [[0, 1]]}, [-2.0, 2.0]),
        ([1.0, 0.0], {"groups": [[0, 1]]}, None),
        ([0.0, 0.0], {"margin": 2.5}, None),
        ([0.0, 0.0], {"bounds": (0.0, 0.7)}, None),
    ],
)
def test_crossing_the_line_3x_plus_4y_equals_5(target, row, options, delta):
    flip = smallest_flip([[0.0, 0.0], [3.0, 4.0]], [0.0, -5.0], [row], target, **options)
    assert flip.delta[0].tolist() == pytest.approx(delta or [0, 0], abs=1e-9)
    assert flip.distance.item() == pytest.approx(math.hypot(*delta) if delta else INF)
    assert flip.status[0] == ("solved" if delta else "unreachable")
    assert flip.target.item() == (1 if delta or target else -1)


def test_a_target_must_lead_every_class():
    flip = smallest_flip(np.eye(3), None, [[0.9, 0.9, 0.0]] * 2 + [[0.9, 0.1, 0.0]], [2, 0, 0])
    assert flip.delta[0].tolist() == pytest.approx([-0.3, -0.3, 0.6])
    assert flip.status.tolist() == ["solved", "already", "already"]
    assert flip.distance[1:].tolist() == flip.lower_bound[1:].tolist() == [0, 0]


@both_aims
@pytest.mark.parametrize("value", [0.0, 0.5])
def test_a_tie_is_broken_by_a_tiny_change(target, value):
    concepts = torch.full((1, 2), value)
    flip = smallest_flip(torch.eye(2), None, concepts, target)
    assert (concepts + flip.delta).argmax() == 1
    assert flip.lower_bound == 0 < flip.distance < 1e-6


def test_of_two_equal_classes_only_the_first_can_be_predicted():
    weight, bias, rows = [[1.0], [1.0], [0.0]], [0.0, 0.0, 0.5], [[0.25], [0.25]]
    flip = smallest_flip(weight, bias, rows, [0, 1])
    assert flip.distance.tolist() == pytest.approx([0.25, INF])
    assert flip.status.tolist() == ["solved", "unreachable"]
    assert smallest_flip(weight, bias, rows, 1, margin=0).distance[0] == pytest.approx(0.25)
    leaving = smallest_flip(weight, bias, [[1.0]])
    assert (leaving.target.item(), leaving.distance.item()) == (2, pytest.approx(0.5))


@both_aims
def test_a_dead_head_cannot_be_flipped(target):
    flip = smallest_flip(torch.zeros(3, 2), None, torch.ones(1, 2), target, bounds=None)
    assert (flip.status[0], flip.distance.item()) == ("unreachable", INF)


@both_aims
def test_a_lead_that_is_at_best_a_tie_is_neither_solved_nor_unreachable(target):
    flip = smallest_flip([1.0], -1.0, [[0.5]], target)
    assert (flip.status[0], flip.distance.item(), flip.delta.item()) == ("not_found", INF, 0)
    assert flip.lower_bound.item() == pytest.approx(0.5)


@pytest.mark.parametrize("target", [None, 0, 1])
@pytest.mark.parametrize("shape", [(12,), (1, 12)])
def test_a_single_logit_is_the_equal_two_logit_model(target, shape):
    weight, bias, concepts = head(classes=1)
    bias = -(concepts @ weight.T).mean(0)
    two = smallest_flip(F.pad(weight, (0, 0, 1, 0)), F.pad(bias, (1, 0)), concepts, target)
    assert "solved" in two.status
    assert_same(smallest_flip(weight.reshape(shape), bias, concepts, target), two)


@both_aims
@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
@pytest.mark.parametrize("scale", [1e-6, 1e6])
def test_the_scale_of_the_logits_does_not_matter(target, dtype, scale):
    weight, bias, concepts = head(dtype=dtype)
    scaled = smallest_flip(weight * scale, bias * scale, concepts, target)
    assert_same(scaled, smallest_flip(weight, bias, concepts, target))


@both_aims
def test_a_class_masked_by_a_huge_bias_does_not_widen_the_margin(target):
    weight, bias, concepts = head(dtype=torch.float32)
    bias[-1] = -1e9
    without = smallest_flip(weight[:-1], bias[:-1], concepts, target)
    assert_same(smallest_flip(weight, bias, concepts, target), without)


@both_aims
@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
@pytest.mark.parametrize("bounds", [(0.0, 1.0), (-0.3, 0.7), None])
def test_flips_hold_however_the_logits_are_summed(target, dtype, bounds):
    weight, bias, concepts = head(15, 312, 400, dtype)
    low, high = bounds or (-INF, INF)
    concepts = concepts.clamp(low, high)
    flip = smallest_flip(weight, bias, concepts, target, bounds=bounds)
    moved = concepts + flip.delta
    assert moved.dtype == dtype
    assert low <= moved.min() <= moved.max() <= high
    assert set(flip.status) <= {"solved", "already"}
    assert torch.equal(F.linear(moved, weight, bias).argmax(1), flip.target)
    assert torch.equal(((moved[:, None] * weight).sum(2) + bias).argmax(1), flip.target)
    if target is None:
        assert (F.linear(concepts, weight, bias).argmax(1) != flip.target).all()
    excess = flip.distance - flip.lower_bound
    assert 0 <= excess.min() <= excess.max() < (1e-4 if dtype == torch.float32 else 1e-10)


@both_aims
def test_a_change_that_fails_the_check_is_never_returned(target, monkeypatch):
    solve = flip_module.solve_l2

    def falls_short(*arguments):
        proposal = solve(*arguments)
        return replace(proposal, delta=0.9 * proposal.delta)

    monkeypatch.setattr(flip_module, "solve_l2", falls_short)
    flip = smallest_flip([3.0, 4.0], -5.0, [[0.0, 0.0]], target)
    assert (flip.status[0], flip.distance.item(), flip.delta.any()) == ("not_found", INF, False)


@both_aims
def test_each_row_may_have_its_own_bias(target):
    weight, _, concepts = head(rows=6)
    bias = head(k=6)[0]
    rows = [smallest_flip(weight, bias[i], concepts[[i]], target).delta for i in range(6)]
    assert_close(smallest_flip(weight, bias, concepts, target).delta, torch.cat(rows))


@pytest.mark.parametrize("target", [None, torch.arange(500) % 6])
def test_chunks_and_threads_do_not_change_the_result(target, monkeypatch):
    weight, _, concepts = head(rows=500)
    bias = head(500, 6)[0]
    monkeypatch.setattr(torch, "get_num_threads", lambda: 1)
    whole = smallest_flip(weight, bias, concepts, target)
    monkeypatch.setattr(torch, "get_num_threads", lambda: 3)
    monkeypatch.setattr("conceptlever.runtime.blocks.BLOCK_FLOATS", 18 * 240)
    assert_same(smallest_flip(weight, bias, concepts, target), whole)


@both_aims
def test_several_python_threads_may_solve_at_once(target, monkeypatch):
    monkeypatch.setattr(torch, "get_num_threads", lambda: 2)
    problems = [head(classes, 30 + classes, 400) for classes in range(3, 11)]
    with ThreadPoolExecutor(4) as pool:
        together = list(pool.map(lambda inputs: smallest_flip(*inputs, target), problems))
    for inputs, flip in zip(problems, together, strict=True):
        assert_same(flip, smallest_flip(*inputs, target))


@both_aims
def test_modes_and_containers_do_not_change_the_result(target):
    inputs = head(dtype=torch.float32)
    expected = smallest_flip(*inputs, target)
    for mode in (torch.no_grad(), torch.inference_mode(), torch.autocast("cpu")):
        with mode:
            assert_same(smallest_flip(*inputs, target), expected)
    tracked = [tensor.clone().requires_grad_() for tensor in inputs]
    assert_same(smallest_flip(*tracked, target), expected)
    arrays = [np.asfortranarray(tensor.numpy()) for tensor in inputs]
    arrays[1].flags.writeable = False
    assert_same(smallest_flip(*arrays, target), expected)
    assert_close(inputs, head(dtype=torch.float32), rtol=0, atol=0)


@both_aims
def test_no_rows(target):
    flip = smallest_flip(*head(rows=0), target, groups=[[0, 1]])
    assert flip.delta.shape == (0, 12)
    assert flip.distance.shape == flip.target.shape == flip.status.shape == (0,)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"concepts": [[0.5, NAN, 0.0]]}, r"concepts holds NaN.*\(0, 1\)"),
        ({"weight": [[1.0, INF, 0.0]]}, "weight holds NaN or an infinite"),
        ({"bias": [0.0, NAN, 0.0]}, "bias holds NaN"),
        ({"concepts": [0.5, 0.5, 0.0]}, "N x K"),
        ({"concepts": [["a", "b", "c"]]}, "array of numbers"),
        ({"weight": np.eye(2)}, "weight must have shape C x 3"),
        ({"bias": [0.0, 0.0]}, "bias must have shape"),
        ({"target": 3}, "target 3 is out of range"),
        ({"target": [-1]}, "target -1 is out of range"),
        ({"target": 0.5}, "whole numbers"),
        ({"target": [0, 1]}, "one for each of the 1 rows"),
        ({"margin": -1.0}, "margin"),
        ({"margin": NAN}, "margin"),
        ({"concepts": [[0.5, 1.5, 0.0]]}, "from 0.0 to 1.5, outside the bounds"),
        ({"bounds": (1.0, 0.0)}, "lower ≤ upper"),
        ({"bounds": 1.0}, "two numbers"),
        ({"groups": [[0, 1], [1, 2]]}, "overlap: column 1"),
        ({"groups": [[1, 2]]}, "sums to 0.5 in row 0"),
        ({"groups": [[0, 3]]}, "column 3"),
        ({"groups": [0, 1]}, "lists of column numbers"),
        ({"concepts": torch.zeros(1, 3, dtype=torch.float16)}, "float16.*float32"),
        ({"concepts": torch.zeros(1, 3, dtype=torch.bfloat16)}, "bfloat16.*float32"),
    ],
)
def test_mistakes_are_named(change, message):
    arguments = {"weight": np.eye(3), "bias": np.zeros(3), "concepts": [[0.5, 0.5, 0.0]]}
    with pytest.raises(LeverError, match=message):
        smallest_flip(**arguments | change)
