"""The audit's triage curves, and a real expert in it."""

import pandas as pd
import pytest
from toys import accuracy

import conceptlever as cl
from conceptlever.auditing.render.html import render


def test_the_audit_draws_triage_and_sets_a_real_expert_beside_the_simulated(made, data):
    model, rows = made("tuned"), data.rows("test")[:100]
    truth, x, labels = data.concepts[rows], data.inputs.take(rows), data.labels[rows]
    answers = pd.DataFrame({"round": 1 - truth[:, 0], "striped": truth[:, 1]})
    table = answers.assign(input=[f"row {row}" for row in rows.tolist()], remark="<b>")
    report = cl.audit(model, data, expert=table, attack_rows=0)
    entry = report.content["models"][0]

    curve = entry["triage_curve"]
    assert (curve[0]["questions"], curve[0]["value"]) == (0, entry["accuracy"])
    assert curve[-1]["value"] == pytest.approx(entry["corrected_accuracy"], abs=0.02)
    assert entry["accuracy"] + 0.05 < entry["triage_accuracy"] < curve[-1]["value"]

    assert entry["expert_accuracy"] == pytest.approx(
        accuracy(model.predict(x, answers).logits, labels)
    )
    assert entry["expert_agreement"] == 0.5
    assert entry["expert"]["agreement"]["round"]["value"] == 0
    assert entry["expert_triage_curve"][0]["n"] == entry["figures"]["expert_gain"]["n"] == 100
    assert "real-expert-harms" in [finding["id"] for finding in entry["findings"]]
    expert_gains = report.content["verdict"]["expert"]
    assert "simulated expert" in expert_gains
    assert "real expert's answers take 100 rows" in expert_gains
    page = render(report.content)
    assert "With the real answers in DataFrame" in page
    assert "“round” (0" in page
