"""Networks that end in a softmax or a sigmoid, multi-label networks, and the order of classes."""

from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from torch import nn

import conceptlever as cl
from conceptlever.auditing.measurements import Measurements
from conceptlever.auditing.sections.model_checks import check_model_and_split
from conceptlever.cli.shared.flags import as_flag
from conceptlever.metrics.class_order import better_order
from conceptlever.models.backbones.squashing import find_outputs

X = torch.rand(60, 4, generator=torch.Generator().manual_seed(0)) * 2 - 1


class Net(nn.Module):
    """Its logits are the first inputs times `scale`, which saturates them. Then comes `end`."""

    def __init__(self, end=lambda z: z, width=3, scale=300.0, **config):
        super().__init__()
        self.hidden, self.last, self.end = nn.Identity(), nn.Linear(4, width, bias=False), end
        self.last.weight.data = scale * torch.eye(4)[:width]
        if config:
            self.config = SimpleNamespace(to_dict=lambda: config)

    def forward(self, x):
        return self.end(self.last(self.hidden(x)))


def rows_with(labels, names=None):
    return cl.ConceptData.from_tensors(X, labels, (X[:, :2] > 0).float(), class_names=names)


THREE, SECOND = rows_with(X[:, :3].argmax(1)), rows_with(X[:, 1] > 0)


@pytest.fixture(autouse=True)
def no_probe_fit(monkeypatch):
    monkeypatch.setattr("conceptlever.methods.attach.fit_probe_and_strength", lambda *_: None)


def with_zeros(logit):
    return torch.stack([0 * logit, logit], 1)


@pytest.mark.parametrize(
    ("end", "width", "expected"),
    [
        (nn.Softmax(1), 3, lambda z: z),
        (lambda z: {"logits": F.softmax(z / 2, -1)}, 3, lambda z: z / 2),
        (lambda z: z.log_softmax(1).exp(), 3, lambda z: z),
        (lambda z: z.softmax(1).log(), 3, lambda z: z.log_softmax(1)),
        (lambda z: z.softmax(1)[:, 1], 2, lambda z: with_zeros(z[:, 1] - z[:, 0])),
        (lambda z: z.sigmoid()[:, 2], 3, lambda z: with_zeros(z[:, 2])),
        (lambda z: z.sigmoid_().squeeze(1), 1, lambda z: with_zeros(z[:, 0])),
        (lambda z: 1 / (1 + torch.exp(-z)), 1, lambda z: with_zeros(z[:, 0])),
        (lambda z: (z.sigmoid(), (2 * z).sigmoid()), 1, lambda z: with_zeros(z[:, 0])),
        (lambda z: torch.cat([1 - z.sigmoid(), z.sigmoid()], 1), 1, lambda z: with_zeros(z[:, 0])),
        (F.logsigmoid, 1, lambda z: with_zeros(z[:, 0])),
    ],
)
def test_the_logits_before_a_saturated_squashing_are_recovered(end, width, expected, caplog):
    net = Net(end, width)
    logits = find_outputs(lambda: net(X)).logits(lambda: net(X))
    torch.testing.assert_close(logits, expected(300 * X[:, :width]))
    assert "ends in a" in caplog.text


def test_a_logit_that_happens_to_lie_between_0_and_1_stays_a_logit(caplog):
    net, x = Net(width=1, scale=1.0), X.abs()
    torch.testing.assert_close(find_outputs(lambda: net(x)).logits(lambda: net(x))[:, 1], x[:, 0])
    assert not caplog.text


def test_an_ensemble_is_not_taken_for_its_last_member_and_the_guess_is_told(caplog):
    net = Net(lambda z: (z.softmax(1) + (2 * z).softmax(1)) / 2)
    sure = X[net(X).amax(1) == 1]
    outputs = find_outputs(lambda: net(sure))
    torch.testing.assert_close(outputs.logits(lambda: net(X / 300)).softmax(1), net(X / 300))
    assert "taken to be probabilities" in caplog.text


@pytest.mark.parametrize("layer", ["hidden", "last"])
def test_an_attached_softmax_keeps_its_logits_when_loaded(layer, tmp_path, caplog):
    net = Net(nn.Softmax(1))
    cl.attach(net, layer, THREE).save(tmp_path / "model")
    model = cl.load(tmp_path / "model", network=net)
    torch.testing.assert_close(model(X), 300 * X[:, :3])
    assert "100.0% on 36 training rows" in caplog.text


def test_saturation_does_not_hide_a_path_round_the_layer():
    class Skipping(Net):
        def forward(self, x):
            return (self.last(self.hidden(x)) + x[:, :3]).softmax(1)

    model = cl.attach(Skipping(scale=1e3), "hidden", THREE)
    torch.testing.assert_close(model(X), 1001 * X[:, :3])


def test_an_attack_and_smoothing_see_through_a_sigmoid():
    net, x = Net(torch.sigmoid, 1), X[:6]
    labels = (x[:, 0] > 0).long()
    change = cl.smallest_input_change(net, x, labels, bounds=None, effort=30)
    torch.testing.assert_close(change.distance, x[:, 0].abs(), rtol=0.01, atol=0)
    assert ((net(change.changed)[:, 0] > 0.5) != labels).all()
    assert torch.equal(cl.certify_smoothed(net, x, 1e-3, samples=20).prediction, labels)


def test_a_wrapped_head_that_ends_in_a_softmax_is_still_linear(tmp_path):
    data = cl.ConceptData.from_tensors(X.abs(), THREE.labels, (X > 0).float())
    head = nn.Sequential(Net().last, nn.Softmax(1))
    cl.wrap(None, head, data, gives="probabilities").save(tmp_path / "model")
    model = cl.load(tmp_path / "model")
    torch.testing.assert_close(model(X.abs()), 300 * X.abs()[:, :3])
    assert torch.equal(model.affine_head(model.encode(X.abs()))[0], head[0].weight)


def named(**config):
    return Net(id2label={"0": "Mass", "1": "Pleural_Effusion", "2": "Edema"}, **config)


@pytest.mark.parametrize(
    ("net", "output"), [(Net(), 1), (Net(torch.sigmoid), "1"), (named(), "pleural effusion")]
)
def test_one_output_is_a_yes_no_task(net, output):
    model = cl.attach(net, data=SECOND, output=output)
    torch.testing.assert_close(model(X), with_zeros(300 * X[:, 1]))


def test_one_output_of_a_softmax_keeps_its_probability_and_a_class_of_its_name_is_yes():
    net = Net(nn.Softmax(1), scale=2.0)
    net.class_names = ["mass", "effusion", "edema"]
    model = cl.attach(net, data=rows_with(X[:, 1] < 0, ["Effusion", "Other"]), output=1)
    assert model.schema.classes == ("Other", "Effusion")
    torch.testing.assert_close(model(X).softmax(1)[:, 1], net(X)[:, 1])


@pytest.mark.parametrize(
    ("net", "data", "arguments", "message"),
    [
        (Net(torch.sigmoid), SECOND, {}, "multi-label.*output=: 0 to 2"),
        (Net(torch.sigmoid), THREE, {}, "multi-label.*gives='probabilities'"),
        (named(problem_type="multi_label_classification"), SECOND, {}, "output=: 'Mass'"),
        (Net(width=1, problem_type="regression"), SECOND, {}, "regression"),
        (Net(width=1), THREE, {}, "one number"),
        (Net(), SECOND, {"output": 3}, "from 0 to 2"),
        (named(), SECOND, {"output": "Oedema"}, "Nearest: 'Edema'"),
        (Net(), THREE, {"output": 1}, "3 classes"),
        (Net(), THREE, {"gives": "probabilities"}, "not probabilities"),
        (Net(nn.Softmax(1)), THREE, {"gives": "logits"}, "ends in a softmax"),
    ],
)
def test_outputs_that_do_not_fit_name_the_cause(net, data, arguments, message):
    with pytest.raises(cl.LeverError, match=message):
        cl.attach(net, data=data, **arguments)


def test_attach_and_the_audit_name_the_order_that_fits(caplog):
    data = rows_with((THREE.labels + 1) % 3, ["a", "b c", "d"])
    model = cl.attach(Net(), data=data)
    assert model.schema.classes == data.classes
    assert "classes=['b c', 'd', 'a']" in caplog.text
    few = replace(data, split=np.where(np.arange(60) < 6, "test", "train"))
    (finding,) = (
        each
        for each in check_model_and_split(Measurements.of(model, few)).findings
        if each.id == "class-order"
    )
    assert "classes=['b c', 'd', 'a']" in finding.advice
    assert as_flag("classes", ["b c", "d"]) == "--classes 'b c,d'"


def test_a_network_without_skill_gets_a_word_on_preprocessing(caplog):
    cl.attach(Net(), data=rows_with(torch.arange(60) % 3))
    assert "preprocessing" in caplog.text
    assert "Another order" not in caplog.text


def test_a_thousand_classes_are_put_in_order_from_few_rows_of_each():
    random = np.random.default_rng(0)
    labels, order = np.arange(4000) % 1000, random.permutation(1000)
    found = better_order(order.argsort()[labels], labels, [f"c{c}" for c in range(1000)])
    assert found.significant
    assert found.classes == tuple(f"c{c}" for c in order)


def test_chance_and_a_constant_answer_raise_no_alarm():
    random = np.random.default_rng(0)
    for classes, rows in [(2, 6), (2, 20), (3, 12), (10, 10), (10, 40), (200, 200)] * 8:
        predicted, labels = random.integers(classes, size=(2, rows))
        found = better_order(predicted, labels, [f"{c:03}" for c in range(classes)])
        assert not (found and found.significant)
    assert not better_order(np.zeros(500, int), (np.arange(500) > 20).astype(int), ["a", "b"])
