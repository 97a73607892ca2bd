"""`edit_through` against the linear solver, SciPy and finite differences."""

import copy
import math

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from scipy.optimize import minimize
from torch import nn

from conceptlever.core.errors import LeverError
from conceptlever.runtime import blocks
from conceptlever.solvers.edit import lbfgs
from conceptlever.solvers.edit.any_probe import edit_through
from conceptlever.solvers.edit.linear_probe import edit_representation

DISTANCES = ["euclidean", "cosine"]


def problem(*middle, rows=4, soft=False):
    """Rows, a probe with these layers in the middle, and values. The first row sets nothing."""
    with torch.random.fork_rng(devices=[]):
        torch.manual_seed(0)
        probe = (
            nn.Sequential(nn.Linear(6, 8), *middle, nn.Linear(8, 4)) if middle else nn.Linear(6, 4)
        )
        z, values = torch.randn(rows, 6), 0.1 + 0.8 * torch.rand(rows, 4)
    values = values if soft else values.round()
    values[:1] = values[1:2, :2] = math.nan
    return z.double(), probe.double(), values.double()


def objective(point, z, probe, values, strength, distance):
    """One row's objective, written apart from the solver."""
    if distance == "cosine":
        point = point * z.norm() / point.norm()
    gap = 1 - F.cosine_similarity(point, z, dim=0) if distance == "cosine" else (point - z).norm()
    given = ~values.isnan()
    loss = F.binary_cross_entropy_with_logits(probe(point)[given], values[given], reduction="sum")
    return gap + strength * loss


def scipy_from(start, *rest):
    def evaluate(point):
        point = torch.tensor(point, requires_grad=True)
        value = objective(point, *rest)
        return value.item(), torch.autograd.grad(value, point)[0].numpy()

    return minimize(evaluate, start.numpy(), jac=True, method="BFGS", tol=1e-8)


@pytest.mark.parametrize(
    ("strength", "groups"), [(0.01, [[2, 3]]), (2.0, None), (13.65, [[2, 3]]), (1e4, None)]
)
def test_a_linear_probe_agrees_with_the_linear_solver(strength, groups):
    z, probe, values = problem(rows=8)
    values[:, 3] = 1 - values[:, 2]
    values[2:, 2] = torch.where(values[2:, 3] == 1, math.nan, 1.0)
    values[2:, 3] = torch.where(values[2:, 3] == 1, 1.0, math.nan)
    edit = edit_through(z, probe, values, strength, groups)
    exact = edit_representation(z, probe.weight, probe.bias, values, strength, groups)
    torch.testing.assert_close(edit.z, exact.z, atol=1e-4, rtol=0)
    torch.testing.assert_close(edit.objective, exact.objective)
    assert edit.status.tolist() == exact.status.tolist()


@pytest.mark.parametrize(
    ("middle", "distance", "slack"),
    [
        ((), "cosine", 1e-8),
        ((nn.Softplus(),), "euclidean", 1e-8),
        ((nn.Softplus(),), "cosine", 1e-8),
        ((nn.ReLU(),), "euclidean", 1e-3),
        ((nn.ReLU(),), "cosine", 1e-3),
    ],
)
@torch.no_grad()
def test_scipy_finds_nothing_better_nearby(middle, distance, slack):
    z, probe, values = problem(*middle)
    z, values = z[:3], values[:3]
    edit = edit_through(z, probe, values, 30.0, distance=distance)
    assert edit.status.tolist() == ["already", "solved", "solved"]
    for row in (1, 2):
        rest = z[row], probe, values[row], 30.0, distance
        found = objective(edit.z[row], *rest).item()
        assert edit.objective[row].item() == pytest.approx(found)
        assert found < objective(z[row], *rest)
        with torch.enable_grad():
            assert scipy_from(edit.z[row] + 1e-3, *rest).fun == pytest.approx(found, rel=slack)


def test_the_cosine_keeps_the_length():
    z, probe, values = problem()
    z[2] = 0
    edit = edit_through(z, probe, values, 1.0, distance="cosine")
    assert edit.status.tolist() == ["already", "solved", "already", "solved"]
    torch.testing.assert_close(edit.z.norm(dim=1), z.norm(dim=1))
    assert torch.equal(edit.z[::2], z[::2])


@pytest.mark.parametrize(("distance", "groups"), [("euclidean", [[2, 3]]), ("cosine", None)])
def test_gradients_match_finite_differences(distance, groups):
    z, probe, values = problem(nn.Softplus(), rows=3, soft=True)
    values[:, 3] = 1 - values[:, 2]
    generator = torch.Generator().manual_seed(0)
    mix = torch.randn(z.shape, generator=generator, dtype=z.dtype)
    inputs = [z.requires_grad_(), values.requires_grad_(), probe[0].weight, probe[2].bias]

    def score():
        return (edit_through(z, probe, values, 40.0, groups, distance).z * mix).sum()

    for tensor, gradient in zip(inputs, torch.autograd.grad(score(), inputs), strict=True):
        nudge = 1e-4 * torch.randn(tensor.shape, generator=generator, dtype=z.dtype)
        with torch.no_grad():
            tensor += nudge
            up = score()
            tensor -= 2 * nudge
            down = score()
            tensor += nudge
        assert 2 * (gradient * nudge).sum().item() == pytest.approx((up - down).item(), rel=1e-2)


def test_modes_and_the_probe_is_left_as_found():
    z, probe, values = problem(nn.BatchNorm1d(8), nn.Dropout(), nn.ELU(inplace=True))
    z, probe = z.float(), probe.float()
    probe[0].eval()
    before = copy.deepcopy(probe)
    expected = edit_through(z, copy.deepcopy(probe).eval(), values, 30.0)
    assert "solved" in expected.status
    for mode in (torch.no_grad(), torch.inference_mode(), torch.autocast("cpu")):
        with mode:
            edit = edit_through(z.clone(), probe, values.clone(), 30.0)
        assert edit.z.dtype == torch.float32
        assert torch.equal(edit.z, expected.z)
    assert [m.training for m in probe.modules()] == [m.training for m in before.modules()]
    assert all(parameter.grad is None for parameter in probe.parameters())
    torch.testing.assert_close(probe.state_dict(), before.state_dict(), atol=0, rtol=0)


@pytest.mark.parametrize("distance", DISTANCES)
def test_batching_does_not_matter(distance, monkeypatch):
    z, probe, values = problem(nn.Softplus(), rows=3)
    whole = edit_through(z, probe, values, 30.0, distance=distance)
    monkeypatch.setitem(blocks.SOLVER_FLOATS, "cpu", 1)
    single = edit_through(z, probe, values, 30.0, distance=distance)
    torch.testing.assert_close(single.z, whole.z, atol=1e-5, rtol=0)


@torch.no_grad()
def test_a_search_cut_short_says_so_and_is_no_worse(monkeypatch):
    monkeypatch.setattr(lbfgs, "MAX_STEPS", 1)
    z, probe, values = problem(nn.ReLU())
    edit = edit_through(z, probe, values, 1e3)
    assert edit.status[1:].tolist() == ["step_limit"] * 3
    before = [objective(z[i], z[i], probe, values[i], 1e3, "euclidean") for i in range(1, 4)]
    np.testing.assert_array_less(edit.objective[1:], before)


def test_no_rows():
    edit = edit_through(*problem(rows=0))
    assert edit.z.shape == (0, 6)
    assert edit.status.shape == (0,)


def test_mistakes():
    z, probe, values = problem()
    with pytest.raises(LeverError, match="Nearest: 'cosine'"):
        edit_through(z, probe, values, distance="cosin")
    with pytest.raises(LeverError, match="each of the 3 columns"):
        edit_through(z, probe, values[:, :3])
    with pytest.raises(LeverError, match="probabilities"):
        edit_through(z, probe, values + 2)
    nn.init.constant_(probe.bias, math.nan)
    with pytest.raises(LeverError, match="probe's output holds NaN"):
        edit_through(z, probe, values)
