"""A user's own policy or expert in `correction_curve`."""

from functools import partial

import pandas as pd
import pytest
import torch

import conceptlever as cl
from conceptlever.interventions import curves


@pytest.fixture
def curve(made, data, monkeypatch):
    monkeypatch.setattr(curves, "ceiling_logits", lambda *_: None)  # slow, and tested elsewhere
    return partial(cl.correction_curve, made("cbm"), data, shares=(0, 0.25, 0.5, 1))


def least_confident(model, state, asked):
    read = model.read(state)
    return -torch.cat([torch.maximum(read, 1 - read)[:, :3], read[:, 3:].amax(1, True)], dim=1)


def at_random(model, state, asked, *, noise):
    return noise.numpy()


def most_helpful(model, state, asked, *, expert_answers, true_labels):
    def log_probability(state):
        return model.decide(state).double().log_softmax(1)[range(len(asked)), true_labels]

    concept_of = torch.tensor([0, 1, 2, 3, 3, 3])
    edits = [expert_answers.where(concept_of == q, torch.nan) for q in range(4)]
    gains = [log_probability(model.edit(state, e)) - log_probability(state) for e in edits]
    return torch.stack(gains, dim=1).float()


@pytest.mark.parametrize(
    ("name", "copy"),
    [("uncertainty", least_confident), ("random", at_random), ("oracle", most_helpful)],
)
def test_a_copy_of_a_built_in_policy_gives_its_curve_exactly(name, copy, curve):
    assert curve(copy, error_rate=0.1).equals(curve(name, error_rate=0.1))
    assert not curve(copy).equals(curve("expected-change"))


def test_a_policy_sees_the_answers_so_far_and_no_others(curve, held_out):
    calls, truth = [], held_out[2]

    def from_the_left(model, state, asked, *, true_labels=None, **further):
        calls.append((asked, model.read(state), true_labels, further))
        # What was asked needs no score, and any other may be infinite.
        return torch.tensor([torch.inf, 2, 1, -torch.inf]).where(~asked, torch.nan)

    curve(from_the_left)
    (none, before, *_), (first, after, true_labels, further) = calls
    assert not none.any()
    assert (first == torch.tensor([True, False, False, False])).all()
    assert torch.equal(after, torch.cat([truth[:, :1], before[:, 1:]], dim=1))
    assert (true_labels, further) == (None, {})


def test_an_expert_who_gives_the_truth_changes_nothing(curve):
    def careless(truth):
        torch.rand(5)
        answers = truth.clone()
        truth.zero_()
        return answers

    assert curve(expert=careless, error_rate=0.1).equals(curve(error_rate=0.1))


def test_an_experts_answers_are_what_the_model_gets(curve, made, held_out):
    x, labels, truth = held_out
    table = pd.DataFrame({"striped": 1 - truth[:, 1].numpy(), "colour": "blue"})
    right = made("cbm").predict(x, table).logits.argmax(1) == labels
    found = curve(expert=lambda truth: table)["accuracy"]
    assert found.iloc[-1] == pytest.approx(float(right.double().mean()))
    assert found.iloc[-1] < found[0]


@pytest.mark.parametrize(
    ("mistake", "message"),
    [
        ({"policy": lambda model, state, asked: model.read(state)}, r", 4\), but returned"),
        ({"policy": lambda model, state, asked: asked / 0}, "NaN"),
        ({"policy": lambda model, state, asked: None}, "array of numbers"),
        ({"policy": lambda state: 0}, r"policy\(model, state, asked\)"),
        ({"policy": lambda model, state, asked, *, truth: 0}, "expert_answers"),
        ({"policy": ["random"]}, "Unknown policy"),
        ({"expert": 0.9}, "must be a table"),
        ({"expert": lambda truth: truth[:5]}, "expert's answers.*shape"),
        ({"expert": lambda truth: 2 * truth}, "from 0 to 1"),
        ({"expert": lambda truth: truth * torch.nan}, "All of the expert's answers are NaN"),
        ({"expert": lambda truth: truth.where(torch.arange(6) != 4, torch.nan)}, "'colour'"),
        ({"device": "nowhere"}, "device='nowhere'"),
    ],
)
def test_mistakes_are_named(mistake, message, curve):
    with pytest.raises(cl.LeverError, match=message):
        curve(**mistake)
