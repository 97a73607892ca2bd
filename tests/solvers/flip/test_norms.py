"""L1, L∞, L0, locks, costs and the paper's attacks, against other solvers and brute force."""

import math
from itertools import product

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from scipy.optimize import OptimizeResult, linprog
from solvers.flip.test_reference import daqp_distance

import conceptlever as cl
from conceptlever.core.errors import LeverError
from conceptlever.solvers.flip.linear_programs import highs, solver
from conceptlever.solvers.flip.smallest_flip import smallest_flip

INF, MARGIN, K = np.inf, 0.013, 7
GROUPS = [[0, 2, 3], [6, 4]]
RULES = {"locked": [2, 5], "costs": [2.0, 0.7, 2.0, 2.0, 1.1, 3.0, 1.1]}

both_aims = pytest.mark.parametrize("targeted", [False, True], ids=["any", "target"])
with_rules = pytest.mark.parametrize("rules", [{}, RULES], ids=["free", "locks and costs"])
with_groups = pytest.mark.parametrize("groups", [[], GROUPS], ids=["", "groups"])


def problem(groups, classes=4, rows=6, whole=False, k=K):
    rng = np.random.default_rng([classes, len(groups), whole])
    weight, bias = 2 * rng.normal(size=(classes, k)), rng.normal(size=classes)
    concepts = rng.random((rows, k))
    concepts[::2] = concepts[::2].round()
    for group in groups:
        concepts[:, group] = rng.dirichlet(np.ones(len(group)), rows)
        concepts[::2, group] = np.eye(len(group))[rng.integers(len(group), size=rows // 2)]
    if whole:
        weight, bias = weight.round(), bias.round()
    return weight, bias, concepts, rng.integers(classes, size=rows)


def systems(weight, bias, row, target):
    """The (A, r) of Aδ ≥ r, any one of which makes a flip."""
    logits, classes = weight @ row + bias, np.arange(len(weight))
    top = logits.argmax()
    aims = [(c, [top]) for c in classes[classes != top]]
    aims = aims if target is None else [(target, classes != target)]
    return [(weight[w] - weight[rest], logits[rest] - logits[w]) for w, rest in aims]


def room(row, bounds, groups, locked=()):
    low, high = bounds or (-INF, INF)
    box = np.c_[low - row, high - row]
    box[list(locked)] = 0
    sums = [[k in group for k in range(K)] for group in groups]
    return box, np.array(sums, dtype=float).reshape(-1, K)


def lp_distance(normals, needs, box, sums, norm, costs):
    """By an epigraph form, −t ≤ cost·δ ≤ t, with an interior-point method."""
    spread = np.eye(K) if norm == 1 else np.ones((K, 1))
    m, scale = spread.shape[1], np.diag(costs)
    upper = np.block([[-normals, np.zeros((len(needs), m))], [scale, -spread], [-scale, -spread]])
    result = linprog(
        np.r_[np.zeros(K), np.ones(m)],
        upper,
        np.r_[-needs, np.zeros(2 * K)],
        np.c_[sums, np.zeros((len(sums), m))],
        np.zeros(len(sums)),
        [*box, *[(0, None)] * m],
        method="highs-ipm",
    )
    return result.fun if result.success else INF


def assert_real(flip, weight, bias, concepts, bounds=(0, 1), groups=(), locked=()):
    found = flip.distance.isfinite().numpy()
    moved = concepts + flip.delta.numpy()
    assert (flip.reached.numpy() == found).all()
    assert ((moved @ weight.T + bias).argmax(1) == flip.target.numpy())[found].all()
    low, high = bounds or (-INF, INF)
    assert low <= moved.min() <= moved.max() <= high
    assert not flip.delta[:, list(locked)].any()
    for group in groups:
        assert moved[:, group].sum(1) == pytest.approx(1)


@both_aims
@with_groups
@pytest.mark.parametrize("bounds", [(0, 1), None], ids=["box", "open"])
@pytest.mark.parametrize("norm", [1, INF])
def test_l1_and_linf_equal_an_independent_program(targeted, groups, bounds, norm):
    # Half of the cases have locks and costs, so that these meet every three of the other choices.
    rules = RULES if (targeted + bool(groups) + bool(bounds) + (norm == 1)) % 2 else {}
    weight, bias, concepts, targets = problem(groups, classes=12 if targeted else 3, rows=4)
    targets = targets if targeted else [None] * 4
    aim = targets if targeted else None
    flip = smallest_flip(weight, bias, concepts, aim, MARGIN, bounds, groups, norm, **rules)
    assert_real(flip, weight, bias, concepts, bounds, groups, rules.get("locked", ()))
    for i, row in enumerate(concepts):
        limits = *room(row, bounds, groups, rules.get("locked", ())), norm
        best, bare = (
            min(
                lp_distance(normals, needs + margin, *limits, rules.get("costs", np.ones(K)))
                for normals, needs in systems(weight, bias, row, targets[i])
            )
            for margin in (MARGIN, 0)
        )
        assert flip.distance[i].item() == pytest.approx(best, rel=1e-6, abs=1e-9)
        assert flip.lower_bound[i].item() == pytest.approx(bare, rel=1e-6, abs=1e-9)
        assert flip.status[i] == {0: "already", INF: "unreachable"}.get(best, "solved")


@both_aims
@with_groups
def test_l2_with_locks_and_costs_equals_daqp(targeted, groups):
    weight, bias, concepts, targets = problem(groups, classes=3, rows=10)
    aim, costs = targets if targeted else None, np.array(RULES["costs"])
    flip = smallest_flip(weight, bias, concepts, aim, MARGIN, groups=groups, **RULES)
    assert_real(flip, weight, bias, concepts, (0, 1), groups, RULES["locked"])
    assert "solved" in flip.status
    for i, row in enumerate(concepts):
        box, sums = room(row, (0, 1), groups, RULES["locked"])
        best = min(
            daqp_distance(normals / costs, needs, *box.T * costs, sums / costs, MARGIN)
            for normals, needs in systems(weight, bias, row, targets[i] if targeted else None)
        )
        assert flip.distance[i].item() == pytest.approx(best, rel=1e-6, abs=1e-9)


def brute_count(weight, bias, row, target, groups, margin, locked=(), costs=(1,) * K):
    """Try every set of concepts, cheapest first."""
    grouped = [k for group in groups for k in group]
    concepts = [*groups, *([k] for k in range(K) if k not in grouped)]
    sets = [
        [c for c, on in zip(concepts, switches, strict=True) if on]
        for switches in product([0, 1], repeat=len(concepts))
    ]
    boundaries = systems(weight, bias, row, target)
    for chosen in sorted(sets, key=lambda s: sum(costs[c[0]] for c in s)):
        fixed = set(range(K)) - {k for c in chosen for k in c} | set(locked)
        box, sums = room(row, (0, 1), groups, fixed)
        for normals, needs in boundaries:
            if (np.maximum(normals * box[:, 0], normals * box[:, 1]).sum(1) < needs + margin).any():
                continue
            if daqp_distance(normals, needs, *box.T, sums, margin) < INF:
                return sum(costs[c[0]] for c in chosen)
    return INF


@both_aims
@with_rules
@with_groups
@pytest.mark.parametrize("whole", [False, True], ids=["", "ties"])
def test_the_fewest_concepts_equal_brute_force(targeted, rules, groups, whole):
    weight, bias, concepts, targets = problem(groups, classes=5, whole=whole)
    aim, margin = (targets if targeted else None), (None if whole else MARGIN)
    flip = smallest_flip(weight, bias, concepts, aim, margin, groups=groups, norm=0, **rules)
    assert_real(flip, weight, bias, concepts, (0, 1), groups, rules.get("locked", ()))
    for i, row in enumerate(concepts):
        case = weight, bias, row, targets[i] if targeted else None, groups
        best = brute_count(*case, margin or 1e-4, **rules)
        assert flip.distance[i].item() == pytest.approx(best)
        assert flip.lower_bound[i].item() <= brute_count(*case, 0, **rules) + 1e-12
        assert flip.status[i] == {0: "already", INF: "unreachable"}.get(best, "solved")


def test_a_count_without_the_integer_program_is_bracketed_and_says_so(monkeypatch):
    monkeypatch.setattr(solver, "FEW_CONCEPTS", 0)
    weight, bias, concepts, targets = problem([], classes=20, rows=16, k=20)
    quick, exact = (
        smallest_flip(weight, bias, concepts, targets, norm=0, exhaustive=on)
        for on in (False, True)
    )
    assert (quick.lower_bound <= exact.distance).all()
    assert (exact.distance <= quick.distance).all()
    assert torch.equal(exact.lower_bound, exact.distance)
    assert "step_limit" in quick.status
    assert "step_limit" not in exact.status
    solved = quick.status == "solved"
    assert torch.equal(quick.distance[solved], exact.distance[solved])


@pytest.mark.parametrize("target", [None, 1])
def test_a_tie_is_no_flip_and_one_concept_is_enough_without_a_box(target):
    head = [1.0, 1.0, 1.0], -1.0, [[0.0, 0.0, 0.0]], target
    assert smallest_flip(*head, norm=0).distance.item() == 2
    assert smallest_flip(*head, margin=0, norm=0).distance.item() == 1
    free = smallest_flip(*head, bounds=None, norm=0)
    assert (free.distance.item(), free.status[0]) == (1, "solved")
    assert smallest_flip(*head, norm=0, locked=[0, 1, 2]).status[0] == "unreachable"


@both_aims
@pytest.mark.parametrize("norm", [1, INF, 0])
def test_flips_hold_in_float32_at_any_scale(targeted, norm):
    *head, targets = problem([], classes=6, rows=4, k=60)
    weight, bias, concepts = (torch.tensor(part).float() for part in head)
    aim = targets if targeted else None
    exact = smallest_flip(weight.double(), bias.double(), concepts.double(), aim, norm=norm)
    for scale in (1e-6, 1e6):
        flip = smallest_flip(weight * scale, bias * scale, concepts, aim, norm=norm)
        after = F.linear(concepts + flip.delta, weight * scale, bias * scale).argmax(1)
        assert torch.equal(after, flip.target)
        assert flip.distance.tolist() == pytest.approx(exact.distance.tolist(), rel=1e-3, abs=1e-5)


@pytest.mark.parametrize("method", ["single", "pinv"])
def test_the_papers_attacks_are_its_formulas_and_say_what_came_of_them(method):
    weight, bias, concepts, targets = problem([], classes=6, rows=60, k=40)
    bias, concepts = bias - weight.sum(1) / 2, 0.2 + 0.6 * concepts
    flip = smallest_flip(weight, bias, concepts, targets, MARGIN, method=method)
    for i, (row, t) in enumerate(zip(concepts, targets, strict=True)):
        logits, others = weight @ row + bias, np.arange(6) != t
        y, beta = logits.argmax(), logits - logits[t] + MARGIN
        if y == t:
            assert (flip.status[i], flip.distance[i].item()) == ("already", 0)
            continue
        normal = weight[t] - weight[y]
        delta = beta[y] * normal / (normal @ normal)
        if method == "pinv":
            delta = np.linalg.lstsq((weight[t] - weight)[others], beta[others])[0]
        assert flip.delta[i].numpy() == pytest.approx(delta)
        reached = (weight @ (row + delta) + bias).argmax() == t
        inside = (row + delta).min() >= 0 and (row + delta).max() <= 1
        assert (flip.reached[i], flip.in_range[i]) == (reached, inside)
        assert flip.status[i] == ("solved" if reached and inside else "not_found")
    assert set(flip.status) == {"already", "solved", "not_found"}
    exact = smallest_flip(weight, bias, concepts, targets, bounds=None)
    assert (flip.lower_bound <= exact.distance).all()


def test_for_any_class_and_no_box_the_single_constraint_attack_is_exact():
    head = [torch.tensor(part).float() for part in problem([], classes=6, rows=200, k=60)[:3]]
    single, exact = (smallest_flip(*head, bounds=None, method=m) for m in ("single", "exact"))
    assert set(single.status) == {"solved"}
    torch.testing.assert_close(single.distance, exact.distance, rtol=1e-4, atol=1e-5)
    assert (smallest_flip(*head, bounds=None, method="pinv").distance >= exact.lower_bound).all()


@pytest.mark.parametrize("method", ["single", "pinv"])
def test_the_papers_attacks_leave_locked_columns_exactly_as_they_are(method):
    flip = smallest_flip(*problem([], classes=8), method=method, locked=[1, 4])
    assert flip.delta.any()
    assert not flip.delta[:, [1, 4]].any()


@pytest.mark.parametrize("method", ["single", "pinv"])
def test_the_papers_attacks_find_nothing_on_a_dead_head(method):
    flip = smallest_flip(np.ones((2, 3)), [1.0, 0.0], [[0.5] * 3], method=method)
    assert (flip.status[0], flip.distance.item(), flip.delta.any()) == ("not_found", INF, False)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"norm": 3}, "norm must be"),
        ({"method": "pinvv"}, "Nearest: 'pinv'"),
        ({"method": "single", "norm": 1}, "norm 2 only"),
        ({"locked": [3]}, "from 0 to 2"),
        ({"locked": [True, False, True]}, "column numbers"),
        ({"costs": [1.0, 0.0, 1.0]}, "3 positive numbers"),
        ({"costs": [1.0, 2.0, 1.0], "groups": [[0, 1]]}, "single cost"),
    ],
)
def test_mistakes_are_named(change, message):
    with pytest.raises(LeverError, match=message):
        smallest_flip(np.eye(3), None, [[0.5, 0.5, 0.0]], **change)


@pytest.mark.parametrize("norm", [1, math.inf])
@pytest.mark.parametrize(("status", "message"), [(4, "Solve error"), (2, "Model error")])
def test_a_program_that_highs_gives_up_on_proves_nothing(monkeypatch, norm, status, message):
    weight = torch.tensor([[0.0, 0, 0], [4, 0, 0], [0, 0, 2]])
    problem = (weight, torch.tensor([0, -1.0, -1.6]), torch.tensor([[0.1, 0.9, 0.1]]))
    rules = {"norm": norm, "groups": [[0, 1]], "bounds": (0, 1)}
    exact, real, calls = cl.smallest_flip(*problem, **rules), highs.milp, []

    def fails_on_the_nearest_boundary(*arguments, **keywords):
        calls.append(keywords["constraints"][0].A)
        if calls[-1][0, 0]:
            return OptimizeResult(success=False, status=status, message=message)
        return real(*arguments, **keywords)

    monkeypatch.setattr(highs, "milp", fails_on_the_nearest_boundary)
    flip = cl.smallest_flip(*problem, **rules)
    assert calls
    assert flip.lower_bound <= exact.distance
    assert flip.status[0] == "step_limit" or flip.distance <= 1.0001 * exact.distance
