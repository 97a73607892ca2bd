"""The default bottleneck on noisy concept labels, beside the published recipe."""

import copy
import itertools

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from torch import nn
from toys import accuracy, answer_edits, toy_data, toy_tensors

import conceptlever as cl
from conceptlever.core.concepts import ConceptSet
from conceptlever.fitting.label_noise import LEAST_RELIABILITY, reliability_of
from conceptlever.fitting.trust import TRUSTS, best_trust
from conceptlever.interventions.effects import additive_effects
from conceptlever.methods.method import find_method
from conceptlever.models.kinds.bottleneck import BottleneckModel


@pytest.fixture(scope="module")
def noisy():
    """The class shows clearly in the inputs, and a fifth of the concept labels are wrong."""
    random = torch.Generator().manual_seed(0)
    labels = torch.randint(4, (1300,), generator=random)
    x = torch.randn(1300, 24, generator=random) + 2.5 * F.one_hot(labels, 24)
    true = torch.tensor([[0, 0, 0, 1.0], [0, 1, 1, 0], [1, 0, 1, 1], [1, 1, 0, 0]])[labels]
    concepts = torch.where(torch.rand(true.shape, generator=random) < 0.2, 1 - true, true)
    split = np.repeat(["train", "val", "test"], [200, 100, 1000])
    return cl.ConceptData.from_tensors(x, labels, concepts, split=split)


@pytest.fixture(scope="module")
def doubting(noisy):
    return cl.train(noisy, epochs=50)


def before_and_after(model, data):
    rows = data.rows("test")
    x, labels = data.inputs.take(rows), data.labels[rows]
    return [accuracy(model.predict(x, e).logits, labels) for e in (None, data.concepts[rows])]


def test_noisy_labels_neither_spoil_the_model_nor_harm_as_answers(noisy, doubting):
    before, after = before_and_after(doubting, noisy)
    published = cl.train(noisy, "cbm-joint", epochs=50)
    assert published.settings["trust"] == 1 > doubting.settings["trust"]
    assert after > before > max(before_and_after(published, noisy)) + 0.05


def test_answers_overwrite_where_labels_are_clean(made):
    assert made("cbm").settings["trust"] == 1


def test_a_doubting_model_keeps_the_contract_and_its_exact_distance(noisy, doubting, tmp_path):
    assert set(cl.check_model(doubting, noisy)["status"]) == {"passed"}
    x, head = noisy.inputs.take(torch.arange(20)), doubting.head
    flip = cl.smallest_flip(head.weight, head.bias, doubting.predict(x).concepts)
    torch.testing.assert_close(cl.concept_distance(doubting, x).distance, flip.distance)
    doubting.save(tmp_path / "model")
    edits = noisy.concepts[:20]
    loaded = cl.load(tmp_path / "model").predict(x, edits)
    assert torch.equal(loaded.logits, doubting.predict(x, edits).logits)
    assert torch.equal(loaded.concepts, edits)


def test_hardening_chooses_the_trust_anew(noisy, doubting):
    model = copy.deepcopy(doubting)
    model.settings["trust"] = 0.99
    assert cl.harden(model, noisy, 0.1, epochs=1, show=False).settings["trust"] < 0.7


def test_the_head_is_given_the_reading_moved_towards_the_answer(made, held_out):
    model, (x, _, truth) = copy.deepcopy(made("cbm")), held_out
    model.settings["trust"] = 0.25
    expected = model.head(0.75 * model.predict(x).concepts + 0.25 * truth)
    torch.testing.assert_close(model.predict(x, truth).logits, expected)


def test_the_stated_effects_of_answers_add_up_also_after_an_edit(made, held_out):
    model = copy.deepcopy(made("cbm"))
    model.settings["trust"] = 0.25
    state = model.edit(model.encode(held_out[0][:1]), answer_edits(model.concept_set)[:1])
    effects, edits = additive_effects(model, state)[0], answer_edits(model.concept_set)
    for first, second in itertools.product((0, 1, 2), (6, 8)):
        after = model.edit(model.edit(state, edits[[first]]), edits[[second]])
        expected = model.decide(state) + effects[first] + effects[second]
        torch.testing.assert_close(model.decide(after), expected)


def test_the_distance_under_a_nonlinear_head_does_not_depend_on_trust(made, held_out):
    model, x = made("sequential"), held_out[0][:2]
    twin = BottleneckModel(model.schema, model.backbone, "mlp", trust=0.25).eval()
    twin.load_state_dict(model.state_dict())
    ours, theirs = (cl.concept_distance(m, x).distance for m in (twin, model))
    torch.testing.assert_close(ours, theirs)


def test_a_rare_concept_is_read_as_often_as_it_occurs():
    x, _, concepts = toy_tensors()
    concepts[:, 2] = torch.rand(900, generator=torch.Generator().manual_seed(1)) < 0.05
    data, means = toy_data(concepts=concepts), []
    for method in ("cbm", "cbm-joint"):
        model = cl.train(data, method, backbone=nn.Identity(), epochs=8, learning_rate=0.05)
        means.append(model.predict(x).concepts[:, 2].mean().item())
    assert means[0] == pytest.approx(0.05, abs=0.02)
    assert means[1] > 0.2


def test_only_departures_from_the_class_that_are_read_count_as_reliable():
    random, labels = torch.Generator().manual_seed(0), torch.arange(400) % 2
    coin, jitter = torch.rand(2, 400, generator=random)
    slips, free = (labels != (coin < 0.2)).float(), (coin < 0.5).float()
    truth = torch.stack([slips, free, labels.float(), torch.full((400,), torch.nan)], 1)
    readings = torch.stack([labels, free, labels, free], 1) * 0.8 + 0.2 * jitter[:, None]
    concepts = ConceptSet.from_columns(["slips", "real", "class-level", "unlabelled"])
    found = reliability_of(concepts, readings, truth, labels, torch.full((4,), 0.5))
    assert found.tolist() == pytest.approx([LEAST_RELIABILITY, 1, 1, 1])


def test_a_trust_that_costs_accuracy_is_not_chosen_for_its_loss():
    labels = torch.zeros(100, dtype=torch.long)
    unedited = torch.tensor([0.01, 0.0]).repeat(100, 1)
    sure_but_for_one = torch.tensor([[1.0, 0.0]] * 99 + [[0.0, 0.01]])
    corrected = [unedited, 2 * unedited] + [sure_but_for_one] * (len(TRUSTS) - 2)
    assert best_trust(unedited, corrected, labels) == TRUSTS[1]
    assert best_trust(sure_but_for_one, corrected, labels) == 1


def test_a_saved_method_keeps_its_meaning(data, held_out, made):
    earlier = {"name": "cbm", "concept_weight": 5.0, "corrections": True}
    earlier |= {"head": "linear", "hard": False}
    first, second = (cl.train(data, m, epochs=1)(held_out[0]) for m in (earlier, "cbm-joint"))
    assert torch.equal(first, second)
    assert find_method("train", made("cbm").method) == find_method("train", "cbm")
    assert made("cbm").method == earlier | {"noise_aware": True}
