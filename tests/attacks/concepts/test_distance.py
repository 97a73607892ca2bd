import copy
import math
from itertools import product

import pytest
import torch
from torch.testing import assert_close

from conceptlever.attacks.concepts.access import Access
from conceptlever.attacks.concepts.distance import concept_distance
from conceptlever.attacks.concepts.transfer import transfer
from conceptlever.core.errors import LeverError
from conceptlever.solvers.flip.checks import checked_problem
from conceptlever.solvers.flip.nonlinear import iterated_flip, one_step_flip

aims = pytest.mark.parametrize("target", [None, "melon"])


def circle(rows, concepts):
    """Class 1 lies outside the circle of radius 0.4 round the middle of the box."""
    outside = (concepts - 0.5).square().sum(1) - 0.16
    return torch.stack([torch.zeros_like(outside), outside], dim=1)


def test_one_step_overshoots_a_circle_and_iterating_finds_its_edge():
    rows = torch.tensor([[0.6, 0.5], [0.5, 0.2], [0.95, 0.5]])
    problem = checked_problem(torch.zeros(2, 2), None, rows, None, None, (0, 1), None)
    once = one_step_flip(circle, problem, "single")
    assert once.distance.tolist() == pytest.approx([0.15 / 0.2, 0.07 / 0.6, 0.0425 / 0.9], rel=1e-4)
    assert once.reached.tolist() == [True, True, False]
    assert once.in_range.tolist() == [False, True, True]
    assert once.status.tolist() == ["not_found", "solved", "not_found"]
    assert iterated_flip(circle, problem).distance.tolist() == pytest.approx([0.3, 0.1, 0.05], 1e-3)


@pytest.mark.parametrize(
    ("target", "norm"), [(None, 2), ("melon", 2), (None, 1), ("melon", math.inf)]
)
def test_iterating_on_a_linear_head_gives_the_exact_distance(target, norm, made, held_out):
    model, hidden = made("cbm"), copy.deepcopy(made("cbm"))
    hidden.affine_head = lambda state: None
    state, access = model.encode(held_out[0][:4]), Access(["large"], costs={"colour": 2.0})
    exact = concept_distance(model, state, target, norm=norm, access=access)
    with torch.inference_mode():
        found = concept_distance(
            hidden, model.encode(held_out[0][:4]), target, norm=norm, access=access
        )
    assert_close(found.distance, exact.distance, rtol=0.02, atol=1e-4)
    assert not found.delta[:, 2].any()


@aims
@pytest.mark.parametrize("kind", ["sequential", "cem"])
def test_nonlinear_flips_are_real_and_no_worse_than_a_grid(kind, target, made, held_out):
    model, x = made(kind), held_out[0][:6]
    start = model.predict(x)
    flip = concept_distance(model, model.encode(x), target)
    after = model.predict(x, start.concepts + flip.delta).logits.argmax(1)
    assert flip.reached.float().mean() > 0.5
    assert flip.in_range.all()
    assert torch.equal(after[flip.reached], flip.target[flip.reached])
    steps = [0, 0.25, 0.5, 0.75, 1]
    grid = torch.tensor(
        [[*p, 1 - p[3] - p[4]] for p in product(steps, repeat=5) if sum(p[3:]) <= 1]
    )
    for i in range(len(x)):
        classes = model.predict(x[i].expand(len(grid), -1), grid).logits.argmax(1)
        flipped = classes == 1 if target else classes != start.logits[i].argmax()
        lengths = (grid - start.concepts[i]).norm(dim=1).where(flipped, math.inf)
        assert flip.distance[i] <= 1.1 * lengths.min()


@pytest.mark.parametrize("kind", ["attached", "tuned-cbm"])
def test_a_model_without_a_distance_says_what_to_use_instead(kind, made, held_out, caplog):
    model = made(kind)
    caplog.clear()
    assert concept_distance(model, held_out[0]) is None
    (message,) = caplog.messages
    assert "no concept distance" in message
    assert "fewest_wrong_answers" in message
    assert ("model.untuned" in message) == (kind == "tuned-cbm")


def test_a_misspelt_class_is_named(made, held_out):
    with pytest.raises(LeverError, match="Nearest: 'melon'"):
        concept_distance(made("cbm"), made("cbm").encode(held_out[0]), "mellon")


def test_attacks_transfer_fully_to_a_twin_and_never_to_a_dead_head(made, held_out):
    x, labels, _ = held_out
    model, dead = made("cbm"), copy.deepcopy(made("cbm"))
    dead.head.weight.zero_()
    source = model, model.encode(x)
    twin = transfer(source, source, labels)[0]
    assert twin.fooled.value > 0.97 > 0.7 > twin.by_chance.value
    assert twin.fooled.n == (model(x).argmax(1) == labels).sum()
    assert {rate.fooled.value for rate in transfer(source, (dead, source[1]), labels)} == {0}
