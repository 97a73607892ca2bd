import copy
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import numpy as np
import pytest
import timm
import torch
import torchvision
from quick import quick_probes
from sklearn.metrics import roc_auc_score
from torch import nn
from toys import accuracy, toy_data, toy_network, toy_tensors

import conceptlever as cl
from conceptlever.models.backbones.cutting.hooks import run_hooked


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


@pytest.fixture(scope="module")
def reference(data):
    return cl.attach(toy_network(), "0", data)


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
def test_equal_networks_give_equal_levers(run, layer, traced, reference, data, held_out):
    x, labels, truth = held_out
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
@quick_probes()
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
@quick_probes()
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


@pytest.mark.parametrize(
    ("network", "layer"),
    [
        (toy_network, "1"),
        (lambda: nn.Sequential(*toy_network(), nn.LogSoftmax(1)), "1"),
        (lambda: nn.Sequential(toy_network()[:2], nn.Dropout(), toy_network()[2]), "0"),
        (lambda: Odd(lambda net, x: net.last(net.first(x).relu())), "last:input"),
        (lambda: Odd(branching), "act"),
    ],
    ids=["plain", "log-softmax", "nested", "functional", "untraceable"],
)
@quick_probes()
def test_without_a_layer_the_last_hidden_one_is_taken_and_named(
    network, layer, data, held_out, caplog
):
    x = held_out[0]
    model = cl.attach(network(), data=data)
    assert model.backbone.cut.layer == layer
    assert f"reads {layer!r}" in caplog.text
    torch.testing.assert_close(model.encode(x)["z"], toy_network()[:2](x))
    torch.testing.assert_close(model(x), network().eval()(x))


def as_positions(net, x):
    """Three different tokens, of which the first is the toy network's activation."""
    first = net.first(x)
    return net.shape(torch.stack([first, first.flip(1), -first], dim=1))


@pytest.mark.parametrize(
    ("reduce", "pool", "kept"),
    [
        (lambda tokens: tokens[:, 0], "first", {"z"}),
        (lambda tokens: tokens[:, -1], "last", {"z"}),
        (lambda tokens: tokens.mean(1), "mean", {"z"}),
        (lambda tokens: tokens.amax(1), "mean", {"z", "activation"}),
        (lambda tokens: tokens[:, 1:].mean(1), "mean", {"z", "activation"}),
    ],
)
@quick_probes()
def test_tokens_are_read_where_the_head_looks_and_kept_only_if_needed(
    reduce, pool, kept, data, held_out
):
    x, network = held_out[0], Odd(lambda net, x: net.last(reduce(as_positions(net, x))))
    model = cl.attach(network, "shape", data)
    assert (model.backbone.cut.pool, set(model.encode(x))) == (pool, kept)
    torch.testing.assert_close(model(x), network(x))
    if kept == {"z"}:
        torch.testing.assert_close(model.encode(x)["z"], reduce(as_positions(network, x)))


def test_a_hook_does_not_reach_another_threads_pass(held_out):
    x, network = held_out[0], toy_network()
    with ThreadPoolExecutor(1) as pool:
        other = run_hooked(network, "1", lambda: pool.submit(network, x).result(), torch.zeros_like)
    assert torch.equal(other, network(x))


def test_scaled_logits_and_autocast_give_the_same_probe(data, made):
    network = toy_network()
    network[2].weight.data *= 1e4
    network[2].bias.data *= 1e4
    with torch.no_grad(), torch.autocast("cpu", torch.bfloat16):
        model = cl.attach(network, "1", data)
    assert model.backbone.cut.traced
    torch.testing.assert_close(model.probe.state_dict(), made("attached").probe.state_dict())


@quick_probes()
def test_a_network_whose_logits_are_tiny_is_not_cut_across_a_skip(data):
    network = Odd(lambda net, x: 1e-8 * (plain(net, x) + x[:, :3]))
    assert not cl.attach(network, "first", data).backbone.cut.traced


def test_data_must_be_given_and_statistics_must_fit(data):
    with pytest.raises(cl.LeverError, match="data=data"):
        cl.attach(toy_network(), data)
    with pytest.raises(cl.LeverError, match="8 channels, but there are 2 means"):
        cl.attach(toy_network(), "1", data, normalise=([0, 0], [1, 1]))


@pytest.fixture
def noise():
    torch.manual_seed(0)
    x, labels = torch.rand(20, 3, 32, 32), torch.arange(20) % 2
    with quick_probes():
        yield cl.ConceptData.from_tensors(x, labels, labels[:, None].float())


def published(name):
    library, _, name = name.partition(":")
    make = timm.create_model if library == "timm" else torchvision.models.get_model
    return make(name, num_classes=2).eval()


@pytest.mark.parametrize(
    ("name", "layer", "mean", "std"),
    [
        ("timm:test_resnet", "global_pool", [0.5] * 3, [0.5] * 3),
        ("timm:test_resnet", "layer4", [0.5] * 3, [0.5] * 3),
        ("torchvision:shufflenet_v2_x0_5", None, [0.485, 0.456, 0.406], [0.229, 0.224, 0.225]),
    ],
)
def test_a_named_network_is_normalised_cut_and_saved_whole(name, layer, mean, std, noise, tmp_path):
    network, x = published(name), noise.inputs.values
    torch.save(network.state_dict(), tmp_path / "weights.pt")
    with pytest.raises(cl.LeverError, match="needs weights="):
        cl.attach(name, layer, noise)
    cl.attach(name, layer, noise, weights=tmp_path / "weights.pt").save(tmp_path / "model")
    model, (mean, std) = cl.load(tmp_path / "model"), torch.tensor([mean, std])[..., None, None]
    assert set(model.encode(x)) == {"z"}
    torch.testing.assert_close(model(x), network((x - mean) / std))


@pytest.mark.parametrize("name", ["timm:test_resnet", "torchvision:shufflenet_v2_x0_5"])
def test_a_librarys_instance_takes_raw_pixels_and_is_saved_whole(name, noise, tmp_path):
    network, x = published(name), noise.inputs.values
    cl.attach(network, data=noise).save(tmp_path / "model")
    torch.testing.assert_close(cl.load(tmp_path / "model")(x), network(x))


def test_an_altered_instance_is_not_taken_for_the_librarys(noise, tmp_path):
    network, x = published("timm:test_resnet"), noise.inputs.values
    network.act1 = nn.Tanh()
    cl.attach(network, data=noise).save(tmp_path / "model")
    with pytest.raises(cl.LeverError, match="network="):
        cl.load(tmp_path / "model")
    torch.testing.assert_close(cl.load(tmp_path / "model", network=network)(x), network(x))


@pytest.mark.parametrize(("layer", "pool"), [(None, "mean"), ("norm", "first")])
def test_a_timm_transformer_keeps_one_vector(layer, pool, noise):
    network, x = timm.create_model("test_vit", num_classes=2, img_size=32), noise.inputs.values
    model = cl.attach(network.eval(), layer, noise)
    assert (model.backbone.cut.pool, set(model.encode(x))) == (pool, {"z"})
    torch.testing.assert_close(model(x), network(x))
