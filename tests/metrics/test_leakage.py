import math
from dataclasses import replace

import pytest
import torch
import torch.nn.functional as F
from quick import quick_audits

import conceptlever as cl
from conceptlever.metrics.leakage.estimate import leakage_in
from conceptlever.metrics.leakage.published_scores import published_scores


@pytest.fixture(autouse=True)
def _seeded():
    torch.manual_seed(0)


def bits(rows, columns):
    return torch.randint(2, (rows, columns)).float()


def honest(rows):
    """Noisy readings of concepts that settle the class, but for a fifth of random labels."""
    truth = bits(rows, 4)
    labels = (2 * truth[:, 0] + truth[:, 1]).long()
    labels = labels.where(torch.rand(rows) > 0.2, torch.randint(4, (rows,)))
    return (6 * truth - 3 + 2 * torch.randn(rows, 4)).sigmoid(), truth, labels


def hard(rows):
    readings, truth, labels = honest(rows)
    return readings.round(), truth, labels


def partly_labelled(rows):
    readings, truth, labels = honest(rows)
    return readings, truth.where(torch.rand(rows, 4) < 0.5, torch.nan), labels


def entangled(rows):
    """Each reading depends on another concept too, and the class is their exclusive or."""
    truth = bits(rows, 2)
    readings = (6 * truth + 2 * truth.flip(1) - 4 + torch.randn(rows, 2)).sigmoid()
    return readings, truth, (truth[:, 0] != truth[:, 1]).long()


def leaky(rows, signal):
    """The first reading shows a hidden bit of the class, at `signal` times the noise."""
    truth, hidden = bits(rows, 2), torch.randint(2, (rows,))
    readings = 0.2 + 0.6 * truth + 0.01 * torch.randn(rows, 2)
    readings[:, 0] += 0.01 * signal * (2 * hidden - 1)
    return readings, truth, 2 * truth[:, 0].long() + hidden


@pytest.mark.parametrize("draw", [honest, hard, partly_labelled, entangled])
def test_readings_that_know_nothing_more_give_no_alarm(draw):
    assert [leakage_in(*draw(rows)).low for rows in (50, 100, 200) * 2] == [0] * 6


def test_the_interval_covers_the_mean_fall_and_claims_no_more_than_is_there():
    information = math.log(2) - float(F.softplus(-2 * (1 + torch.randn(200_000))).mean())
    leaks = [leakage_in(*leaky(120, 1)) for _ in range(80)]
    mean = sum(leak.nats for leak in leaks) / len(leaks)
    assert mean == pytest.approx(information, abs=0.05)
    assert sum(leak.low <= mean <= leak.high for leak in leaks) >= 72
    assert sum(leak.low <= information for leak in leaks) >= 76
    assert sum(leak.found for leak in leaks) >= 72


def test_the_published_scores_have_their_known_values():
    readings, truth, labels = leaky(600, 10)
    owners = torch.arange(2)
    assert published_scores(truth, truth, labels, owners) == {"ctl": 0, "icl": 0, "ois": 0}
    # One of two readings tells one more of the class's two bits.
    assert published_scores(readings, truth, labels, owners)["ctl"] == pytest.approx(0.25, abs=0.03)
    # Both readings tell both concepts: two of four AUROCs rise by a half.
    mixed = 0.1 + 0.6 * truth + 0.2 * truth.flip(1) + 0.01 * torch.randn(600, 2)
    scores = published_scores(mixed, truth, labels, owners)
    assert scores["ois"] == pytest.approx(math.sqrt(0.5), abs=0.1)
    assert scores["icl"] == pytest.approx(math.log(4) / (math.log(600) - 1.256), abs=0.03)


@quick_audits()
def test_a_leak_is_measured_and_an_audit_names_it():
    readings, truth, labels = leaky(600, 10)
    data = cl.ConceptData.from_tensors(readings, labels, truth)
    level = torch.tensor([0.1, 0.3, 0.7, 0.9])
    head = torch.stack([200 * level, 0 * level], 1), -100 * level**2
    model = cl.wrap(None, head, data, gives="probabilities")
    leak = cl.leakage(model, data)
    assert leak.low < math.log(2) < leak.high
    assert leak.ctl > 0.1
    entry = cl.audit(model, data, attack_rows=0).models[0]
    assert entry["leakage"] == pytest.approx(leak.nats)
    assert {f["id"]: f["severity"] for f in entry["findings"]}["leakage"] == "warning"


def test_what_cannot_be_measured_is_refused(made, data):
    with pytest.raises(cl.LeverError, match="reads no concepts"):
        cl.leakage(made("finetune-a"), data)
    with pytest.raises(cl.LeverError, match="There are 0 with labels"):
        cl.leakage(made("cbm"), replace(data, concepts=data.concepts * torch.nan))
