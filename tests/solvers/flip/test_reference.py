"""`smallest_flip` against independent judges: DAQP, the KKT conditions and linear programs."""

import daqp
import numpy as np
import pytest
from scipy.optimize import linprog, nnls

from conceptlever.solvers.flip.smallest_flip import smallest_flip

MARGIN = 0.01
GROUPS = [[0, 2, 3], [6, 1, 4, 5]]
HEADS = ["plain", "whole numbers", "equal and zero rows", "uneven columns", "rank two"]
SHAPES = [(25, 8), (6, 30), (2, 7)]

every_kind = pytest.mark.parametrize("kind", HEADS)
every_shape = pytest.mark.parametrize("shape", SHAPES, ids=str)
every_region = pytest.mark.parametrize(
    ("bounds", "groups"),
    [((0, 1), []), (None, []), ((0, 1), GROUPS), (None, GROUPS), ((0, np.inf), GROUPS)],
    ids=["box", "free", "box and groups", "groups", "half box and groups"],
)


def turn_of(kind, bounds, groups):
    """Picks among two or three further choices, so that each head and each region meets all."""
    return HEADS.index(kind) + bool(groups) + 2 * (bounds is None)


def problem(kind, shape, groups, rows=8):
    """A head, concepts of which half the rows lie on corners of the box, and targets."""
    rng = np.random.default_rng([HEADS.index(kind), *shape])
    weight, bias = rng.normal(size=shape), rng.normal(size=shape[0])
    if kind == "whole numbers":
        weight = weight.round()
    elif kind == "equal and zero rows":
        weight[0], weight[-1] = weight[1], 0
    elif kind == "uneven columns":
        weight *= 10 ** rng.uniform(-2, 1, size=shape[1])
    elif kind == "rank two":
        weight = weight[:, :2] @ rng.normal(size=(2, shape[1]))
    concepts = rng.random((rows, shape[1]))
    concepts[::2] = concepts[::2].round()
    for group in groups:
        concepts[:, group] = rng.dirichlet(np.ones(len(group)), rows)
        concepts[::2, group] = np.eye(len(group))[rng.integers(len(group), size=rows // 2)]
    return weight, bias, concepts, rng.integers(shape[0], size=rows)


def constraints(weight, bias, row, winner, losers, bounds, groups):
    """A and r of Aδ ≥ r at margin 0, the box round the row, and E of Eδ = 0."""
    logits = weight @ row + bias
    low, high = bounds or (-np.inf, np.inf)
    sums = np.zeros((len(groups), len(row)))
    for one, group in zip(sums, groups, strict=True):
        one[group] = 1
    normals, needs = weight[winner] - weight[losers], logits[losers] - logits[winner]
    return normals, needs, low - row, high - row, sums


def daqp_distance(normals, needs, low, high, sums, margin):
    k, zeros = len(low), np.zeros(len(sums))
    lower = np.concatenate([low, needs + margin, zeros]).clip(min=-1e30)
    upper = np.concatenate([high, np.full(len(needs), np.inf), zeros]).clip(max=1e30)
    sense = np.array([0] * (k + len(needs)) + [5] * len(sums), dtype=np.intc)
    matrix = np.vstack([normals, sums])
    delta, _, flag, _ = daqp.solve(
        np.eye(k), np.zeros(k), matrix, upper, lower, sense, primal_tol=1e-10
    )
    return np.linalg.norm(delta) if flag > 0 else np.inf


@every_kind
@every_shape
@every_region
def test_targeted_distance_and_lower_bound_are_daqps(kind, shape, bounds, groups):
    weight, bias, concepts, targets = problem(kind, shape, groups, rows=6)
    flip = smallest_flip(weight, bias, concepts, targets, MARGIN, bounds, groups)
    for i, (row, target) in enumerate(zip(concepts, targets, strict=True)):
        others = np.arange(len(weight)) != target
        system = constraints(weight, bias, row, target, others, bounds, groups)
        expected = daqp_distance(*system, MARGIN)
        assert flip.distance[i].item() == pytest.approx(expected, rel=1e-7)
        assert flip.lower_bound[i].item() == pytest.approx(daqp_distance(*system, 0), rel=1e-7)
        assert flip.status[i] == {0: "already", np.inf: "unreachable"}.get(expected, "solved")


@every_kind
@every_region
def test_untargeted_is_the_best_of_daqps_single_boundaries(kind, bounds, groups):
    shape = SHAPES[turn_of(kind, bounds, groups) % 3]
    weight, bias, concepts, _ = problem(kind, shape, groups)
    flip = smallest_flip(weight, bias, concepts, None, MARGIN, bounds, groups)
    for i, row in enumerate(concepts):
        top = (weight @ row + bias).argmax()
        rivals = np.delete(np.arange(len(weight)), top)
        systems = [constraints(weight, bias, row, c, [top], bounds, groups) for c in rivals]
        distances = [daqp_distance(*system, MARGIN) for system in systems]
        assert flip.distance[i].item() == pytest.approx(min(distances), rel=1e-7)
        bare = min(daqp_distance(*system, 0) for system in systems)
        assert flip.lower_bound[i].item() == pytest.approx(bare, rel=1e-7)
        if min(distances) < np.inf:
            assert flip.target[i] == rivals[np.argmin(distances)]
        else:
            assert (flip.status[i], flip.target[i]) == ("unreachable", -1)


@every_kind
@every_region
def test_changes_meet_the_kkt_conditions(kind, bounds, groups):
    weight, bias, concepts, targets = problem(kind, (12, 20), groups, rows=24)
    flip = smallest_flip(weight, bias, concepts, targets, MARGIN, bounds, groups)
    solved = np.flatnonzero(flip.status == "solved")
    assert len(solved) >= 3
    for i in solved:
        delta, others, unit = flip.delta[i].numpy(), np.arange(12) != targets[i], np.eye(20)
        normals, needs, low, high, sums = constraints(
            weight, bias, concepts[i], targets[i], others, bounds, groups
        )
        slack = np.concatenate([normals @ delta - needs - MARGIN, delta - low, high - delta])
        assert slack.min() >= 0
        assert sums @ delta == pytest.approx(0, abs=1e-12)
        active = np.vstack([normals, unit, -unit])[slack < 1e-8]
        assert nnls(np.vstack([active, sums, -sums]).T, delta)[1] < 1e-8


@every_region
def test_unreachable_is_what_a_linear_program_finds_infeasible(bounds, groups):
    weight, bias, concepts, _ = problem("rank two", (25, 8), groups)
    flip = smallest_flip(weight, bias, concepts[[1] * 25], range(25), None, bounds, groups)
    feasible = []
    for target in range(25):
        normals, needs, low, high, sums = constraints(
            weight, bias, concepts[1], target, np.arange(25) != target, bounds, groups
        )
        result = linprog(np.zeros(8), -normals, -needs, sums, np.zeros(len(sums)), np.c_[low, high])
        feasible.append(result.success)
    assert 0 < sum(feasible) < 25
    assert (flip.status != "unreachable").tolist() == feasible
    assert flip.distance.isfinite().tolist() == feasible
