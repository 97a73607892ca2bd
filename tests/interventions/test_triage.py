"""Triage, against a plain loop over `predict`, and as a user runs it."""

import json
import math
from dataclasses import replace

import pandas as pd
import pytest
import torch
import torch.nn.functional as F
from toys import CLASSES, NAMES, accuracy, toy_tensors

import conceptlever as cl
from conceptlever.cli import main
from conceptlever.core.concepts import ConceptSet
from conceptlever.interventions.triage import rule as rules
from conceptlever.interventions.triage.calibration import Calibration, fitted_scale
from conceptlever.interventions.triage.sweep import THRESHOLDS, Sweep
from conceptlever.interventions.triage.threshold import threshold_for_accuracy


@pytest.fixture(scope="module")
def plan(made, data):
    return cl.triage(made("tuned"), data, accuracy=0.97)


def interview(plan, x, truth):
    """A user's loop. Gives the edits at its end, and each row's number of questions."""
    concepts, edits = plan.model.concept_set.by_name, torch.full_like(truth, torch.nan)
    counts = torch.zeros(len(x))
    while any(questions := plan.next_questions(x, edits)):
        for row, name in enumerate(questions):
            if name is not None:
                edits[row, concepts[name].columns] = truth[row, concepts[name].columns]
                counts[row] += 1
    return edits, counts


def rows_of(data, split):
    rows = data.rows(split)
    return data.inputs.take(rows), data.labels[rows], data.concepts[rows]


@pytest.mark.parametrize("kind", ["cbm", "hard", "cem", "attached", "finetune-a", "wrapped-logits"])
def test_the_figures_are_those_of_a_users_loop_with_the_saved_plan(made, data, kind, tmp_path):
    model, (x, labels, truth) = made(kind), rows_of(data, "val")
    fitted = cl.triage(model, data, questions=0.7, max_questions=2)
    fitted.save(tmp_path / "plan.json")
    edits, counts = interview(cl.TriagePlan.load(tmp_path / "plan.json", model), x, truth)
    assert counts.mean().item() == pytest.approx(fitted.questions)
    assert 0.5 < fitted.questions <= 0.7
    assert counts.max() <= 2
    logits = model.predict(x, edits).logits
    assert accuracy(logits, labels) == pytest.approx(fitted.accuracy.value)


def test_new_rows_gain_as_promised_and_sure_ones_are_not_asked_about(plan, made, data):
    model, (x, labels, truth) = made("tuned"), toy_tensors(1500, seed=5)
    edits, counts = interview(plan, x, truth)
    assert accuracy(model(x), labels) < 0.85
    assert accuracy(model.predict(x, edits).logits, labels) >= plan.accuracy.low > 0.93
    assert counts.mean() < 1.3
    assert (counts == 0).float().mean() > 0.2
    assert plan.reached
    assert "simulated expert" in repr(plan)
    assert "180 validation rows" in repr(plan)


def test_the_question_lowers_the_expected_entropy_most_for_its_cost(made, data, held_out):
    model, x, costs = made("tuned"), held_out[0][:60], {"colour": 3, "large": math.inf}
    plan = cl.triage(model, data, accuracy=0.99, costs=costs)
    calibration, plain = plan.rule.calibration, model.predict(x)
    now = (plain.logits * calibration.scales[0]).softmax(1)
    chances = calibration.answers(model.concept_set, plain.concepts, now)
    mixture = dict.fromkeys(("round", "striped", "colour"), 0)
    entropy = dict(mixture)
    for (name, value), chance in zip(model.concept_set.answers, chances.T, strict=True):
        after = (model.predict(x, {name: value}).logits * calibration.scales[1]).softmax(1)
        if name in mixture:
            mixture[name] += chance[:, None] * after
            entropy[name] += chance * torch.special.entr(after).sum(1)
    worth = {name: torch.special.entr(mixture[name]).sum(1) - entropy[name] for name in mixture}
    table = pd.DataFrame({name: fall / costs.get(name, 1) for name, fall in worth.items()})
    found, unsure = pd.Series(plan.next_questions(x)), (now.amax(1) < plan.threshold).numpy()
    gains = unsure & (table.max(axis=1) > 1e-5)
    assert (found.notna() == unsure).all()
    assert 20 < gains.sum() < 60
    assert (found == table.idxmax(axis=1))[gains].all()
    assert (found != pd.DataFrame(worth).idxmax(axis=1))[gains].any()


def test_an_expert_who_never_knows_is_asked_no_concept_twice(plan, held_out):
    x = held_out[0][:20]
    answers, asked = (
        pd.DataFrame(None, range(20), ["round", "striped", "large", "colour"], object),
        0,
    )
    first = plan.next_questions(x)
    while any(questions := plan.next_questions(x, answers)):
        for row, name in enumerate(questions):
            if name is not None:
                assert answers.loc[row, name] != "?"
                answers.loc[row, name], asked = "?", asked + 1
    assert asked > 2 * sum(name is not None for name in first) > 0
    assert plan.model.predict(x, answers).logits.equal(plan.model.predict(x).logits)
    assert "colour" not in plan.next_questions(x, {"colour=red": 0})
    assert plan.next_questions(x[:0]) == []


def test_a_shortlist_finds_the_concepts_that_matter_among_many(monkeypatch):
    x, labels, concepts = toy_tensors()
    idle = torch.randint(2, (len(x), 20), generator=torch.Generator().manual_seed(0))
    names = [*(f"idle {k}" for k in range(20)), *NAMES]
    data = cl.ConceptData.from_tensors(
        x, labels, torch.cat([idle, concepts], 1), concept_names=names
    )
    monkeypatch.setattr(rules, "SHORTLIST", 3)
    plan = cl.triage(cl.train(data, "cbm-joint", epochs=2), data, questions=1, max_questions=3)
    asked = [name for name in plan.next_questions(x[:200]) if name]
    assert len(asked) > 50
    assert sum(name.startswith("idle") for name in asked) < 0.05 * len(asked)


def test_calibration_undoes_a_known_distortion():
    torch.manual_seed(0)
    logits = 2 * torch.randn(4000, 3)
    labels = torch.multinomial(logits.softmax(1), 1)[:, 0]
    assert fitted_scale(500 * logits, labels) == pytest.approx(1 / 500, rel=0.06)
    concepts, true = ConceptSet.from_columns(["a", "b", "c"]), (logits - 2).sigmoid()
    readings, classes = (2 * true.logit() + 3).sigmoid(), torch.ones(4000, 1)
    plain = Calibration.unfitted(torch.full((1, 6), 0.5))
    fitted = plain.with_answers_fitted(concepts, readings, classes, torch.bernoulli(true))
    errors = [
        F.l1_loss(c.answers(concepts, readings, classes)[:, 1::2], true) for c in (plain, fitted)
    ]
    assert errors[0] > 0.1
    assert errors[1] < 0.02


@pytest.mark.parametrize(("rows", "most"), [(200, 0.975), (5000, 0.965)])
def test_the_threshold_meets_the_target_more_often_than_not(rows, most):
    """Confidence is uniform on [0.5, 1] and calibrated, and one question settles a case."""
    torch.manual_seed(0)
    thresholds, held = torch.tensor(THRESHOLDS)[:, None], []
    for _ in range(60 if rows < 1000 else 6):
        first = 0.5 + torch.rand(rows) / 2
        asked = first < thresholds
        right, confidence = asked | (torch.rand(rows) < first), first.where(~asked, 1)
        at = threshold_for_accuracy(Sweep(right, confidence, asked, asked, asked), 0.96)
        held.append(1 - (1 - THRESHOLDS[at]) ** 2)
    assert (torch.tensor(held) >= 0.96).float().mean() >= 0.75
    assert torch.tensor(held).mean() < most


def test_a_target_out_of_reach_is_said_to_be(made, data, caplog):
    labels = data.labels.clone()
    labels[::7] = (labels[::7] + 1) % 3
    plan = cl.triage(made("tuned"), replace(data, labels=labels), accuracy=0.97)
    assert not plan.reached
    assert plan.accuracy.value < 0.9
    assert "97% cannot be reached" in caplog.text
    assert "cannot be reached" in repr(plan)


def test_a_target_that_is_met_already_needs_no_question(made, data, held_out):
    plan = cl.triage(made("tuned"), data, accuracy=0.5)
    assert not any(plan.next_questions(held_out[0]))
    assert "Ask nothing" in repr(plan)


def answers_table(data, rows, **changed):
    truth = data.concepts[rows]
    table = pd.DataFrame(truth[:, :3].int().numpy(), columns=NAMES[:3])
    table["colour"] = [("red", "green", "blue")[k] for k in truth[:, 3:].argmax(1)]
    return table.assign(input=[f"row {row}" for row in rows.tolist()], **changed)


def test_a_real_expert_is_followed_on_the_rows_that_it_covers(made, data, caplog):
    model, rows = made("tuned"), data.rows("val")[:60]
    plan = cl.triage(model, data, questions=1, expert=answers_table(data, rows, colour=None))
    assert "60 of the 180 validation rows" in repr(plan)
    assert "simulated" not in repr(plan)
    assert "only 60 validation rows" in caplog.text
    assert {*plan.next_questions(data.inputs.take(rows))} - {"large", None} == {"round", "striped"}
    with pytest.raises(cl.LeverError, match="answers for 5 of the 180 validation rows"):
        cl.triage(model, data, questions=1, expert=answers_table(data, rows[:5]))


def test_a_curve_takes_a_real_experts_answers(made, data, monkeypatch):
    monkeypatch.setattr("conceptlever.interventions.curves.ceiling_logits", lambda *_: None)
    model, rows = made("cbm"), data.rows("test")[::2].flip(0)
    table = answers_table(data, rows, round="yes", large=None)
    curve = cl.correction_curve(model, data, expert=table, shares=[0, 1])
    x, labels = data.inputs.take(rows), data.labels[rows]
    after = model.predict(x, table.drop(columns="input")).logits
    assert curve["accuracy"].tolist() == pytest.approx(
        [accuracy(z, labels) for z in (model(x), after)]
    )
    assert curve["n"][0] == 90
    assert not curve["simulated_expert"].any()
    assert cl.correction_curve(model, data, shares=[1])["simulated_expert"].all()
    with pytest.raises(cl.LeverError, match="no answer for any of the 180 test rows"):
        cl.correction_curve(model, data, expert=answers_table(data, data.rows("val")))


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({}, "either a target"),
        ({"accuracy": 0.9, "questions": 1}, "either a target"),
        ({"accuracy": 97}, "such as 0.97"),
        ({"questions": math.nan}, "from 0"),
        ({"questions": 1, "max_questions": 0}, "whole number"),
        ({"questions": 1, "costs": {"color": 2}}, "Nearest: 'colour'"),
        ({"questions": 1, "costs": {"round": 0}}, "above 0"),
    ],
)
def test_bad_arguments_are_named(plan, data, arguments, message):
    with pytest.raises(cl.LeverError, match=message):
        cl.triage(plan.model, data, **arguments)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"format": "other"}, "no triage plan"),
        ({"version": 2}, "version 2"),
        ({"threshold": 1.5}, "damaged: threshold"),
        ({"bias": [0.0]}, "do not fit"),
        ({"summary": {}}, "damaged: summary"),
    ],
)
def test_a_damaged_plan_is_refused(plan, tmp_path, change, message):
    plan.save(path := tmp_path / "plan.json")
    path.write_text(json.dumps(json.loads(path.read_text()) | change))
    with pytest.raises(cl.LeverError, match=message):
        cl.TriagePlan.load(path, plan.model)


def test_the_commands_fit_a_plan_and_apply_it(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    x, labels, concepts = toy_tensors(300)
    table = pd.DataFrame(x.numpy()).add_prefix("x").assign(label=[CLASSES[k] for k in labels])
    table[NAMES[:2]] = concepts[:, :2].int().numpy()
    table.to_csv("fruit.csv", index=False)
    model = cl.train(cl.load_data("fruit.csv"), epochs=10)
    model.save("model")
    fit = ["triage", "model", "--data", "fruit.csv", "--costs", "round=2,striped=1"]
    assert main([*fit, "--questions", "1", "--out", "plan.json"]) == 0
    assert main([*fit, "--accuracy", "1"]) == 3
    assert "cost " in capsys.readouterr().out
    ask = ["ask", "model", "fruit.csv", "--plan", "plan.json", "--out", "next.csv", "--overwrite"]
    assert main(ask) == 0
    first = pd.read_csv("next.csv").dropna()
    expected = cl.TriagePlan.load("plan.json", model).next_questions(table)
    assert first["next_question"].tolist() == [name for name in expected if name] != []
    first.assign(answer="?").pivot(index="input", columns="next_question", values="answer").to_csv(
        "answers.csv"
    )
    assert main([*ask, "--edits", "answers.csv"]) == 0
    second = pd.read_csv("next.csv").dropna()
    assert len(second) > 0
    assert (second["next_question"] != first["next_question"][second.index]).all()
    with torch.no_grad():
        next(model.parameters()).add_(1e-3)
    with pytest.raises(cl.LeverError, match="another model"):
        cl.TriagePlan.load("plan.json", model)
