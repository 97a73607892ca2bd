import copy

import numpy as np
import pytest
import torch

from conceptlever.attacks.concepts.distance import concept_distance
from conceptlever.attacks.concepts.wrong_answers import WrongAnswers
from conceptlever.auditing.sections.concept_attacks import audit_concept_attacks
from conceptlever.auditing.sections.examples import attack_in_words
from conceptlever.metrics.evaluation import Evaluation
from conceptlever.runtime.isolation import isolated

NAN = float("nan")


def attacked(model, data, rows=180):
    with isolated():
        return audit_concept_attacks(Evaluation.of(model, data).subset(torch.arange(rows)))


def test_the_details_agree_with_the_attacks(made, data):
    section, trial = attacked(made("cbm"), data), Evaluation.of(made("cbm"), data)
    right = trial.subset(trial.correct)
    distances = concept_distance(right.model, right.state).distance
    assert section.figures["attackability"].value == pytest.approx(
        (1 / distances).mean().item(), 1e-4
    )
    curve = section.details["concept_distance"]["accuracy"]
    left = [int((distances > budget).sum()) / len(trial.rows) for budget in curve["budgets"]]
    assert curve["values"].tolist() == pytest.approx(left)
    plums = right.subset(right.labels == 2)
    to_melon = concept_distance(plums.model, plums.state, "melon").distance
    matrix = section.details["class_matrix"]["distances"]
    assert matrix[2, 1].item() == pytest.approx(to_melon.median().item())
    assert not matrix.diag().any()
    # Size has no part in the toy problem's classes.
    worth = section.details["concept_worth"]
    assert worth[-1]["concept"] == "large"
    assert sum(entry["distance_share"] for entry in worth) == pytest.approx(1)
    assert not section.bounds
    assert "head-collapsed" not in [finding.id for finding in section.findings]


def test_a_nonlinear_head_gives_upper_bounds(made, data):
    section = attacked(made("sequential"), data, rows=20)
    assert section.bounds["concept_distance_median"] == "upper bound"
    assert 0 < section.figures["concept_distance_median"].value < 2


def test_a_collapsed_head_is_flagged(made, data):
    model = copy.deepcopy(made("cbm"))
    model.head.weight[2] = model.head.weight[0] * 1.001
    (finding,) = (f for f in attacked(model, data).findings if f.id == "head-collapsed")
    assert "“apple” from “plum”" in finding.text


@pytest.mark.parametrize(
    ("edits", "action"),
    [
        ([0, NAN, 1, NAN, NAN, NAN], "Turning off “round” and setting 1 other concept"),
        ([NAN, NAN, NAN, 0, 0, 1], "Setting “colour” to “blue”"),
    ],
)
def test_an_attack_is_told_in_words(edits, action, made, data):
    trial = Evaluation.of(made("cbm"), data)
    trial = trial.subset((trial.labels == 1).nonzero()[0])
    trial.state["concepts"][:] = torch.tensor([0.9, 0.9, 0.5, 1, 0, 0])
    answers = WrongAnswers(torch.ones(1), torch.tensor([edits]), torch.tensor([2]), np.array([]))
    ending = f" makes the model call row {trial.rows.item()} “plum” instead of “melon”."
    assert attack_in_words(trial, answers) == action + ending
