import copy

import pytest
import torch
from torch import nn

import conceptlever as cl
from conceptlever.attacks.inputs.smallest_change import smallest_input_change
from conceptlever.attacks.inputs.steer_concepts import steer_concepts
from conceptlever.attacks.repair import (
    change_despite_corrections,
    corrections_to_repair,
    spend_budget,
)
from conceptlever.attacks.spaces.input_space import InputSpace
from conceptlever.models.backbones.backbone import Backbone
from conceptlever.models.encoding import Encoder
from conceptlever.models.kinds.bottleneck import BottleneckModel


@pytest.fixture
def plain(data):
    """Concept k's logit is 4 times input k. The class is 1 if round + striped > 1.5, else 0."""
    model = BottleneckModel(data.schema, Backbone(nn.Identity(), width=8)).requires_grad_(False)
    model.probe.net.weight.copy_(4 * torch.eye(6, 8))
    model.probe.net.bias.zero_()
    model.head.weight.zero_()[1, :2] = 1
    model.head.bias.copy_(torch.tensor([0, -1.5, -9]))
    return model


X = torch.tensor([[1.0, 0.5, -2, 1, 0, -1, 0, 0], [-1, 8, 0.3, 0, 2, 0, 0, 0]])


def steer(model, *args, x=X, effort=60, **options):
    return steer_concepts(model, x, *args, bounds=None, effort=effort, **options)


def test_named_concepts_are_turned_at_the_exact_distance_even_when_saturated(plain):
    assert plain.predict(X).concepts[1, 1] == 1
    change = steer(plain, {"round": "no", "striped": "no"})
    assert change.distance.tolist() == pytest.approx([1.25**0.5, 8], rel=0.02)
    assert (plain.predict(change.changed).concepts[:, :2] < 0.5).all()
    colour = steer(plain, {"colour": "green"})
    assert colour.distance.tolist() == pytest.approx([0.5**0.5, 0], rel=0.02)
    assert colour.status.tolist() == ["solved", "already"]


def test_the_explanation_changes_and_the_class_stays(plain):
    assert steer(plain, "change").distance.tolist() == pytest.approx([0.5, 0.3], rel=0.02)
    # Turning "striped" off in the first row would change its class, so the colour goes instead.
    change = steer(plain, "change", "keep", effort=100)
    assert change.distance.tolist() == pytest.approx([0.5**0.5, 0.3], rel=0.02)
    assert torch.equal(plain(change.changed).argmax(1), plain(X).argmax(1))


def test_the_class_changes_and_the_explanation_stays(plain):
    change = steer(plain, "keep", "change", effort=30)
    before, after = plain.predict(X), plain.predict(change.changed)
    assert after.logits[0].argmax() != before.logits[0].argmax()
    rounded = plain.concept_set.rounded
    assert torch.equal(rounded(after.concepts), rounded(before.concepts))
    # With "round" below a half, the sum cannot pass 1.5.
    assert change.status.tolist() == ["solved", "not_found"]


@pytest.mark.parametrize("kind", ["cbm", "attached"])
def test_a_given_concept_change_is_realised(kind, made, held_out):
    model, x = made(kind), held_out[0][:4]
    # Other inputs have these readings, so they can be reached.
    wanted = model.predict(held_out[0][4:8]).concepts.index_fill(1, torch.tensor(2), torch.nan)
    change = steer(model, wanted, x=x, tolerance=0.1)
    solved = change.distance.isfinite()
    assert (solved & (change.distance > 0)).sum() >= 3
    misses = (model.predict(change.changed).concepts - wanted).abs().nan_to_num()
    assert misses[solved].max() <= 0.1


def test_rounded_concepts_never_come_near_a_fraction(plain):
    plain.settings["hard"] = True
    assert set(steer(plain, {"round": 0.7}, tolerance=0.1, effort=20).status) == {"not_found"}


def test_a_mask_confines_the_attack_and_modes_do_not_matter(plain):
    with torch.inference_mode():
        change = steer(copy.deepcopy(plain), {"large": "yes"}, mask=torch.arange(8) != 2, effort=10)
    assert change.status.tolist() == ["not_found", "already"]


@pytest.mark.parametrize(
    ("wish", "options", "message"),
    [
        ({"rund": 1}, {}, "round"),
        ("kep", {}, "keep"),
        ("keep", {"prediction": "flip"}, "change"),
        ("keep", {"tolerance": 0}, "tolerance"),
        ("change", {"tolerance": 0.1}, "tolerance"),
    ],
)
def test_mistakes_are_named(plain, wish, options, message):
    with pytest.raises(cl.LeverError, match=message):
        steer(plain, wish, **options)


UNBOUNDED = InputSpace(2, (-torch.inf, torch.inf))


def test_the_corrections_that_repair_are_counted(plain):
    x = torch.zeros(4, 8)
    x[:, :2] = torch.tensor([[2.0, 2], [2, -2], [-2, -2], [-2, -2]])
    truth = torch.tensor([1, 1, 0.5, 1 / 3, 1 / 3, 1 / 3]).repeat(4, 1)
    truth[3, 0] = torch.nan
    counts = corrections_to_repair(plain, Encoder(plain, x).state(), torch.ones(4).long(), truth)
    assert counts.tolist() == [0, 1, 2, torch.inf]


def test_the_whole_budget_goes_further_than_the_smallest_change(plain):
    x, labels = X[:1], torch.tensor([1])
    change = smallest_input_change(plain, x, labels, bounds=None, effort=30)
    far = spend_budget(plain, change, labels, 1.0, UNBOUNDED)
    assert (far - x).norm() == pytest.approx(1, rel=1e-3)
    assert plain(far)[0, 1] < plain(change.changed)[0, 1] - 0.2


def test_an_attacker_who_knows_the_corrections_goes_round_them(plain):
    edits = torch.full((2, 6), torch.nan)
    edits[:, 1] = edits[1, 0] = 1
    change = change_despite_corrections(
        plain, X[[0, 0]], torch.tensor([1, 1]), edits, UNBOUNDED, 40
    )
    assert change.distance.tolist() == pytest.approx([1, torch.inf], rel=0.02)
