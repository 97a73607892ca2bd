import copy
from types import SimpleNamespace

import numpy as np
import pytest
import timm
import torch
from sklearn.metrics import roc_auc_score
from torch import nn
from toys import accuracy, toy_data, toy_network, toy_tensors

import conceptlever as cl


class Odd(nn.Module):
    """The toy network, with a forward pass of the test's choosing."""

    def __init__(self, run):
        super().__init__()
        self.first, self.act, self.last = toy_network()
        self.act.inplace = True
        self.shape, self.unused, self.run = nn.Identity(), nn.Identity(), run

    def forward(self, x):
        return self.run(self, x)


def plain(net, x):
    return net.last(net.act(net.first(x)))


def as_tokens(net, x):
    return net.last(net.act(net.shape(net.first(x)[:, None].repeat(1, 3, 1)).mean(1)))


def as_map(net, x):
    maps = net.shape(net.first(x)[..., None, None].repeat(1, 1, 2, 2))
    return net.last(net.act(maps.mean((2, 3))))


def branching(net, x):
    return plain(net, x) if x.isfinite().all() else x


@pytest.mark.parametrize(
    ("run", "layer", "traced"),
    [
        (plain, "first", True),
        (as_tokens, "shape", True),
        (as_map, "shape", True),
        (branching, "first", False),
        (lambda net, x: plain(net, x) + 0 * x[:, :3], "first", False),
        (lambda net, x: (plain(net, x), None), "first", True),
        (lambda net, x: {"logits": plain(net, x)}, "first", True),
        (lambda net, x: SimpleNamespace(logits=plain(net, x)), "first", False),
    ],
    ids=["in-place", "tokens", "map", "untraceable", "skip", "tuple", "dict", "object"],
)
def test_equal_networks_give_equal_levers(run, layer, traced, data, held_out):
    x, labels, truth = held_out
    reference = cl.attach(toy_network(), "0", data)
    model = cl.attach(Odd(run), layer, data)
    assert model.backbone.cut.traced == traced
    torch.testing.assert_close(model(x), toy_network()(x))
    torch.testing.assert_close(
        model.predict(x).concepts, reference.predict(x).concepts, atol=0.01, rtol=0
    )
    ours, theirs = model.predict(x, truth).logits, reference.predict(x, truth).logits
    assert accuracy(ours, theirs.argmax(1)) > 0.98
    assert accuracy(ours, labels) > accuracy(model(x), labels)
    grads = [
        torch.autograd.grad(m(x := x.detach().requires_grad_()).sum(), x)[0]
        for m in (model, reference)
    ]
    torch.testing.assert_close(*grads)


@pytest.mark.parametrize("layer", ["1", "misspelt"])
def test_the_network_is_left_as_found(layer, data, held_out):
    network = nn.Sequential(nn.Linear(8, 16), nn.BatchNorm1d(16), nn.Dropout(), nn.Linear(16, 3))
    network[0].eval().requires_grad_(False)
    network[3].weight.grad = torch.ones(3, 16)
    before, random = copy.deepcopy(network), torch.get_rng_state()
    if layer == "1":
        logits = cl.attach(network, layer, data)(held_out[0])
        assert torch.equal(logits, copy.deepcopy(network).eval()(held_out[0]))
    else:
        with pytest.raises(cl.LeverError, match="Unknown layer"):
            cl.attach(network, layer, data)
    torch.testing.assert_close(network.state_dict(), before.state_dict(), atol=0, rtol=0)
    assert [m.training for m in network] == [False, True, True, True]
    assert [p.requires_grad for p in network.parameters()] == [False] * 2 + [True] * 4
    assert torch.equal(network[3].weight.grad, torch.ones(3, 16))
    assert network[3].bias.grad is None
    assert not any(m._forward_hooks or m._forward_pre_hooks for m in network.modules())
    assert torch.equal(torch.get_rng_state(), random)


@pytest.mark.parametrize(
    ("run", "layer", "message"),
    [
        (plain, "frist", "Nearest: 'first'"),
        (plain, "unused", "runs 0 times"),
        (lambda net, x: net.shape(net.shape(plain(net, x))), "shape", "runs 2 times"),
        (lambda net, x: plain(net, x)[:, :2], "first", "2 logits.*3 classes"),
        (lambda net, x: plain(net, x[:, :5]), "first", "fails on the data's inputs"),
        (lambda net, x: {"a": plain(net, x), "b": x}, "first", "'a', 'b'"),
        (lambda net, x: plain(net, x / 0), "first", "NaN"),
    ],
)
def test_an_unfit_network_or_layer_names_its_cause(run, layer, message, data):
    with pytest.raises(cl.LeverError, match=message):
        cl.attach(Odd(run), layer, data)


@pytest.mark.parametrize("squeeze", [True, False])
def test_one_logit_is_the_two_logit_model(squeeze):
    x, labels, concepts = toy_tensors()
    data = cl.ConceptData.from_tensors(x, labels == 1, concepts)

    def run(net, x):
        logit = plain(net, x)[:, 1:2]
        return logit[:, 0] if squeeze else logit

    expected = torch.stack([torch.zeros(len(x)), toy_network()(x)[:, 1]], dim=1)
    torch.testing.assert_close(cl.attach(Odd(run), "first", data)(x), expected)


@pytest.mark.parametrize("dtype", [torch.float64, torch.bfloat16])
def test_other_precisions_keep_the_networks_logits(dtype, data, held_out):
    x, labels, truth = held_out
    network = toy_network().to(dtype)
    with torch.inference_mode():
        model = cl.attach(network, "1", data)
    assert torch.equal(model(x), network(x.to(dtype)))
    assert accuracy(model.predict(x, truth).logits, labels) > accuracy(model(x), labels)


@pytest.mark.parametrize("where", ["val", "few", "holes"])
def test_scarce_concept_labels_are_enough(where, data, held_out):
    x, labels, truth = held_out
    random = np.random.default_rng(0)
    keep = {
        "val": (data.split == "val")[:, None].repeat(4, 1),
        "few": (random.random((len(data), 1)) < 0.1).repeat(4, 1),
        "holes": random.random((len(data), 4)) < 0.7,
    }[where]
    scarce = toy_data(concepts=data.concept_set.reveal(data.concepts, torch.tensor(keep)))
    model = cl.attach(toy_network(), "1", scarce)
    assert roc_auc_score(truth[:, 0], model.predict(x).concepts[:, 0]) > 0.85
    assert accuracy(model.predict(x, truth).logits, labels) > accuracy(model(x), labels) + 0.03


def test_test_rows_are_never_used(data, made):
    spoilt = data.concepts.clone()
    spoilt[data.split == "test"] = spoilt[data.split == "test"].flip(0)
    model = cl.attach(toy_network(), "1", toy_data(concepts=spoilt))
    torch.testing.assert_close(model.state_dict(), made("attached").state_dict(), atol=0, rtol=0)
    assert model.settings == made("attached").settings


def test_a_timm_network_is_normalised_cut_and_saved_whole(tmp_path):
    torch.manual_seed(0)
    x, labels = torch.rand(40, 3, 32, 32), torch.arange(40) % 2
    data = cl.ConceptData.from_tensors(x, labels, labels[:, None].float())
    network = timm.create_model("test_resnet", num_classes=2).eval()
    torch.save(network.state_dict(), tmp_path / "weights.pt")
    model = cl.attach("timm:test_resnet", "global_pool", data, weights=tmp_path / "weights.pt")
    model.save(tmp_path / "model")
    mean, std = (torch.tensor(network.pretrained_cfg[k])[:, None, None] for k in ("mean", "std"))
    assert model.backbone.cut.traced
    torch.testing.assert_close(cl.load(tmp_path / "model")(x), network((x - mean) / std))
