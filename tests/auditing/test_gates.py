"""Each model here is built to slip through a gate."""

import copy
import json

import numpy as np
import pytest
import torch
from quick import blank_charts, quick_audits
from torch import backends
from toys import CLASSES

import conceptlever as cl
from conceptlever.auditing import audit as audit_module
from conceptlever.auditing.comparisons import _gain_in_median
from conceptlever.auditing.contents import GLOSSARY
from conceptlever.auditing.distrust import DOUBTS
from conceptlever.auditing.gates import Gate
from conceptlever.auditing.results import QualifiedEstimate
from conceptlever.cli import main
from conceptlever.models.kinds.bottleneck import BottleneckModel

PLUM = CLASSES.index("plum")


def outcomes(entry):
    return [gate["met"] for gate in entry["requirements"]]


def rigged(model, **methods):
    model = copy.deepcopy(model)
    model.__class__ = type("Rigged", (BottleneckModel,), methods)
    return model


@pytest.fixture(scope="module")
def without_plums(made):
    model = copy.deepcopy(made("cbm"))
    model.head.bias.data[PLUM] = -100
    return model


@pytest.fixture(scope="module")
@quick_audits()
def against_baseline(without_plums, made, data):
    require = ["accuracy>=0.5", "worst_class_recall>=0.1", "serious_findings<=0"]
    require += ["balanced_accuracy.change.low>=-0.05", "brier.change.high<1", "brier.change<1"]
    return cl.audit(without_plums, data, baseline=made("cbm"), require=require, attack_rows=0)


def test_a_class_that_is_never_predicted_passes_on_accuracy_alone(against_baseline, held_out):
    new, old = against_baseline.models
    assert outcomes(new) == [True, False, False, False, False, True]
    finding = next(f for f in new["findings"] if f["id"] == "class-hardly-predicted")
    assert finding["severity"] == "serious"
    assert (
        f"“plum” is hardly ever recognised: 0 of its {(held_out[1] == PLUM).sum()}"
        in finding["text"]
    )
    serious = [f["id"] for f in new["findings"] if f["severity"] == "serious"]
    assert new["serious_findings"] == len(serious) - serious.count("requirement-missed") > 0
    assert "class-hardly-predicted" not in [f["id"] for f in old["findings"]]


def test_each_class_has_its_recall_before_and_after(against_baseline, made, held_out):
    x, labels, truth = held_out
    for c, entry in enumerate(against_baseline.models[1]["class_recall"]):
        for side, edits in (("before", None), ("after", truth[labels == c])):
            right = made("cbm").predict(x[labels == c], edits).logits.argmax(1) == c
            assert entry[side]["value"] == int(right.sum()) / len(right)


def test_the_newly_wrong_rows_are_listed(against_baseline, without_plums, made, data, held_out):
    x, labels, _ = held_out
    new, old = (model(x).argmax(1) == labels for model in (without_plums, made("cbm")))
    (comparison,) = against_baseline.content["comparisons"]
    listed = comparison["newly_wrong"]
    assert [row["row"] for row in listed] == data.rows("test")[old & ~new].tolist()
    assert {row["class"] for row in listed} == {"plum"}
    change = comparison["differences"]["accuracy"]
    assert change["value"] == pytest.approx(int(new.sum() - old.sum()) / len(x))


@quick_audits()
def test_a_baseline_need_not_pass_and_pairing_tells_close_models_apart(without_plums, made, data):
    models = {"old": without_plums, "new": made("cbm"), "same": made("cbm")}
    report = cl.audit(models, data, baseline="old", require="worst_class_recall>0", attack_rows=0)
    assert report.passed
    assert [m["name"] for m in report.models if m["baseline"]] == ["old"]
    change = report.content["comparisons"][0]["differences"]["accuracy"]
    own = report.models[0]["figures"]["accuracy"]
    assert change["value"] == 0
    assert change["high"] - change["low"] < (own["high"] - own["low"]) / 3


@quick_audits()
def test_a_model_with_noise_meets_no_gate(made, data):
    def decide(self, state):
        logits = BottleneckModel.decide(self, state)
        return logits + 0.05 * torch.randn_like(logits)

    report = cl.audit(rigged(made("cbm"), decide=decide), data, require="accuracy>0", attack_rows=0)
    (outcome,) = report.models[0]["requirements"]
    assert outcome["value"] > 0.5
    assert not report.passed
    assert "cannot be trusted, as the model's outputs vary" in outcome["text"]


def test_a_model_that_misleads_the_attack_meets_no_gate_on_it(made, data):
    def lift(self, state):  # the same values, with the gradient reversed
        return BottleneckModel.lift(self, {"z": 2 * state["z"].detach() - state["z"]})

    require = ["robust_accuracy>=0", "input_distance_median>0", "accuracy>0"]
    report = cl.audit(rigged(made("cbm"), lift=lift), data, require=require, attack_rows=8)
    assert outcomes(report.models[0]) == [False, False, True]


def test_every_doubted_figure_exists():
    assert all(figures and set(figures) <= GLOSSARY.keys() for figures, _ in DOUBTS.values())


def test_a_narrow_miss_does_not_look_like_the_threshold():
    outcome = Gate.parse("accuracy>=0.9").judge({"accuracy": QualifiedEstimate(0.89996)}, {})
    assert outcome.text == "Accuracy: 0.89996, and it must be at least 0.9."


def test_the_interval_of_a_change_in_the_median_covers_it():
    random, covered = np.random.default_rng(0), []
    for _ in range(60):
        before = random.lognormal(size=32)
        found = _gain_in_median(before, 1.5 * before * random.lognormal(sigma=0.3, size=32))
        covered.append(found.low <= 0.5 <= found.high)
    assert np.mean(covered) >= 0.9
    assert _gain_in_median(before, np.full(32, np.inf)).value is None


def test_all_of_an_audit_runs_in_full_precision(made, data, monkeypatch):
    seen = []

    def watched(measurements):
        seen.append((backends.cudnn.allow_tf32, torch.get_float32_matmul_precision()))
        raise KeyboardInterrupt

    monkeypatch.setattr(audit_module, "SECTIONS", [watched])
    with pytest.raises(KeyboardInterrupt):
        cl.audit(made("cbm"), data)
    assert seen == [(False, "highest")]
    assert backends.cudnn.allow_tf32


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"require": "accuracy.change>=0"}, "needs baseline="),
        ({"baseline": "older"}, "Unknown baseline model"),
        ({"baseline": "bottleneck"}, "the only model"),
        ({"baseline": torch.nn.Identity()}, "models with a lever"),
        ({"spurious": ["stripes"]}, "Nearest: 'striped'"),
    ],
)
def test_mistaken_arguments_are_named(options, message, made, data):
    with pytest.raises(cl.LeverError, match=message):
        cl.audit(made("cbm"), data, **options)


@quick_audits()
@blank_charts()
def test_the_command_takes_a_baseline(tmp_path):
    rows = [f"{i % 7},{i * 0.37 % 1 + i % 2},{i % 2},{'ab'[i % 2]}" for i in range(120)]
    (table := tmp_path / "t.csv").write_text("\n".join(["age,size,odd,label", *rows]))
    data = cl.load_data(table, inputs=["age", "size"])
    model = cl.train(data, epochs=30, learning_rate=0.1)
    model.save(tmp_path / "old")
    model.head.weight.data *= -1
    model.save(tmp_path / "new")
    command = ["audit", "--data", str(table), "--out", str(tmp_path), "--overwrite"]
    command += ["--attack-rows=0", "--require", "accuracy.change>=0"]
    old, new = str(tmp_path / "old"), str(tmp_path / "new")
    assert main([*command, "--baseline", old, new]) == 3
    assert main([*command, "--baseline", new, old, new]) == 0
    report = json.loads((tmp_path / "report.json").read_text())
    assert [model["name"] for model in report["models"]] == ["old", "new"]
