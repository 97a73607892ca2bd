import copy

import numpy as np
import pytest
import torch

from conceptlever.attacks.concepts.distance import concept_distance
from conceptlever.attacks.concepts.wrong_answers import WrongAnswers
from conceptlever.auditing.measurements import Measurements
from conceptlever.auditing.sections.concept_attacks import audit_concept_attacks
from conceptlever.auditing.sections.examples import attack_in_words
from conceptlever.auditing.sections.head_collapse import audit_head_collapse
from conceptlever.metrics.evaluation import Evaluation
from conceptlever.runtime.isolation import isolated

NAN = float("nan")


def attacked(model, data, rows=180):
    with isolated():
        evaluation = Evaluation.of(model, data).subset(torch.arange(rows))
        return audit_concept_attacks(Measurements(evaluation))


def test_the_details_agree_with_the_attacks(made, data):
    result, evaluation = attacked(made("cbm"), data), Evaluation.of(made("cbm"), data)
    right = evaluation.subset(evaluation.correct)
    distances = concept_distance(right.model, right.state).distance
    attackability = result.distances.attackability
    assert attackability.value == pytest.approx((1 / distances).mean().item(), 1e-4)
    assert attackability.bound == "exact"
    curve = result.distances.concept_distance["accuracy"]
    left = [int((distances > budget).sum()) / len(evaluation.rows) for budget in curve["budgets"]]
    assert curve["values"].tolist() == pytest.approx(left)
    plums = right.subset(right.labels == 2)
    to_melon = concept_distance(plums.model, plums.state, "melon").distance
    matrix = result.distances.class_matrix["distances"]
    assert matrix[2, 1].item() == pytest.approx(to_melon.median().item())
    assert not matrix.diag().any()
    # Size has no part in the toy problem's classes.
    worth = result.answers.concept_worth
    assert worth[-1]["concept"] == "large"
    assert sum(entry["distance_share"] for entry in worth) == pytest.approx(1)


def test_a_nonlinear_head_gives_upper_bounds(made, data):
    median = attacked(made("sequential"), data, rows=20).distances.concept_distance_median
    assert median.bound == "upper bound"
    assert 0 < median.value < 2


def test_a_collapsed_head_is_flagged(made, data):
    model = copy.deepcopy(made("cbm"))
    assert not audit_head_collapse(Measurements.of(model, data)).findings
    model.head.weight[2] = model.head.weight[0] * 1.001
    (finding,) = audit_head_collapse(Measurements.of(model, data)).findings
    assert finding.id == "head-collapsed"
    assert "“apple” from “plum”" in finding.text


@pytest.mark.parametrize(
    ("edits", "action"),
    [
        ([0, NAN, 1, NAN, NAN, NAN], "Turning off “round” and setting 1 other concept"),
        ([NAN, NAN, NAN, 0, 0, 1], "Setting “colour” to “blue”"),
    ],
)
def test_an_attack_is_told_in_words(edits, action, made, data):
    evaluation = Evaluation.of(made("cbm"), data)
    evaluation = evaluation.subset((evaluation.labels == 1).nonzero()[0])
    evaluation.state["concepts"][:] = torch.tensor([0.9, 0.9, 0.5, 1, 0, 0])
    answers = WrongAnswers(torch.ones(1), torch.tensor([edits]), torch.tensor([2]), np.array([]))
    ending = f" makes the model call row {evaluation.rows.item()} “plum” instead of “melon”."
    assert attack_in_words(evaluation, answers) == action + ending


@pytest.mark.parametrize("kind", ["cbm", "tuned"])
def test_the_share_that_one_answer_flips_is_that_of_trying_each(kind, made, data):
    model, answers = made(kind), attacked(made(kind), data, rows=120).answers
    rows = answers.wrong_answers["rows"]
    x, flipped = data.inputs.take(rows), torch.zeros(len(rows), dtype=torch.bool)
    for concept, value in model.concept_set.answers:
        flipped |= model.predict(x, {concept: value}).logits.argmax(1) != data.labels[rows]
    assert torch.equal(answers.wrong_answers["values"] == 1, flipped)
    assert answers.one_answer_flip_share.value == pytest.approx(flipped.double().mean().item())
    assert answers.wrong_answers_median.bound == "exact"
    assert answers.findings[0].text.startswith(
        f"One wrong answer flips {flipped.double().mean():.1%}"
    )
