import copy
import html
import json
import re
from dataclasses import replace
from functools import cache

import numpy as np
import pytest
import torch
from quick import blank_charts, quick_audits
from toys import CLASSES, NAMES, accuracy, toy_data

import conceptlever as cl


@pytest.fixture(scope="session")
def audited(data):
    """Gives the full audit of a toy model, which is run once. Tests must not change it."""
    return cache(lambda model: cl.audit(model, data))


def findings(report):
    return {f["id"]: f for f in report.models[0]["findings"]}


@quick_audits()
def without_input_attack(model, data):
    return findings(cl.audit(model, data, attack_rows=0))


def test_the_figures_are_those_of_the_public_functions(made, audited, held_out):
    x, labels, truth = held_out
    model = made("cbm")
    entry = audited(model).models[0]
    assert entry["accuracy"] == pytest.approx(accuracy(model(x), labels))
    corrected = accuracy(model.predict(x, truth).logits, labels)
    assert entry["corrected_accuracy"] == pytest.approx(corrected)
    curve = [point["value"] for point in entry["correction_curve"]]
    assert (curve[0], curve[-1]) == (entry["accuracy"], entry["corrected_accuracy"])
    right = model(x).argmax(1) == labels
    concepts = model.predict(x[right]).concepts
    flip = cl.smallest_flip(model.head.weight, model.head.bias, concepts, groups=[[3, 4, 5]])
    assert entry["concept_distance_median"] == pytest.approx(np.median(flip.distance), rel=1e-4)
    assert entry["figures"]["concept_distance_median"]["n"] == right.sum()
    assert entry["wrong_already"] == (~right).sum()


def test_the_json_is_strict_and_a_black_box_has_no_concept_distance(made, data, audited, tmp_path):
    with quick_audits():
        cl.audit([made("cbm"), made("attached")], data).save(tmp_path)
    report = json.loads((tmp_path / "report.json").read_text(), parse_constant=pytest.fail)
    bottleneck, probed = report["models"]
    assert (bottleneck["name"], probed["name"]) == ("bottleneck", "probed")
    assert probed["concept_distance_median"] is None
    assert probed["flippable_share"] > 0.5
    assert probed["wrong_answers_median"] >= 1
    with pytest.raises(cl.LeverError, match="overwrite=True"):
        audited(made("cbm")).save(tmp_path)


@quick_audits()
def test_examples_can_be_replayed_by_name(model, data):
    """This is also the one whole audit that every kind of model goes through."""
    split = data.split.copy()
    split[data.rows("test")[24:]] = "val"
    examples = cl.audit(model, replace(data, split=split), attack_rows=4).models[0]["examples"]
    assert examples
    for example in examples:
        edits = {answer["concept"]: answer["value"] for answer in example["answers"]}
        logits = model.predict(data.inputs.take(torch.tensor([example["row"]])), edits).logits
        assert model.classes[logits.argmax()] == example["becomes"] != example["class"]


def test_column_order_changes_nothing(made, data, audited):
    other = toy_data(concepts=data.concepts.flip(1), concept_names=NAMES[::-1])
    assert cl.audit(made("cbm"), other).models == audited(made("cbm")).models


def test_a_working_a_dead_and_a_reversed_lever_are_told_apart(made, data):
    assert "lever-works" in without_input_attack(made("attached"), data)
    dead = copy.deepcopy(made("attached"))
    dead.settings["strength"] = 1e-6
    assert "dead" in without_input_attack(dead, data)["lever-dead"]["text"]
    mislabelled = toy_data(concepts=data.concepts.flip(0))
    assert without_input_attack(made("cbm"), mislabelled)["lever-reversed"]["severity"] == "serious"


def test_shuffled_classes_are_noticed(made, audited):
    assert "no-better-than-guessing" not in findings(audited(made("cbm")))
    shuffled = toy_data(class_names=CLASSES[1:] + CLASSES[:1])
    assert "no-better-than-guessing" in without_input_attack(made("cbm"), shuffled)


@quick_audits()
def test_without_concept_labels_the_gain_is_null(made, tmp_path):
    report = cl.audit(
        made("cbm"), toy_data(concepts=torch.full((900, 6), torch.nan)), attack_rows=8
    )
    report.save(tmp_path)
    assert report.models[0]["corrected_accuracy"] is None
    assert "unlabelled-rows" in [finding["id"] for finding in report.models[0]["findings"]]


def test_without_test_rows_there_is_no_audit(made, data):
    with pytest.raises(cl.LeverError, match="no test rows"):
        cl.audit(made("cbm"), replace(data, split=np.full(len(data), "train")))


@quick_audits()
def test_names_stay_text_and_the_page_needs_no_network(tmp_path):
    odd = '_<script>"$x^$'
    names = [f"{odd}{name}" for name in NAMES]
    data = toy_data(concept_names=names, class_names=[odd, "b", "c"])
    cl.audit({odd: cl.train(data, epochs=5)}, data, attack_rows=8).save(tmp_path)
    page = (tmp_path / "report.html").read_text(encoding="utf-8")
    assert "<script" not in page
    assert "_&lt;script&gt;&#34;$x^$" in page
    assert set(re.findall(r'(?:src|href)="(\w+):', page)) == {"data"}
    assert "</svg> _&lt;script&gt;&#34;$x^$</li>" in page  # a chart's legend


@quick_audits()
@blank_charts()
def test_the_report_opens_with_its_verdict_and_converts_to_a_frame(made, data):
    report = cl.audit(made("cbm"), toy_data(concepts=data.concepts.flip(0)), attack_rows=0)
    entry, page = report.models[0], html.unescape(report._repr_html_())
    assert entry["verdict"][0].startswith("Not ready")
    assert f"{entry['corrected_accuracy']:.1%}" in entry["verdict"][1]
    places = [page.index(text) for text in ("Not ready", "<b>Serious", "<b>Note", "Key figures")]
    assert places == sorted(places)
    frame = report.to_frame().set_index("figure")
    assert frame.loc["accuracy", ["value", "n"]].tolist() == [entry["accuracy"], 180]
    assert frame.loc["wrong_answers_median", "bound"] == "exact"  # the head is linear
    assert "input_distance_median" not in frame.index
