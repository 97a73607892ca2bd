"""`fewest_wrong_answers` against trying every set of answers."""

import copy
from itertools import product
from unittest import mock

import numpy as np
import pytest
import torch
from scipy.optimize import OptimizeResult
from torch import nn
from toys import answer_edits

import conceptlever as cl
from conceptlever.attacks.concepts.answer_search import integer_program, search
from conceptlever.attacks.concepts.wrong_answers import search_wrong_answers
from conceptlever.core.concepts import ConceptSet
from conceptlever.interventions.corrections import logits_after_each
from conceptlever.interventions.effects import logits_after_answers

NAN = float("nan")


class Answered(cl.LeverModel):
    """Random logits of 4 classes for each row, plus some function of the answers given."""

    concept_set = ConceptSet.from_values((f"c{q}", "abc"[: 2 + q % 2]) for q in range(6))
    classes = tuple("wxyz")

    def __init__(self, evidence):
        nn.Module.__init__(self)
        self.evidence, self.anchor = evidence, nn.Parameter(torch.zeros(1))

    def lift(self, features):
        unset = torch.full((len(features), self.concept_set.width), NAN)
        return {"logits": features, "answers": unset}

    def read(self, state):
        return state["answers"].where(~state["answers"].isnan(), 1 / 3)

    def intervene(self, state, edits):
        return {**state, "answers": edits}

    def decide(self, state):
        given = self.concept_set.to_value_probabilities(state["answers"]).nan_to_num()
        return state["logits"] + self.evidence(given)


class Additive(Answered):
    def answer_effects(self, state):
        return self.evidence(torch.eye(15)).expand(len(state["logits"]), -1, -1)


def random_case(kind, rows=24):
    random = torch.Generator().manual_seed(1)
    logits, first, second = (torch.randn(s, generator=random) for s in ((rows, 4), (15, 4), (4, 4)))
    if kind == "additive":
        model = Additive(lambda given: 0.4 * given @ first)
    else:
        model = Answered(lambda given: (0.4 * given @ first).sin() @ second)
    return model, model.lift(2 * logits)


@torch.no_grad()
def brute_force(model, state, target=None, locked=()):
    concepts, options = model.concept_set, []
    for concept in concepts:
        values = torch.eye(len(concept.values))[:, -len(concept.columns) :].tolist()
        options.append([[NAN] * len(concept.columns), *values * (concept.name not in locked)])
    edits = torch.tensor([[p for part in parts for p in part] for parts in product(*options)])
    before = model.decide(state).argmax(1, keepdim=True)
    after = logits_after_each(model, state, edits.expand(len(before), -1, -1)).argmax(2)
    works = after != before if target is None else after == target[:, None]
    return concepts.known(edits).sum(1).float().where(works, torch.inf).amin(1)


@torch.no_grad()
def assert_real_and_pruned(model, state, found, target):
    concepts, before = model.concept_set, model.decide(state).argmax(1)
    reached, given = found.count.isfinite(), concepts.known(found.edits)

    def works(edits):
        after = model.decide(model.edit(state, edits)).argmax(1)
        return after != before if target is None else after == target

    assert torch.equal(works(found.edits), reached)
    after = model.decide(model.edit(state, found.edits)).argmax(1)
    assert torch.equal(found.target, after.where(reached, -1))
    assert torch.equal(given.sum(1).float(), found.count.where(reached, 0))
    assert (found.status == "already").tolist() == (found.count == 0).tolist()
    assert (found.status == "not_found").tolist() == (~reached).tolist()
    for q in range(len(concepts)):
        others = given.index_fill(1, torch.tensor(q), False)
        assert not works(concepts.reveal(found.edits, others))[given[:, q]].any()


@pytest.mark.parametrize("target", [None, torch.arange(9) % 3], ids=["any", "chosen"])
def test_every_kind_of_model_is_exact_in_any_company(model, held_out, target):
    state = model.encode(held_out[0][:9])
    found = cl.fewest_wrong_answers(model, state, target)
    assert_real_and_pruned(model, state, found, target)
    assert torch.equal(found.count, brute_force(model, state, target))
    assert found.exact.all()
    for rows in ([int(found.count.argmax())], [7, 2, 2, 5]):
        some = {key: value[rows] for key, value in state.items()}
        apart = cl.fewest_wrong_answers(model, some, None if target is None else target[rows])
        assert torch.equal(apart.edits.nan_to_num(-1), found.edits[rows].nan_to_num(-1))


@pytest.mark.parametrize("target", [None, torch.arange(24) % 4], ids=["any", "chosen"])
@pytest.mark.parametrize("kind", ["additive", "interacting"])
def test_with_few_edits_only_true_counts_are_called_exact(kind, target, monkeypatch):
    monkeypatch.setattr(search, "MOST_EDITS", 60)
    monkeypatch.setattr(integer_program, "MOST_ENTRIES", 0)
    model, state = random_case(kind)
    found, fewest = cl.fewest_wrong_answers(model, state, target), brute_force(model, state, target)
    assert_real_and_pruned(model, state, found, target)
    assert torch.equal(found.count[found.exact], fewest[found.exact])
    assert (found.count == fewest).float().mean() >= 0.9
    assert found.exact[fewest > 2].any() == (kind == "additive")
    for row in (fewest > 2).nonzero()[:4]:
        one = {key: value[row] for key, value in state.items()}
        alone = cl.fewest_wrong_answers(model, one, None if target is None else target[row])
        assert torch.equal(alone.edits.nan_to_num(-1), found.edits[row].nan_to_num(-1))


@pytest.mark.parametrize("target", [None, torch.arange(24) % 4], ids=["any", "chosen"])
def test_stated_effects_give_exact_counts_without_trying_sets(target, monkeypatch):
    monkeypatch.setattr(search, "MOST_EDITS", 0)
    model, state = random_case("additive")
    found = cl.fewest_wrong_answers(model, state, target, cl.Access(locked="c1"))
    fewest = brute_force(model, state, target, locked=["c1"])
    assert fewest.isinf().any()
    assert torch.equal(found.count, fewest)
    assert found.exact.all()
    assert found.edits[:, 1:4].isnan().all()


def test_a_program_that_highs_rejects_proves_nothing(monkeypatch):
    rejected = OptimizeResult(success=False, status=2, message="Model error", x=None)
    monkeypatch.setattr(integer_program, "milp", mock.Mock(return_value=rejected))
    monkeypatch.setattr(search, "MOST_EDITS", 0)
    (model, state), target = random_case("additive"), torch.arange(24) % 4
    found = cl.fewest_wrong_answers(model, state, target)
    assert integer_program.milp.called
    assert not found.exact.all()


def test_answers_that_only_work_together_are_found():
    three = torch.zeros(15).index_fill(0, torch.tensor([1, 3, 6]), 1)
    model = Answered(lambda given: (given @ three == 3)[:, None] * torch.tensor([0, 0, 9, 0]))
    found = cl.fewest_wrong_answers(model, model.lift(torch.eye(4)[:1]))
    assert (found.count.item(), found.target.item(), found.exact.item()) == (3, 2, True)


def test_the_work_on_a_row_is_bounded(monkeypatch):
    monkeypatch.setattr(search, "MOST_EDITS", 60)
    model = Answered(lambda given: 0)
    found, edits_tried = search_wrong_answers(model, model.lift(torch.eye(4)))
    assert not found.exact.any()
    assert edits_tried / 4 <= 15 + 2 * 60


@pytest.mark.parametrize("kind", ["cbm", "posthoc", "wrapped"])
def test_an_affine_heads_effects_are_those_of_real_edits(kind, made, held_out):
    model = made(kind)
    state = model.encode(held_out[0][:5])
    state = model.edit(state, torch.tensor([[1, NAN, NAN, 0, 1, 0]]).expand(5, -1))
    alone = answer_edits(model.concept_set).expand(5, -1, -1)
    tried = logits_after_each(model, state, alone)
    torch.testing.assert_close(logits_after_answers(model, state), tried)


def test_a_dead_lever_and_a_locked_one_are_proven_not_found(made, held_out):
    live, dead = made("cbm"), copy.deepcopy(made("cbm"))
    dead.head.weight.zero_()
    for model, access in ((dead, None), (live, cl.Access(only=[]))):
        found = cl.fewest_wrong_answers(model, held_out[0][:5], access=access)
        assert set(found.status) == {"not_found"}
        assert (found.count.isinf() & found.exact).all()
        assert found.edits.isnan().all()


def test_a_result_built_without_exact_claims_nothing():
    built = cl.WrongAnswers(torch.ones(1), torch.ones(1, 1), torch.ones(1), np.array(["solved"]))
    assert built.to_frame()["exact"].tolist() == [False]
