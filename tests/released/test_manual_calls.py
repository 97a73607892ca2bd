"""Calls that a released manual showed, and that today's manual no longer makes in this form."""

import pandas as pd
import torch
from toys import NAMES, toy_network, toy_tensors

import conceptlever as cl


def test_a_table_is_read_by_its_label_and_corrected_by_name(tmp_path):
    x, labels, concepts = toy_tensors()
    table = pd.DataFrame(x.numpy()).add_prefix("x")
    table.assign(granularity=concepts[:, 0].numpy(), label=labels.numpy()).to_csv(
        tmp_path / "cells.csv", index=False
    )
    data = cl.load_data(tmp_path / "cells.csv", label="label")
    model = cl.attach(toy_network(), data=data)
    out = model.predict(x, edits={"granularity": "yes"})
    assert out.concepts.mean() > model.predict(x).concepts.mean()
    assert model.backbone.cut is not None


def test_a_split_of_none_is_drawn():
    data = cl.ConceptData.from_tensors(*toy_tensors(), concept_names=NAMES, split=None)
    assert data.inputs.take(data.rows("test")).shape == (len(data.labels) // 5, 8)


def test_the_concept_attacks_take_a_state_and_an_access_in_place(made, data):
    model = made("cbm")
    state = model.encode(data.inputs.take(data.rows("test")[:4]))
    access = cl.Access(locked=["colour"], costs={"large": 3})
    flip = cl.concept_distance(model, state, model.classes[1], norm=1, access=access)
    answers = cl.fewest_wrong_answers(model, state, model.classes[1], access)
    assert not flip.delta[:, 3:].any()
    assert answers.edits[:, 3:].isnan().all()
    assert answers.count.shape == (4,)


def test_an_input_change_gives_its_difference(made, held_out):
    x, labels = held_out[0][:4], held_out[1][:4]
    change = cl.smallest_input_change(made("cbm"), x, labels, bounds=None, effort=20)
    torch.testing.assert_close(x + change.delta, change.changed)


def test_a_wrapped_model_is_audited(made, data):
    report = cl.audit(made("wrapped"), data, attack_rows=0, require="accuracy>=0.1")
    assert report.passed
    assert report.models[0]["corrected_accuracy"] > report.models[0]["accuracy"]
