"""`edit_representation` against SciPy, the optimality conditions and answers known by hand."""

import math

import numpy as np
import pytest
import torch
from scipy.optimize import minimize
from scipy.special import expit, logsumexp, softmax

from conceptlever.core.errors import LeverError
from conceptlever.runtime import blocks
from conceptlever.solvers.edit import newton
from conceptlever.solvers.edit import problem as edit_problem
from conceptlever.solvers.edit.cpu import row as kernel_row
from conceptlever.solvers.edit.linear_probe import edit_representation

NAN = math.nan
GROUPS = [[0, 2, 3], [5, 4]]
# (features, concepts, share set): factorised, K > d, gathered, iterated, iterated with K > d, mixed
SHAPES = [(12, 7, 0.6), (3, 9, 0.9), (16, 200, 0.01), (80, 60, 0.9), (10, 60, 0.9), (90, 80, 0.5)]


@pytest.fixture(params=["kernel", "batches"])
def solver(request, monkeypatch):
    """The CPU's kernel, and then the solver of a GPU and of very many concepts."""
    if request.param == "batches":
        monkeypatch.setattr(edit_problem, "MOST_FOR_KERNEL", 0)


both_solvers = pytest.mark.usefixtures("solver")


def problem(features, concepts, share, rows=6, soft=False, groups=(), seed=0):
    rng = np.random.default_rng(seed)
    values = rng.random((rows, concepts))
    values = values if soft else values.round()
    values[rng.random(values.shape) > share] = NAN
    for group in groups:
        drawn = rng.dirichlet(np.ones(len(group)), rows)
        values[:, group] = drawn if soft else drawn == drawn.max(1, keepdims=True)
        values[np.ix_(rng.random(rows) < 0.3, group)] = NAN
    weight = rng.normal(size=(concepts, features)) / math.sqrt(features)
    arrays = rng.normal(size=(rows, features)), weight, rng.normal(size=concepts), values
    return [torch.tensor(array) for array in arrays]


def objective(point, z, weight, bias, values, strength, groups=()):
    """One row's objective and its gradient, written apart from the solver."""
    z, weight, bias, values = (t.double().numpy() for t in (z, weight, bias, values))
    logits = weight @ point + bias
    terms, pull = np.logaddexp(0, logits) - values * logits, expit(logits) - values
    for group in groups:
        terms[group] = values[group] * (logsumexp(logits[group]) - logits[group])
        pull[group] = softmax(logits[group]) - values[group]
    distance = np.linalg.norm(point - z)
    gradient = strength * np.nan_to_num(pull) @ weight + (point - z) / (distance or 1)
    return distance + strength * np.nansum(terms), gradient


def assert_optimal(z, weight, bias, values, strength, groups=(), tolerance=1e-5):
    """The problem is convex, so these conditions prove a row optimal."""
    edit = edit_representation(z, weight, bias, values, strength, groups)
    for row, point in enumerate(edit.z.numpy()):
        value, gradient = objective(point, z[row], weight, bias, values[row], strength, groups)
        assert edit.objective[row].item() == pytest.approx(value, rel=1e-7, abs=1e-9)
        if edit.status[row] == "already":
            assert torch.equal(edit.z[row], z[row])
            assert np.linalg.norm(gradient) <= 1
        else:
            assert edit.status[row] == "solved"
            assert np.linalg.norm(gradient) < tolerance
    return edit


@pytest.mark.parametrize("copies", [1, 3, 50])
@both_solvers
def test_one_direction_by_hand(copies):
    # Along w, of length 5, the slope is 1 − 5 · 2 · (1 − p). It is 0 at p = 0.9: a logit of log 9.
    z = torch.tensor([[0.0, 0.0, 7.0]], dtype=torch.float64)
    weight = torch.tensor([[3.0, 4.0, 0.0]]).repeat(copies, 1)
    edit = edit_representation(z, weight, -torch.ones(copies), torch.ones(1, copies), 2 / copies)
    distance = (math.log(9) + 1) / 5
    assert edit.z[0].tolist() == pytest.approx([0.6 * distance, 0.8 * distance, 7.0])
    assert edit.objective.item() == pytest.approx(distance - 2 * math.log(0.9))


@pytest.mark.parametrize(("shape", "groups"), list(zip(SHAPES, [GROUPS, ()] * 3, strict=True)))
def test_agrees_with_scipy(shape, groups):
    z, weight, bias, values = problem(*shape, rows=2, groups=groups)
    edit = edit_representation(z, weight, bias, values, 13.65, groups)
    for row in np.flatnonzero(~values.isnan().all(1).numpy()):
        rest = z[row], weight, bias, values[row], 13.65, groups
        best = minimize(objective, z[row].numpy() + 0.1, rest, "BFGS", jac=True, tol=1e-8)
        assert edit.objective[row].item() == pytest.approx(best.fun, abs=1e-7)
        np.testing.assert_allclose(edit.z[row], best.x, atol=1e-4)


@pytest.mark.parametrize("strength", [1e-2, 1.0, 13.65, 1e4])
@pytest.mark.parametrize("shape", SHAPES)
@both_solvers
def test_optimality_conditions(shape, strength):
    groups = GROUPS if (SHAPES.index(shape) % 2 == 0) == (strength in (1.0, 1e4)) else ()
    z, weight, bias, hard = problem(*shape, groups=groups, seed=1)
    soft = problem(*shape, soft=True, groups=groups, seed=1)[3]
    values = torch.cat([hard[:3], soft[3:]])
    assert_optimal(z, weight, bias, values, strength, groups, 1e-6 * max(1, strength))


@pytest.mark.parametrize(
    ("shape", "strength"), list(zip(SHAPES[:5], [1e4, 1.5, 1e4, 1.5, 1e4], strict=True))
)
@both_solvers
def test_saturated_logits(shape, strength):
    z, weight, bias, values = problem(*shape, rows=3, groups=GROUPS)
    assert_optimal(1000 * z, weight, bias, values, strength, GROUPS, 1e-6 * strength)


@pytest.mark.parametrize("concepts", [8, 60])
@pytest.mark.parametrize("strength", [13.65, 1e4])
@both_solvers
def test_duplicate_zero_and_contradictory_rows(concepts, strength):
    z, weight, bias, values = problem(70, concepts, 1.0)
    weight[1] = weight[2] = weight[0]
    weight[3], weight[4] = 0, -weight[5]
    values[:, :6] = torch.tensor([1.0, 0, 1, 1, 1, 1])
    assert_optimal(z, weight, bias, values, strength, tolerance=1e-6 * strength)


@pytest.mark.parametrize("excess", [1e-8, 1e-4, 1e-2])
@both_solvers
def test_just_past_the_kink_with_many_concepts_on_one_feature(excess):
    z, weight, bias, values = problem(1, 70, 1.0)
    for start, wanted in zip(30 * z, values, strict=True):
        _, pull = objective(start.numpy(), start, weight, bias, wanted, 1.0)
        edit = assert_optimal(start[None], weight, bias, wanted[None], (1 + excess) / abs(pull[0]))
        assert edit.status[0] == "solved"


@both_solvers
def test_edits_that_cancel_leave_the_row_alone():
    weight, values = torch.tensor([[1.0, 2], [1, 2]]), torch.tensor([[1.0, 0]])
    edit = edit_representation(torch.zeros(1, 2), weight, torch.zeros(2), values, 1e4)
    assert edit.status.tolist() == ["already"]
    assert not edit.z.any()


@pytest.mark.parametrize("scale", [1e-6, 1e6])
@pytest.mark.parametrize("shape", [SHAPES[0], SHAPES[3]])
@both_solvers
def test_the_unit_of_z_does_not_matter(shape, scale):
    z, weight, bias, values = problem(*shape)
    scaled = edit_representation(scale * z, weight / scale, bias, values, 5 * scale)
    torch.testing.assert_close(scaled.z / scale, edit_representation(z, weight, bias, values, 5).z)


@pytest.mark.parametrize(
    ("strength", "status"), [(0, "already"), (2, "already"), (2.001, "solved")]
)
@both_solvers
def test_the_kink(strength, status):
    # The gradient at the start is strength / 2 long.
    z = torch.tensor([[-0.0, 0.1], [-0.0, 0.3]])
    values = torch.tensor([[1.0], [NAN]])
    edit = edit_representation(z, torch.tensor([[1.0, 0]]), torch.zeros(1), values, strength)
    assert edit.status.tolist() == [status, "already"]
    same = (edit.z.view(torch.int32) == z.view(torch.int32)).all(1)
    assert same.tolist() == [status == "already", True]
    assert edit.objective[1] == 0


@pytest.mark.parametrize("shape", [SHAPES[0], SHAPES[2], SHAPES[5]])
@both_solvers
def test_batching_does_not_matter(shape, monkeypatch):
    z, weight, bias, values = problem(*shape, groups=GROUPS)
    whole = edit_representation(z, weight, bias, values, groups=GROUPS)
    monkeypatch.setitem(blocks.SOLVER_FLOATS, "cpu", 1)
    single = edit_representation(z.flip(0), weight, bias, values.flip(0), groups=GROUPS)
    torch.testing.assert_close(single.z.flip(0), whole.z, atol=1e-6, rtol=0)
    assert single.status[::-1].tolist() == whole.status.tolist()


@pytest.mark.parametrize("shape", [SHAPES[0], SHAPES[5]])
def test_rows_may_go_to_different_solvers(shape, monkeypatch):
    def edit():
        z, weight, bias, values = problem(*shape, groups=GROUPS)
        result = edit_representation(z, weight.requires_grad_(), bias, values, groups=GROUPS)
        counts = (~values.isnan()).sum(1)
        return counts, (result.z, result.objective, torch.autograd.grad(result.z.sum(), weight))

    counts, expected = edit()
    monkeypatch.setattr(edit_problem, "MOST_FOR_KERNEL", int(counts.median()))
    assert counts.max() > counts.median() > 0
    torch.testing.assert_close(edit()[1], expected, atol=1e-6, rtol=1e-6)


def test_threads_do_not_matter(monkeypatch):
    arguments = problem(12, 7, 0.6, rows=300, groups=GROUPS)
    edits = []
    for threads in (1, 3):
        monkeypatch.setattr(torch, "get_num_threads", lambda threads=threads: threads)
        edits.append(edit_representation(*arguments, groups=GROUPS).z)
    assert torch.equal(*edits)


def test_the_kernels_elimination_solves_the_newton_system():
    rng = np.random.default_rng(0)
    weight, (diagonal, part, radial, right) = rng.normal(size=(6, 4)), rng.normal(size=(4, 6))
    gram, grouped = weight @ weight.T, part * (np.arange(6) >= 3)
    b = np.diag(diagonal) - np.outer(grouped, grouped) - np.outer(radial, radial)
    row, x = kernel_row.Row(gram, np.zeros(6), np.array([3, 6]), 1.0), right.copy()
    kernel_row.eliminate(row, kernel_row.System(diagonal, part, radial), x, np.empty((6, 6)))
    np.testing.assert_allclose(x + b @ gram @ x, right)


@pytest.mark.parametrize(
    ("shape", "dtype"),
    [(SHAPES[0], torch.float16), (SHAPES[3], torch.bfloat16), (SHAPES[4], torch.float32)],
)
@both_solvers
def test_lower_precision(shape, dtype):
    arguments = [t.to(dtype) for t in problem(*shape)]
    edit = edit_representation(*arguments)
    exact = edit_representation(*(t.double() for t in arguments))
    assert edit.z.dtype == dtype
    torch.testing.assert_close(edit.z.double(), exact.z, atol=1e-3, rtol=torch.finfo(dtype).eps)
    torch.testing.assert_close(edit.objective, exact.objective, atol=1e-7, rtol=0)


@pytest.mark.parametrize("shape", [SHAPES[0], SHAPES[3]])
@both_solvers
def test_modes(shape):
    arguments = [t.float() for t in problem(*shape)]
    expected = edit_representation(*arguments).z
    for mode in (torch.no_grad(), torch.inference_mode(), torch.autocast("cpu")):
        with mode:
            assert torch.equal(edit_representation(*(t.clone() for t in arguments)).z, expected)


@pytest.mark.parametrize(
    ("rows", "concepts", "groups"), [(0, 6, GROUPS), (0, 6, None), (2, 0, None)]
)
def test_nothing_to_do(rows, concepts, groups):
    z, weight, bias, values = problem(4, concepts, 1.0, rows=rows)
    edit = edit_representation(z, weight, bias, values, groups=groups)
    assert torch.equal(edit.z, z)
    assert edit.status.tolist() == ["already"] * rows


@both_solvers
def test_a_single_one_names_a_groups_value():
    z, weight, bias, _ = problem(5, 6, 1.0, rows=2)
    short = torch.tensor([[NAN, NAN, 1, NAN, NAN, NAN], [NAN, 0, NAN, NAN, 1, NAN]])
    full = torch.tensor([[0, NAN, 1, 0, NAN, NAN], [NAN, 0, NAN, NAN, 1, 0]])
    expected = assert_optimal(z, weight, bias, full, 20, GROUPS)
    assert torch.equal(edit_representation(z, weight, bias, short, 20, GROUPS).z, expected.z)
    assert short.isnan().sum() == 9


@both_solvers
def test_the_step_limit_is_reported(monkeypatch):
    arguments = problem(12, 7, 1.0)
    best = edit_representation(*arguments)
    monkeypatch.setattr(newton, "MAX_STEPS", 1)
    early = edit_representation(*arguments)
    assert set(early.status) == {"step_limit"}
    assert (early.objective > best.objective).all()


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"z": torch.tensor([[0.0, NAN]])}, "z holds NaN"),
        ({"z": torch.zeros(2)}, "z must be N x d"),
        ({"z": torch.zeros(1, 2, dtype=torch.long)}, "floats"),
        ({"weight": torch.ones(2, 3)}, "weight must be K x d"),
        ({"weight": torch.full((3, 2), math.inf)}, "weight holds"),
        ({"bias": torch.zeros(2)}, "bias must"),
        ({"values": torch.zeros(2, 3)}, "values must be N x K"),
        ({"values": torch.tensor([[0, 7.0, NAN]])}, "row 0, column 1 holds 7"),
        ({"values": torch.tensor([[-math.inf, 0, 0]])}, "probabilities"),
        ({"strength": -1}, "strength"),
        ({"strength": NAN}, "strength"),
        ({"groups": [[0, 3]]}, "column 3"),
        ({"groups": [[0, 1], [1, 2]]}, "twice"),
        ({"groups": [[0]]}, "two columns"),
        ({"groups": [0, 1]}, "list of columns"),
        ({"groups": [[0, 1]]}, "sum to 1"),
        ({"groups": [[0, 1, 2]], "values": torch.tensor([[0.5, 0.5, NAN]])}, "set whole"),
        ({"groups": [[0, 1, 2]], "values": torch.tensor([[1, 0, NAN]])}, "set whole"),
        ({"groups": [[0, 1, 2]], "values": torch.tensor([[0, NAN, NAN]])}, "set whole"),
    ],
)
def test_mistakes(change, message):
    arguments = {"z": torch.zeros(1, 2), "weight": torch.ones(3, 2), "bias": torch.zeros(3)}
    with pytest.raises(LeverError, match=message):
        edit_representation(**{**arguments, "values": torch.ones(1, 3), **change})


@pytest.mark.parametrize("groups", [(), GROUPS])
@pytest.mark.parametrize("shape", SHAPES)
def test_gradients_match_finite_differences(shape, groups):
    inputs = [t.requires_grad_() for t in problem(*shape, soft=True, groups=groups)]
    with torch.no_grad():
        inputs[3][0] = NAN
    generator = torch.Generator().manual_seed(0)
    mix = torch.randn(inputs[0].shape, generator=generator, dtype=torch.float64)

    def score(*tensors):
        return (edit_representation(*tensors, 5.0, groups).z * mix).sum()

    for i, gradient in enumerate(torch.autograd.grad(score(*inputs), inputs)):
        nudge = 1e-4 * torch.randn(gradient.shape, generator=generator, dtype=torch.float64)
        up, down = (
            score(*inputs[:i], inputs[i] + sign * nudge, *inputs[i + 1 :]) for sign in (1, -1)
        )
        assert 2 * (gradient * nudge).sum().item() == pytest.approx((up - down).item(), rel=1e-3)


def test_a_row_at_the_kink_passes_its_gradient_through():
    z, weight, bias, values = (t.float().requires_grad_() for t in problem(12, 7, 1.0))
    edit_representation(z, weight, bias, values, 0.01).z.sum().backward()
    assert torch.equal(z.grad, torch.ones_like(z))
    assert not weight.grad.any()


def test_no_graph_unless_asked():
    z, weight, bias, values = problem(12, 7, 1.0)
    assert not edit_representation(z, weight, bias, values).z.requires_grad
    with torch.no_grad():
        assert not edit_representation(z.requires_grad_(), weight, bias, values).z.requires_grad
