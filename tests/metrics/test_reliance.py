import numpy as np
import pandas as pd
import pytest
import torch
from torch import nn

import conceptlever as cl
from conceptlever.metrics.evaluation import Evaluation
from conceptlever.metrics.reliance import flip_shares


def linear_model(weight, bias, readings):
    """A head on perfectly read concepts, with the classes that it gives."""
    weight, bias = torch.as_tensor(weight).float(), torch.as_tensor(bias).float()
    labels = (readings @ weight.T + bias).argmax(1)
    data = cl.ConceptData.from_tensors(readings, labels, readings)
    return cl.wrap(None, (weight, bias), data, gives="probabilities"), data


def bits(rows, columns):
    return torch.randint(2, (rows, columns), generator=torch.Generator().manual_seed(0)).float()


@pytest.mark.parametrize("kind", ["cbm", "attached", "cem", "tuned", "wrapped-logits"])
def test_flip_shares_agree_with_setting_each_value_through_predict(kind, made, data, held_out):
    model = made(kind)
    x, untuned = held_out[0], model.untuned
    before = untuned.predict(x).logits.argmax(1)
    table = cl.reliance(model, data)
    for concept in model.concept_set:
        after = [untuned.predict(x, {concept.name: v}).logits.argmax(1) for v in concept.values]
        expected = (torch.stack(after) != before).any(0).float().mean()
        assert table.loc[concept.name, "flip_share"] == pytest.approx(float(expected), abs=0.006)
    assert table["flip_share"].is_monotonic_decreasing
    assert table["tcav"].notna().all() == untuned.edits_activation


def test_a_linear_heads_contribution_is_its_weight_times_the_distance_from_the_mean():
    model, data = linear_model([[0, 0, 0], [4, -1, 0], [0, -9, 9]], [0, -2, -4], bits(200, 3))
    table = cl.contributions(model, data, torch.tensor([[0.9, 1.0, 0.3]]))
    mean = data.concepts[data.rows("train")].mean(0)
    expected = torch.tensor([4, -1, 0]) * (torch.tensor([0.9, 1.0, 0.3]) - mean)
    assert table["contribution"].tolist() == pytest.approx(expected.tolist(), abs=0.01)
    assert table["value"].tolist() == ["yes", "yes", "no"]
    assert {*table["predicted"]} == {"1"}
    assert {*table["runner_up"]} == {"0"}


def test_a_categorical_concepts_contribution_weighs_its_values_by_frequency(made, data, held_out):
    model, x = made("attached"), held_out[0][:1]
    logits = model.predict(x).logits[0]
    first, second = logits.topk(2).indices
    after = torch.cat([model.predict(x, {"colour": v}).logits for v in ("red", "green", "blue")])
    mean = data.concepts[data.rows("train"), 3:].mean(0) @ after
    expected = float((logits - mean)[first] - (logits - mean)[second])
    found = cl.contributions(model, data, x).loc["colour", "contribution"]
    assert found == pytest.approx(expected, abs=0.01)


def test_tcav_finds_the_direction_that_a_network_uses_and_no_other():
    concepts = bits(500, 12)
    x = concepts + 0.1 * torch.randn(500, 12, generator=torch.Generator().manual_seed(1))
    head = nn.Linear(12, 2, bias=False)
    head.weight.data = torch.zeros(2, 12).index_put_((torch.tensor(1), torch.tensor(0)), x.max())
    concepts[:, 11] = torch.where(torch.arange(500) < 3, 1, 0)
    data = cl.ConceptData.from_tensors(x - 0.5, concepts[:, 0], concepts)
    table = cl.reliance(cl.attach(nn.Sequential(nn.Identity(), head), "0", data), data)
    used = table.loc["concept 0"]
    assert used["tcav"] == 1
    assert used["tcav_p"] < 0.01
    assert (used["tcav_value"], used["tcav_class"]) in {("yes", "1"), ("no", "0")}
    assert np.isnan(table.loc["concept 11", "tcav"])
    assert table["tcav_p"].drop(["concept 0", "concept 11"]).min() > 0.1


def test_an_audits_shortlist_keeps_the_concept_that_matters(monkeypatch):
    weight = torch.zeros(2, 60)
    weight[1] = 0.01
    weight[1, 41] = 4
    model, data = linear_model(weight, [0, -2.3], bits(300, 60))
    monkeypatch.setattr(flip_shares, "WORK_FLOATS", 2 * 120 * 2)
    leaders = flip_shares.leading_flip_shares(Evaluation.of(model, data))
    assert len(leaders) == flip_shares.LEADERS
    assert next(iter(leaders)) == "concept 41"
    assert [share.value for share in leaders.values()][:2] == [1, 0]


def test_bad_arguments_are_refused(made, data, held_out):
    model = made("cbm")
    with pytest.raises(cl.LeverError, match="rows= must be a whole number"):
        cl.reliance(model, data, rows=0)
    with pytest.raises(cl.LeverError, match="one case at a time, but got 2"):
        cl.contributions(model, data, held_out[0][:2])
    with pytest.raises(cl.LeverError, match="no lever yet"):
        cl.reliance(nn.Linear(8, 3), data)
    pd.testing.assert_frame_equal(*(cl.reliance(model, data, rows=7) for _ in range(2)))
