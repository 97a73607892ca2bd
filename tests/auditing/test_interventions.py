"""The figures on corrections: which rows they are about, and that they agree with each other."""

from dataclasses import replace

import pytest
import torch

import conceptlever as cl
from conceptlever.auditing.measurements import Measurements
from conceptlever.auditing.sections import concept_attacks
from conceptlever.auditing.sections.expert import policies
from conceptlever.auditing.sections.expert.interventions import audit_interventions
from conceptlever.interventions.simulation import SHARES
from conceptlever.metrics import ceiling
from conceptlever.metrics.evaluation import Evaluation
from conceptlever.runtime.isolation import isolated


@pytest.fixture(autouse=True)
def _quick_ceiling(monkeypatch):
    monkeypatch.setattr(ceiling, "epochs_for", lambda *_, **__: 1)
    monkeypatch.setattr(ceiling, "SCALES", ceiling.SCALES[-1:])


def audited(model, data):
    with isolated():
        result = audit_interventions(Measurements.of(model, data))
    return result, {f.id: f for part in result.with_parts() for f in part.findings}


def test_corrections_are_measured_on_the_labelled_rows_alone(made, data):
    model, test = made("cbm"), data.rows("test")
    few = replace(data, concepts=data.concepts.index_fill(0, test[64:], torch.nan))
    x, labels, truth = data.inputs.take(test[:64]), data.labels[test[:64]], few.concepts[test[:64]]
    before, after = (
        (model.predict(x, edits).logits.argmax(1) == labels).double().mean().item()
        for edits in (None, truth)
    )
    (result, findings), curve = audited(model, few), cl.correction_curve(model, few)
    assert result.accuracy.n == len(test)
    figures = result.labelled_accuracy, result.corrected_accuracy, result.correction_gain
    assert [f.value for f in figures] == pytest.approx([before, after, after - before])
    assert {f.n for f in (*figures, result.ceiling_accuracy, result.correction_area)} == {64}
    curves = [result.correction_curve, *result.policies.policy_curves.values()]
    assert {point["n"] for points in curves for point in points} == set(curve.n) == {64}
    assert curve.accuracy.iloc[[0, -1]].tolist() == pytest.approx([before, after])
    assert curve.ceiling[0] == result.ceiling_accuracy.value >= after
    assert f"{before:.1%} on them" in findings["unlabelled-rows"].text


def test_a_ceiling_that_the_model_beats_is_raised_and_flagged(made, data, monkeypatch):
    monkeypatch.setattr(ceiling, "_best_head", lambda *_: lambda z, _: z.new_zeros(len(z), 3))
    (result, findings), curve = audited(made("cbm"), data), cl.correction_curve(made("cbm"), data)
    assert result.ceiling_accuracy == result.corrected_accuracy
    assert result.gap_closed.value == curve.gap_closed.max() == 1
    assert "ceiling-too-low" in findings


def test_the_ceiling_does_not_depend_on_earlier_draws(made, data):
    fits = []
    for seed, draws in ((0, 0), (0, 5), (1, 0)):
        with isolated(seed):
            torch.rand(draws)
            fits.append(ceiling.ceiling_logits(made("cbm"), data, data.rows("test")))
    assert torch.equal(fits[0], fits[1])
    assert not torch.equal(fits[0], fits[2])


def test_the_fallible_expert_is_drawn_once(made, data, monkeypatch):
    monkeypatch.setattr(policies, "ERROR_RATE", 0.5)
    monkeypatch.setattr(policies, "MOST_EDITS", 500)
    result, findings = audited(made("cbm"), data)
    figure, curve = result.policies.fallible_accuracy, result.policies.policy_curves["fallible"]
    assert curve[-1] == {"share": 1, **vars(figure)}
    assert f"from {curve[0]['value']:.1%} to {figure.value:.1%}" in findings["fallible-expert"].text


@pytest.mark.parametrize("leaks", [True, False])
def test_a_reversed_lever_is_blamed_on_leakage_only_if_there_is_some(leaks):
    with isolated():
        truth, noise = torch.randint(2, (600, 2)), 0.01 * torch.randn(600, 2)
    # The first concept is always read correctly. If it leaks, its reading tells the second too.
    labels, level = 2 * truth[:, 0] + truth[:, 1], torch.tensor([0.05, 0.3, 0.7, 0.95])
    soft = torch.stack([level[labels], torch.full((600,), 0.5)], 1) + noise
    head = torch.stack([200 * level, 0 * level], 1), -100 * level**2
    if leaks:
        truth[:, 1] = torch.arange(600) % 2
    data = cl.ConceptData.from_tensors(soft.clamp(0, 1), labels, truth.float())
    _, findings = audited(cl.wrap(None, head, data, gives="probabilities"), data)
    advice = findings["lever-reversed"].advice
    assert ("leakage" in advice, "concept labels" in advice) == (leaks, not leaks)


@pytest.mark.parametrize("head", ["linear", "mlp"])
def test_work_grows_no_faster_than_the_concepts(head, monkeypatch):
    monkeypatch.setattr(policies, "MOST_EDITS", 800)
    monkeypatch.setattr(concept_attacks, "MOST_EDITS", 800)
    monkeypatch.setattr(concept_attacks, "edits_per_row", lambda *_: 0)
    monkeypatch.setattr("conceptlever.attacks.concepts.answer_search.search.MOST_EDITS", 32)
    edit, work = cl.LeverModel.edit, []

    def counted_edit(model, state, edits):
        work[-1] += edits.numel()
        return edit(model, state, edits)

    for count in (20, 160):
        with isolated():
            x = torch.rand(100, count)
            layer = torch.nn.Linear(count, 2)
            labels = layer(x).argmax(1)
            labels[:2] = torch.arange(2)
            data = cl.ConceptData.from_tensors(x, labels, x.round())
            tail = layer if head == "linear" else torch.nn.Sequential(torch.nn.ReLU(), layer)
            rows = Evaluation.of(cl.wrap(None, tail, data, gives="probabilities"), data, "train")
            work.append(0)
            with monkeypatch.context() as patch:
                patch.setattr(cl.LeverModel, "edit", counted_edit)
                policies.compare_policies(rows, rows.correct.expand(len(SHARES), -1))
                concept_attacks._search_sample(rows, None, 800)
    assert work[1] <= 1.25 * 8 * work[0]
