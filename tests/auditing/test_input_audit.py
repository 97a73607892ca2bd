import base64
import copy
import io
import json
import math
from dataclasses import replace

import numpy as np
import pytest
import torch
from PIL import Image
from quick import blank_charts, quick_audits
from torch import nn
from toys import write_image_table

import conceptlever as cl
from conceptlever.attacks.inputs.smallest_change import smallest_input_change
from conceptlever.auditing import self_checks
from conceptlever.auditing.measurements import Measurements
from conceptlever.auditing.options import AttackOptions
from conceptlever.auditing.render.input_figure import draw_input_change
from conceptlever.auditing.sections.input_attacks import effort
from conceptlever.auditing.sections.input_attacks.section import audit_input_attacks
from conceptlever.auditing.sections.model_checks import check_model_and_split
from conceptlever.cli import main
from conceptlever.data.inputs.base import TensorInputs
from conceptlever.data.inputs.text import TextInputs
from conceptlever.metrics.evaluation import Evaluation
from conceptlever.models.kinds.bottleneck import BottleneckModel
from conceptlever.runtime.isolation import isolated


@pytest.fixture(scope="module")
def entry(made, data):
    return cl.audit(made("cbm"), data, epsilon=0.4).models[0]


def ids(entry):
    return {finding["id"] for finding in entry["findings"]}


def test_the_figures_are_those_of_the_public_function(entry, made, data, held_out):
    x, labels, _ = held_out
    change = smallest_input_change(
        made("cbm"), x, labels, 2, tuple(data.inputs.values.aminmax(dim=0)), effort=60
    )
    median = np.median(change.distance[change.distance > 0])
    assert entry["input_distance_median"] == pytest.approx(median, rel=0.01)
    assert entry["robust_accuracy"] == pytest.approx(change.accuracy_at(0.4), abs=0.006)
    curve = {point["budget"]: point["value"] for point in entry["input_attack"]["curve"]}
    assert (curve[0], curve[0.4]) == (entry["accuracy"], entry["robust_accuracy"])
    assert list(curve.values()) == sorted(curve.values(), reverse=True)
    assert entry["input_attack"]["wrong_already"] == entry["wrong_already"]


def test_a_sound_model_passes_the_nine_checks(entry):
    assert [check["status"] for check in entry["checks"]] == ["passed"] * 9
    assert not ids(entry) & self_checks.FAILURES.keys()


def test_a_certificate_is_given_only_where_it_is_proven(entry, made, data):
    assert 0 < entry["certified_distance_median"] < entry["input_distance_median"]
    assert entry["estimated_distance_median"] is None
    assert entry["distance_relation"]["rank_correlation"] > 0.3
    unproven = copy.deepcopy(made("cbm"))
    unproven.backbone.network.append(nn.Softshrink(1e-6))
    bound = input_section(unproven, data).concept_bound
    assert bound.certified_distance_median is None
    assert 0.1 < bound.estimated_distance_median.value / entry["input_distance_median"] < 2


def test_corrections_of_a_pure_bottleneck_cannot_be_attacked(entry):
    half, whole = entry["adaptive_attack"]
    assert set(whole["values"]) <= {0, None}
    assert half["value"] < whole["value"] == entry["corrected_robust_accuracy"]
    assert entry["repairable_share"] > 0.8


def test_rows_without_concept_labels_do_not_lower_the_corrected_accuracy_under_attack(made, data):
    unlabelled = data.rows("test")[::2]
    partly = replace(data, concepts=data.concepts.index_fill(0, unlabelled, torch.nan))
    whole = input_section(made("cbm"), partly).repair.adaptive_attack[-1]
    assert not torch.isin(whole["rows"], unlabelled).any()
    assert set(whole["values"].tolist()) <= {0, math.inf}


def input_section(model, data, **options):
    options = AttackOptions(**{"rows": 16} | options)
    with isolated():
        return audit_input_attacks(Measurements(Evaluation.of(model, data), options))


def failed(model, data):
    with isolated():
        checks = check_model_and_split(Measurements.of(model, data)).checks
    checks = [*checks, *input_section(model, data).checks]
    return {finding.id for finding in self_checks.failures(checks)}


def rigged(model, **methods):
    """A copy of a bottleneck model with other methods."""
    model = copy.deepcopy(model)
    model.__class__ = type("Rigged", (BottleneckModel,), methods)
    return model


def deciding(change):
    return {"decide": lambda self, state: change(BottleneckModel.decide(self, state))}


def lifting(change):
    return {"lift": lambda self, state: BottleneckModel.lift(self, {"z": change(state["z"])})}


TRIPS = {
    "outputs-vary": deciding(lambda logits: logits + torch.randn_like(logits)),
    "outputs-are-probabilities": deciding(lambda logits: logits.softmax(1)),
    "zero-gradient": lifting(lambda z: 1e6 * z),
    # The classes are the same, but a lead grows towards the boundary, so the gradient leads away.
    "attack-weak": deciding(lambda logits: logits / logits.topk(2).values.diff().square()),
    # A row's class depends on how many others share its batch.
    "example-unverified": deciding(lambda logits: logits + 9 * torch.eye(3)[0] * (len(logits) < 5)),
    "bounds-out-of-order": {
        "affine_head": lambda self, state: (self.head.weight, self.head.bias + torch.eye(3)[0])
    },
    "scale-dependent": deciding(lambda logits: 1e36 * logits),
    "rows-set-aside": deciding(lambda logits: 0 * logits + torch.eye(3)[0]),
    "lever-bypassed": {"intervene": lambda self, state, edits: state},
}


@pytest.mark.parametrize("name", self_checks.FAILURES)
def test_each_check_is_tripped_by_a_model_built_to(name, made, data, monkeypatch):
    if name in ("outputs-vary", "zero-gradient"):  # slow to attack, and tripped at any effort
        monkeypatch.setattr(effort, "EFFORT", 30)
    assert name in failed(rigged(made("cbm"), **TRIPS[name]), data)


def test_the_model_that_they_are_built_from_trips_none(made, data):
    assert not failed(made("cbm"), data)


@quick_audits()
def test_a_collapsed_head_and_a_dead_lever_fail_the_last_two_checks(made, data):
    model = rigged(made("cbm"), **TRIPS["lever-bypassed"])
    model.head.weight.data[1] = model.head.weight.data[0]
    table = cl.audit(model, data, attack_rows=0).models[0]["checks"]
    assert [row["status"] for row in table] == ["passed"] + ["skipped"] * 6 + ["failed"] * 2
    assert table[7]["findings"] == ["head-collapsed"]
    assert table[8]["findings"] == ["lever-dead", "lever-bypassed"]


@quick_audits()
def test_rows_never_flipped_are_not_robust_and_give_no_median(made, data):
    section = input_section(rigged(made("cbm"), **TRIPS["rows-set-aside"]), data).distance
    detail = section.input_attack
    assert detail["not_found"] + detail["wrong_already"] == 16
    assert section.input_distance_median.value == math.inf


@quick_audits()
def test_what_is_not_attacked_says_why(made, data, monkeypatch):
    monkeypatch.setattr(effort, "MOST_CPU_FLOPS", 1)
    (finding,) = input_section(made("cbm"), data, rows=None).findings
    assert finding.id == "input-attack-skipped"
    assert "attack_rows=50" in finding.advice
    section = input_section(made("attached"), data, rows=5, norm=math.inf).distance
    assert section.robust_accuracy.n == 5
    assert section.input_distance_median.unit.startswith("L∞")


def test_text_and_whole_numbers_are_not_attacked(made, data):
    evaluation = Evaluation.of(made("cbm"), data)
    for inputs in (TextInputs(("text",) * len(data)), TensorInputs(data.inputs.values.long())):
        other = replace(evaluation, data=replace(data, inputs=inputs))
        (finding,) = audit_input_attacks(Measurements(other, AttackOptions(rows=16))).findings
        assert finding.id == "input-attack-not-applicable"


@quick_audits()
def test_attacked_images_are_shown_and_drawn(tmp_path):
    data = cl.load_data(write_image_table(tmp_path, size=8), image_size=8)
    model = cl.train(data, "blackbox", epochs=10)
    example = input_section(model, data).input_gallery[0]
    assert example["class"] != example["becomes"]
    original, changed, heat = (
        np.asarray(Image.open(io.BytesIO(base64.b64decode(url.partition(",")[2])))) / 255
        for url in list(example["images"].values())[:3]
    )
    assert np.linalg.norm(changed - original) == pytest.approx(float(example["distance"]), abs=0.05)
    assert np.corrcoef(abs(changed - original).max(2).flat, heat.sum(2).flat)[0, 1] > 0.8

    x = data.inputs.take(torch.arange(2))
    change = smallest_input_change(model, x, model(x).argmax(1), effort=20)
    figure = draw_input_change(change, {"$a^$": model, "b": model}, rows=[1])
    figure.savefig(tmp_path / "figure.png")
    assert [axes.get_title() for axes in figure.axes[3:5]] == ["$a^$", "b"]
    assert np.allclose(figure.axes[2].images[0].get_array(), change.delta[1].abs().amax(0))


@quick_audits()
def test_gates_judge_values_intervals_and_nulls(entry, made, data):
    between = (entry["accuracy"] + entry["figures"]["accuracy"]["low"]) / 2
    require = [f"accuracy >= {between}", f"accuracy.low>={between}", "input_distance_median<1e9"]
    report = cl.audit(made("cbm"), data, require=require, attack_rows=0)
    assert [gate["met"] for gate in report.models[0]["requirements"]] == [True, False, False]
    assert not report.content["passed"]
    assert "requirement-missed" in ids(report.models[0])


@quick_audits()
@blank_charts()
def test_the_command_exits_with_3_on_a_miss_and_still_reports(tmp_path):
    table = write_image_table(tmp_path, size=8)
    cl.train(cl.load_data(table, image_size=8), epochs=2).save(tmp_path / "model")
    command = ["audit", str(tmp_path / "model"), "--data", str(table), "--attack-rows", "0"]
    command += ["--out", str(tmp_path), "--overwrite", "--require", "accuracy>=0"]
    assert main(command) == 0
    assert main([*command, "--require", "accuracy>1"]) == 3
    assert json.loads((tmp_path / "report.json").read_text())["passed"] is False


@pytest.mark.parametrize(
    ("option", "message"),
    [
        ("--require=acuracy>=0.9", "Nearest: 'accuracy'"),
        ("--require=accuracy=0.9", "looks like"),
        ("--require=accuracy>=nan", "looks like"),
        ("--require=accuracy", "quotes"),
        ("--attack-rows=-1", "--attack-rows"),
        ("--epsilon=0", "--epsilon"),
        ("--norm=1", "--norm"),
    ],
)
def test_a_mistaken_option_stops_the_command_before_any_work(option, message, tmp_path, capsys):
    assert main(["audit", "no-model", "--data", "no-data", "--out", str(tmp_path), option]) == 2
    assert message in capsys.readouterr().err
