"""Reports on data of unusual shapes can be written, and claim no more than their rows show."""

import copy
import math
from dataclasses import replace

import numpy as np
import pytest
import torch
from quick import quick_audits
from toys import toy_tensors

import conceptlever as cl
from conceptlever.auditing.key_figures import Outcome
from conceptlever.auditing.sections.expert.policies import _order_findings
from conceptlever.interventions.simulation import SHARES
from conceptlever.metrics.intervals import Estimate, mean_of


@quick_audits()
def audited(model, data, folder, **options):
    report = cl.audit(model, data, **{"attack_rows": 8} | options)
    report.save(folder)
    entry = report.models[0]
    for key, figure in entry["figures"].items():
        ends = [figure[part] for part in ("low", "value", "high") if figure[part] is not None]
        assert ends == sorted(ends), key
        assert figure["n"] <= len(data.rows("test")), key
    words = " ".join([*entry["verdict"], *(finding["text"] for finding in entry["findings"])])
    assert not {"nan", "nan%", "inf", "None"} & {word.strip(".,()") for word in words.split()}
    return entry


def only(data, rows):
    """The same data with no rows but these, for testing."""
    labels = torch.full_like(data.labels, -1).index_copy(0, rows, data.labels[rows])
    return replace(data, labels=labels, split=np.full(len(data), "test"))


@pytest.mark.parametrize("method", ["cbm", "blackbox"])
def test_two_classes_one_concept_and_no_validation_rows(method, tmp_path):
    x, _, concepts = toy_tensors(rows=80)
    split = ["train"] * 55 + ["test"] * 25
    data = cl.ConceptData.from_tensors(x, concepts[:, 0], concepts[:, :1], split=split)
    model = cl.train(data, method, epochs=15)
    entry = audited(cl.tune(model, data) if method == "blackbox" else model, data, tmp_path)
    assert entry["wrong_answers_median"] == 1
    # Half of one concept is none, so nothing was measured.
    assert entry["intervenability"] is None


@pytest.mark.parametrize(
    ("case", "kind"), [("one row", "attached"), ("none right", "cbm"), ("one class", "cbm")]
)
def test_a_handful_of_test_rows(case, kind, made, data, tmp_path):
    right = made(kind)(data.inputs.values).argmax(1) == data.labels
    chosen = {"one row": right, "none right": ~right, "one class": right & (data.labels == 1)}[case]
    rows = chosen.nonzero()[: 1 if case == "one row" else 4, 0]
    entry = audited(made(kind), only(data, rows), tmp_path)
    assert entry["accuracy"] == (case != "none right")
    assert (entry["flippable_share"] is None) == (case == "none right")
    assert entry["ceiling_accuracy"] is None


@pytest.mark.parametrize("dtype", [torch.float64, torch.bfloat16])
def test_other_precisions_and_soft_labels_in_inference_mode(dtype, made, data, tmp_path):
    soft = 0.7 * data.concepts + 0.3 * torch.tensor([0.5] * 3 + [1 / 3] * 3)
    few = only(replace(data, concepts=soft), torch.arange(20))
    model = copy.deepcopy(made("cbm")).to(dtype)
    with torch.inference_mode(), torch.autocast("cpu"):
        entry = audited(model, few, tmp_path)
    assert [check["status"] for check in entry["checks"][:8]] == ["passed"] * 8


def test_missing_labels_do_not_make_a_lever_dead(made, data, tmp_path):
    test = data.rows("test")
    few_rows = data.concepts.index_fill(0, test[6:], torch.nan)
    # Size has no part in the toy problem's classes.
    one_concept = data.concepts.where(torch.arange(6) == 2, torch.nan)
    for n, concepts in ((6, few_rows), (len(test), one_concept)):
        sparse = only(replace(data, concepts=concepts), test)
        entry = audited(made("cbm"), sparse, tmp_path / str(n), attack_rows=0)
        assert entry["wrong_already"] >= 10
        assert "lever-unproven" in [finding["id"] for finding in entry["findings"]]
        assert entry["figures"]["concept_accuracy"]["n"] == n


def test_as_many_questions_save_no_work():
    curve = (torch.tensor(SHARES) >= 0.4)[:, None].expand(-1, 50)
    curves = dict.fromkeys(("random", "expected-change", "uncertainty"), curve)
    assert not _order_findings(curves, torch.ones(50, 5, dtype=torch.bool))
    assert _order_findings(curves, torch.ones(50, 10, dtype=torch.bool))


def test_rows_that_all_agree_give_a_mean_no_interval():
    assert mean_of(torch.ones(9)) == Estimate(1, n=9)


@pytest.mark.parametrize(("never", "median"), [(2, 3), (4, None)])
def test_rows_never_flipped_stay_in_the_key_figures(never, median):
    right, distances = torch.ones(3) > 0, torch.tensor([1, 2, 3] + [math.inf] * never)
    figure = Outcome(right, right, distances, distances).key_figures().input_distance_median
    assert (figure.value, figure.n) == (median, 3 + never)
