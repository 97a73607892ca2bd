"""One feature on top of another: doubted answers, erased concepts, reviewed rows, old splits."""

import copy
from dataclasses import replace

import pytest
import torch

import conceptlever as cl
from conceptlever.attacks.concepts.transfer import transfer
from conceptlever.data.case_keys import case_keys
from conceptlever.data.concept_data import without_reviewed
from conceptlever.data.splits import split_digest
from conceptlever.fitting import trust
from conceptlever.methods import learn
from conceptlever.methods.recipes import erasing


@pytest.fixture(autouse=True)
def _short_training(monkeypatch):
    monkeypatch.setattr(learn, "SCHEDULE", learn.SCHEDULE.lasting(1))
    monkeypatch.setattr(erasing, "SCHEDULE", erasing.SCHEDULE.lasting(1))
    monkeypatch.setattr(erasing, "RATES", (0.01,))


def doubting(model):
    model = copy.deepcopy(model)
    model.settings["trust"] = 0.25
    return model


def test_a_change_of_readings_transfers_at_full_weight_whatever_the_trust(made, held_out):
    x, labels, _ = held_out
    model = doubting(made("cbm"))
    source = model, model.encode(x)
    assert transfer(source, source, labels)[0].fooled.value > 0.97


def test_reviewed_rows_are_hidden_by_the_split_that_the_model_was_trained_on(data):
    earlier = data.earlier_split.split
    row = int(((earlier == "test") & (data.split == "train")).argmax())
    schema = replace(
        data.schema,
        split=split_digest(earlier),
        split_rule="position",
        reviewed_inputs=(f"{case_keys(data.inputs)[row]:016x}",),
    )
    assert (without_reviewed(data, schema).labels < 0).nonzero().tolist() == [[row]]


def test_setting_the_readings_to_themselves_keeps_the_answers_doubted(made, held_out):
    x, _, truth = held_out
    model = doubting(made("sequential"))
    state = model.edit(model.encode(x), truth)
    same = model.with_readings(state, model.read(state))
    torch.testing.assert_close(model.decide(same), model.decide(state))


def test_rows_that_were_learnt_stay_unscored_in_the_base_model(made, data, held_out):
    x, labels, truth = (part[:20] for part in held_out)
    base = cl.learn(made("tuned-cbm"), data, x, truth, labels.tolist(), show=False).untuned
    assert len(data.aligned_to(base.schema).rows("test")) == len(data.rows("test")) - 20


def test_an_erased_model_chooses_its_trust_on_its_own_logits(made, data, monkeypatch):
    model, rows, seen = doubting(made("cbm")), data.rows("val"), []
    monkeypatch.setattr(trust, "best_trust", lambda *logits: seen.extend(logits) or 1.0)
    erased = cl.erase(model, data, "round", train_backbone=False, show=False)
    x, (unedited, corrected, _) = data.inputs.take(rows), seen
    for logits, edits in ((unedited, None), (corrected[-1], data.concepts[rows])):
        torch.testing.assert_close(logits, erased.predict(x, edits).logits, atol=0.02, rtol=0)
