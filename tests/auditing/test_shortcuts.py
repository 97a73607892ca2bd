from dataclasses import replace

import pytest
import torch
from quick import blank_charts

import conceptlever as cl
from conceptlever.auditing.measurements import Measurements
from conceptlever.auditing.sections.reliance import audit_reliance
from conceptlever.metrics.evaluation import Evaluation

BY_SHAPE, BY_RULER = [4, 4, 0], [2, 2, 6]


def lesions(weights, without_ruler=10, with_ruler=10):
    """Two real signs settle the class. A ruler is in most malignant pictures, and few others."""
    labels = torch.arange(2).repeat_interleave(200)
    ruler = labels.clone()
    ruler[:with_ruler], ruler[200 : 200 + without_ruler] = 1, 0
    concepts = torch.stack([labels, labels, ruler], 1).float()
    data = cl.ConceptData.from_tensors(
        concepts,
        labels,
        concepts,
        concept_names=["ragged", "dark", "<ruler>"],
        class_names=["benign", "malignant"],
        split=["test"] * 399 + ["train"],
    )
    weight = torch.tensor([[0.0] * 3, weights])
    head = weight, torch.tensor([0, 0.1 - sum(weights) / 2])
    return cl.wrap(None, head, data, gives="probabilities"), data


def section(model, data, *spurious):
    result = audit_reliance(Measurements(Evaluation.of(model, data), spurious=spurious))
    return result, {finding.id: finding for finding in result.findings}


def test_a_shortcut_is_named_unasked_and_real_signs_are_not():
    result, found = section(*lesions(BY_RULER))
    assert list(found) == ["dominant-concept"]
    assert "'<ruler>'" in found["dominant-concept"].text
    assert "Of the 20 test rows" in found["dominant-concept"].text
    assert result.worst_group_accuracy.value is None
    assert not section(*lesions(BY_SHAPE))[1]


def test_a_concept_that_never_disagrees_with_the_class_is_named_by_its_flip_share():
    text = section(*lesions(BY_RULER, 0, 0))[1]["dominant-concept"].text
    assert "'<ruler>'" in text
    assert "changes 100%" in text


def test_a_class_that_is_never_predicted_is_not_blamed_on_its_marker():
    model, data = lesions(BY_SHAPE)
    test = Evaluation.of(model, data)
    blind = replace(test, logits=torch.tensor([1.0, 0.0]).expand_as(test.logits))
    assert not audit_reliance(Measurements(blind)).findings


def test_the_worst_group_is_counted_and_is_serious():
    model, data = lesions(BY_RULER, without_ruler=6, with_ruler=0)
    report = cl.audit(model, data, spurious="<ruler>", attack_rows=0)
    entry = report.models[0]
    counts = {(g["class"], g["value"]): (g["right"], g["accuracy"]["n"]) for g in entry["groups"]}
    assert counts == {
        ("benign", "no"): (200, 200),
        ("benign", "yes"): (0, 0),
        ("malignant", "no"): (0, 6),
        ("malignant", "yes"): (193, 193),
    }
    assert entry["worst_group_accuracy"] == 0
    assert {f["id"]: f["severity"] for f in entry["findings"]}["worst-group"] == "serious"


def test_one_wrong_row_lowers_the_figure_but_proves_nothing():
    result, found = section(*lesions(BY_RULER, 1, 0), "<ruler>")
    worst = result.worst_group_accuracy
    assert (worst.value, worst.n) == (0, 1)
    assert worst.high > 0.9
    assert "groups-too-small" in found


@pytest.mark.parametrize(("disagreeing", "passed"), [(0, False), (25, True)])
@blank_charts()
def test_groups_without_rows_do_not_pass_a_gate(disagreeing, passed, tmp_path):
    model, data = lesions(BY_SHAPE, disagreeing, disagreeing)
    gate = "worst_group_accuracy>=0.9"
    report = cl.audit(model, data, spurious="<ruler>", require=gate, attack_rows=0)
    ids = {finding["id"] for finding in report.models[0]["findings"]}
    assert report.models[0]["worst_group_accuracy"] == 1
    assert "worst-group" not in ids
    assert report.passed == passed
    assert ("groups-too-small" in ids) != passed
    if not passed:
        report.save(tmp_path / "report")
        page = (tmp_path / "report/report.html").read_text("utf-8")
        assert "malignant, &lt;ruler&gt;: no" in page
        assert "<ruler>" not in page


def test_rows_without_a_label_are_in_no_group_and_categories_have_one_each(made, data):
    concepts = data.concepts.clone()
    concepts[data.rows("test")[:30], 3:] = torch.nan
    result, _ = section(made("cbm"), replace(data, concepts=concepts), "colour")
    assert len(result.groups) == 9
    assert sum(group["accuracy"]["n"] for group in result.groups) == len(data.rows("test")) - 30
