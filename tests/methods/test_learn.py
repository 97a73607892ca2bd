"""Learning from reviewed cases: what is gained, what is checked, and what is never scored."""

import copy
from dataclasses import replace

import pandas as pd
import pytest
import torch
from PIL import Image
from quick import quick_audits
from toys import CLASSES, accuracy, toy_tensors, write_image_table

import conceptlever as cl
from conceptlever.data.inputs.selection import Selection
from conceptlever.data.inputs.text import TextInputs
from conceptlever.methods import learn
from conceptlever.methods.learning import old_cases
from conceptlever.methods.learning.cases import Overlap, ReviewedCases, class_indices


@pytest.fixture(autouse=True)
def _short_training(monkeypatch):
    monkeypatch.setattr(learn, "SCHEDULE", replace(learn.SCHEDULE.lasting(1), learning_rate=0.02))


@pytest.fixture(scope="module")
def drifted():
    """Cases from another instrument: "striped" reads low, and the last input is far off."""
    x, labels, concepts = toy_tensors(600, seed=5)
    return x + torch.tensor([0, -1.2, 0, 0, 0, 0, 0, 4]), labels, concepts


@pytest.mark.parametrize("kind", ["attached", "tuned-cbm", "wrapped"])
def test_answers_alone_make_other_drifted_cases_better(kind, made, data, drifted):
    model, (x, labels, concepts) = made(kind), drifted
    weights = copy.deepcopy(model.state_dict())
    learnt = cl.learn(model, data, x[:200], concepts[:200], show=False)
    before, after = model.predict(x[200:]), learnt.predict(x[200:])
    assert accuracy(after.logits, labels[200:]) > accuracy(before.logits, labels[200:]) + 0.05
    errors = [(p.concepts - concepts[200:]).square().mean() for p in (before, after)]
    assert errors[1] < 0.8 * errors[0]
    assert learnt.kind == model.kind
    assert learnt.before_after.cases["corrected prediction"] > 100
    torch.testing.assert_close(model.state_dict(), weights, atol=0, rtol=0)
    assert model.before_after is None


def test_it_says_how_each_case_was_used(made, data, drifted, capsys):
    row = data.rows("train")[:1]
    x = torch.cat([drifted[0][:3], torch.full((1, 8), 0.5), data.inputs.take(row)])
    edits = {"round": [None, None, "no", None, "no"], "large": [None, None, None, "no", None]}
    edits["colour"] = [None, None, "red", None, None]
    learnt = cl.learn(made("tuned-cbm"), data, x, edits, ["melon", None, -1, float("nan"), ""])
    summary, printed = learnt.before_after, capsys.readouterr().out
    assert set(summary.cases.values()) == {1}
    assert summary.data_rows == {"train": 1, "val": 0, "test": 0}
    assert "Learnt from 4 of 5 reviewed cases" in printed
    val = data.rows("val")
    for scores, model in ((summary.before, made("tuned-cbm")), (summary.after, learnt)):
        predicted = model.predict(data.inputs.take(val))
        assert scores.accuracy.value == pytest.approx(accuracy(predicted.logits, data.labels[val]))
        read, truth = predicted.concepts, data.concepts[val]
        right = ((read[:, :3] > 0.5) == truth[:, :3]).sum(1) + (
            read[:, 3:].argmax(1) == truth[:, 3:].argmax(1)
        )
        assert scores.concept_accuracy.value == pytest.approx(right.float().mean().item() / 4)


def test_wrong_classes_are_not_allowed_to_harm_the_old_cases(made, data, monkeypatch):
    x, _, _ = toy_tensors(900, seed=6)
    summary = cl.learn(made("cbm"), data, x, None, ["melon"] * 900, show=False).before_after
    assert summary.kept < 1
    fall = summary.before.accuracy.value - summary.after.accuracy.value
    assert fall < 0.03
    assert fall <= 0.01 or "have suffered: accuracy fell" in str(summary)
    assert "of the change was kept" in str(summary)
    monkeypatch.setattr(old_cases, "KEPT_SHARES", (1.0,))
    with pytest.raises(cl.LeverError, match="old cases would suffer"):
        cl.learn(made("cbm"), data, x, None, ["melon"] * 900)


@quick_audits()
def test_reviewed_test_and_validation_rows_are_never_scored(made, data, tmp_path, caplog):
    model, test, val = made("cbm"), data.rows("test"), data.rows("val")
    rows = torch.cat([test[:30], val[:20]])
    given = data.inputs.take(rows), data.concepts[rows], data.labels[rows]
    learnt = cl.learn(model, data, *given, show=False)
    assert learnt.before_after.before.accuracy.n == len(val) - 20
    learnt.save(tmp_path / "learnt")
    later = cl.load(tmp_path / "learnt")
    assert data.aligned_to(later.schema).rows("test").equal(test[30:])
    assert "30 test rows and 20 validation rows" in caplog.text
    assert data.aligned_to(model.schema).rows("test").equal(test)
    report = cl.audit({"old": model, "new": learnt}, data, attack_rows=0)
    for entry, one in zip(report.models, (model, learnt), strict=True):
        logits = one(data.inputs.take(test[30:]))
        assert entry["accuracy"] == pytest.approx(accuracy(logits, data.labels[test[30:]]))
        assert "split-reviewed" in [finding["id"] for finding in entry["findings"]]


def test_a_probe_keeps_the_labels_that_only_validation_rows_have(made, data):
    in_val = torch.from_numpy(data.split == "val")[:, None]
    sparse, x = (
        replace(data, concepts=data.concepts.where(in_val, torch.nan)),
        toy_tensors(40, seed=7),
    )
    learnt = cl.learn(made("attached"), sparse, x[0], {"round": x[2][:, 0]}, x[1], show=False)
    assert learnt.before_after.after.concept_accuracy.value > 0.75


def test_only_training_and_validation_rows_lend_their_labels(made, data):
    rows = torch.stack([data.rows(split)[0] for split in ("train", "val", "test")])
    cases = ReviewedCases.checked(made("cbm"), data.inputs.take(rows), {"colour=red": 0.25}, None)
    filled = Overlap.of(cases, data).with_labels_of(data, cases)
    assert filled.labels.tolist() == [*data.labels[rows[:2]].tolist(), -1]
    assert filled.answers[:2, :3].equal(data.concepts[rows[:2], :3])
    assert filled.answers[2, :3].isnan().all()
    assert filled.answers[:, 4:].isnan().all()


def test_an_image_is_recognised_in_any_form(tmp_path):
    data = cl.load_data(write_image_table(tmp_path, 20), image_size=8)
    model, paths = cl.train(data, epochs=1), [tmp_path / "7.png", tmp_path / "2.png"]
    with Image.open(paths[0]) as first, Image.open(paths[1]) as second:
        forms = paths, [first, second], [first.copy(), second.copy()]
        for x in (*forms, data.inputs.take(torch.tensor([7, 2]))):
            cases = ReviewedCases.checked(model, x, {"red": "yes"}, None)
            assert Overlap.of(cases, data).row_of.tolist() == [7, 2]
        new = ReviewedCases.checked(model, [first.rotate(90)], {"red": "yes"}, None)
    assert not Overlap.of(new, data).rows.any()


def test_a_selection_keeps_the_order_that_is_asked_for():
    joined = Selection.joined(TextInputs(("a", "b", "c")), TextInputs(("d", "e")))
    rows = torch.tensor([4, 0, 2, 3, 1])
    assert joined.take(rows) == joined.subset(rows).take(torch.arange(5)) == [*"eacdb"]


def test_classes_are_names_or_indices(caplog):
    given = pd.Series(["Plum ", None, 1, 0.0, pd.NA, -1], dtype=object)
    assert class_indices(given, tuple(CLASSES)).tolist() == [2, -1, 1, 0, -1, -1]
    assert not caplog.text
    assert class_indices([1, "1"], ("1", "2")).tolist() == [1, 0]
    assert "taken as indices" in caplog.text


@pytest.mark.parametrize(
    ("edits", "labels", "message"),
    [
        (None, None, "nothing to learn from"),
        ({"round": "yes"}, ["plum"], "1 classes for 2 cases"),
        (None, ["plum", "pear"], "Unknown class 'pear'"),
        (None, [0, 3], "index from 0 to 2"),
        (None, [[0, 1], [1, 0]], "index from 0 to 2"),
    ],
)
def test_mistakes_are_refused(made, data, edits, labels, message):
    with pytest.raises(cl.LeverError, match=message):
        cl.learn(made("cbm"), data, torch.zeros(2, 8), edits, labels)


def test_it_needs_validation_rows_that_were_not_reviewed(made, data):
    rows = data.rows("val")
    with pytest.raises(cl.LeverError, match="not among the reviewed"):
        cl.learn(made("cbm"), data, data.inputs.take(rows), data.concepts[rows])
