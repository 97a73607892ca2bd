import pytest
import torch
import torch.nn.functional as F
from quick import quick_audits
from toys import NAMES, toy_data

import conceptlever as cl
from conceptlever.interventions.experts import mistaken
from conceptlever.interventions.policies import expected_change
from conceptlever.interventions.simulation import InterventionPlan, run_interventions


def test_expected_change_is_its_definition(made, held_out):
    model, x = made("cbm"), held_out[0][:20]
    before = model.predict(x)
    chances = model.concept_set.to_value_probabilities(before.concepts)
    expected = torch.zeros(20, 4)
    for a, (name, value) in enumerate(model.concept_set.answers):
        after = model.predict(x, {name: value}).logits.softmax(1)
        moved = (after - before.logits.softmax(1)).abs().sum(1) / 2
        expected[:, list(model.concept_set.by_name).index(name)] += chances[:, a] * moved
    torch.testing.assert_close(expected_change(model, model.encode(x)), expected)


def test_uncertainty_and_the_oracle_ask_what_they_should(made, held_out):
    model, (x, labels, truth) = made("cbm"), held_out
    concepts = model.concept_set
    alone = [concepts.reveal(truth, torch.eye(4).bool()[[q] * len(x)]) for q in range(4)]
    logits = torch.stack([model.predict(x, edits).logits for edits in alone])
    read = model.predict(x).concepts
    sure = torch.cat([torch.maximum(read, 1 - read)[:, :3], read[:, 3:].amax(1, True)], dim=1)
    true = logits.double().log_softmax(2)[:, range(len(x)), labels]
    for policy, choice in {"uncertainty": sure.argmin(1), "oracle": true.argmax(0)}.items():
        plan = InterventionPlan(policy, shares=(0.25,))
        (asked,) = run_interventions(model, model.encode(x), truth, labels, plan)
        torch.testing.assert_close(asked, logits[choice, range(len(x))], atol=1e-4, rtol=1e-4)


@quick_audits()
def test_good_policies_gain_sooner_and_all_end_alike(made, data):
    curves = {
        policy: cl.correction_curve(made("tuned"), data, policy, shares=(0, 0.25, 1))["accuracy"]
        for policy in ("random", "expected-change", "oracle")
    }
    assert curves["random"][1] + 0.03 < curves["expected-change"][1] < curves["oracle"][1]
    assert len({(curve[0], curve[2]) for curve in curves.values()}) == 1


def test_a_group_is_asked_whole():
    names = ["skin::round", "skin::striped", "skin::large", *NAMES[3:]]
    data = toy_data(concept_names=names)
    model, rows = cl.train(data, epochs=3), data.rows("test")
    x, truth = data.inputs.take(rows), data.concepts[rows]
    plan = InterventionPlan(by="group", shares=(0.5,))
    (asked,) = run_interventions(model, model.encode(x), truth, data.labels[rows], plan)
    skin = torch.arange(6) < 3
    either = [model.predict(x, truth.where(part, torch.nan)).logits for part in (skin, ~skin)]
    matches = torch.stack([(asked - logits).abs().amax(1) < 1e-5 for logits in either])
    assert matches.any(0).all()
    assert matches.float().mean(1).min() > 0.3


def test_a_fallible_expert_errs_at_the_stated_rate(data):
    torch.manual_seed(0)
    concepts = data.concept_set
    truth = concepts.reveal(data.concepts.repeat(10, 1), torch.rand(9000, 4) < 0.8)
    answers = mistaken(concepts, truth, 0.2)
    assert torch.equal(answers.isnan(), truth.isnan())
    assert set(answers[:, 3:].nansum(1).tolist()) == {0, 1}
    wrong = concepts.sum_answers(
        (concepts.to_value_probabilities(answers) - concepts.to_value_probabilities(truth)).abs()
    )
    assert (wrong.nanmean(0) / 2).tolist() == pytest.approx([0.2] * 4, abs=0.015)


@quick_audits()
def test_intervenability_is_the_mean_fall_in_loss(model, data, held_out):
    x, labels, truth = held_out
    before, after = (F.cross_entropy(model.predict(x, e).logits, labels) for e in (None, truth))
    curve = cl.correction_curve(model, data, shares=(0, 1))
    assert curve["intervenability"].tolist() == pytest.approx([0, float(before - after)], abs=1e-3)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"policy": "orakel"}, "'oracle'"),
        ({"error_rate": 10}, "0 to 1"),
        ({"shares": [2]}, "0 to 1"),
    ],
)
def test_bad_options_name_their_cause(options, message, made, data):
    with pytest.raises(cl.LeverError, match=message):
        cl.correction_curve(made("cbm"), data, **options)
