"""Sections share their measurements, and sharing changes no figure."""

import copy
from dataclasses import dataclass

import pytest
import torch

import conceptlever as cl
from conceptlever.attacks.concepts import distance
from conceptlever.auditing import measurements
from conceptlever.auditing.contents import CHAPTERS, GLOSSARY, SECTIONS, Summary, glossary_of
from conceptlever.auditing.glossary import Term
from conceptlever.auditing.results import Figure, Result, figure, terms_of
from conceptlever.metrics import ceiling


def calls_of(monkeypatch, module, name):
    calls, function = [], getattr(module, name)
    monkeypatch.setattr(module, name, lambda *a, **k: calls.append(a) or function(*a, **k))
    return calls


def test_an_audit_solves_the_untargeted_concept_distance_once(made, data, monkeypatch):
    attacks = CHAPTERS["concept_attacks"] + CHAPTERS["input_attacks"]
    monkeypatch.setattr("conceptlever.auditing.audit.SECTIONS", attacks)
    for name in ("verdict", "report_verdict"):
        monkeypatch.setattr(f"conceptlever.auditing.report.{name}", lambda _: [])
    calls = calls_of(monkeypatch, distance, "flip_of")
    (entry,) = cl.audit(made("cbm"), data, attack_rows=4).models
    assert entry["examples"][0]["nearest"]
    assert entry["distance_relation"]
    untargeted = [len(problem) for problem, *_ in calls if problem.target is None]
    assert untargeted == [len(entry["concept_distance"]["rows"])]


def test_only_new_rows_are_solved_and_each_gets_its_own_flip(made, data, monkeypatch):
    shared = measurements.Measurements.of(made("cbm"), data)
    calls = calls_of(monkeypatch, measurements, "concept_flip")
    for positions in ([5, 2, 9], [9, 0, 5, 7], [7, 2]):
        rows = shared.evaluation.subset(torch.tensor(positions))
        found, expected = shared.concept_distance(rows), cl.concept_distance(rows.model, rows.state)
        torch.testing.assert_close(found.delta, expected.delta)
        assert found.status.tolist() == expected.status.tolist()
    assert [len(state["concepts"]) for _, state in calls] == [3, 2]


def test_the_ceiling_is_fitted_once_for_each_backbone(made, data, monkeypatch):
    monkeypatch.setattr("conceptlever.auditing.audit.CeilingCache", ceiling.CeilingCache)
    monkeypatch.setattr(ceiling, "epochs_for", lambda *_, **__: 1)
    monkeypatch.setattr(ceiling, "SCALES", ceiling.SCALES[-1:])
    monkeypatch.setattr("conceptlever.auditing.audit.SECTIONS", CHAPTERS["interventions"])
    model = made("cbm")
    other_head, other_backbone = copy.deepcopy(model), copy.deepcopy(model)
    other_head.head.bias[0] += 1
    next(other_backbone.backbone.parameters())[0] += 0.1
    fits = calls_of(monkeypatch, ceiling, "_best_head")
    together = cl.audit({"a": model, "b": other_backbone, "c": other_head}, data)
    assert len(fits) == 2
    assert together.models[2] == cl.audit({"c": other_head}, data).models[0]


@dataclass(frozen=True, kw_only=True)
class FirstClass(Result):
    first_share: Figure = figure("First class", "share", "exact", "Its rows.")
    first_rows: int


@dataclass(frozen=True, kw_only=True)
class Outer(Result):
    first: FirstClass | None = None


def test_a_result_declares_its_figures_and_those_of_its_parts():
    assert terms_of(Outer) == {"first_share": Term("First class", "share", "exact", "Its rows.")}
    result = Outer(first=FirstClass(first_rows=3))
    assert [part.values() for part in result.with_parts()] == [{}, {"first_rows": 3}]


def test_no_two_sections_declare_the_same_figure():
    assert sum(len(glossary_of([section])) for section in SECTIONS) + len(terms_of(Summary)) == len(
        GLOSSARY
    )


def test_a_device_that_does_not_exist_is_refused(made, data):
    for function in (cl.audit, cl.label_curve):
        with pytest.raises(cl.LeverError, match="device='cuda:99'"):
            function(made("cbm"), data, device="cuda:99")
