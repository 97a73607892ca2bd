"""Networks as they are found in a running training script."""

from collections import OrderedDict

import pytest
import torch
from torch import nn
from torch.nn.utils import parametrizations, prune

import conceptlever as cl
from conceptlever.models.backbones.backbone import SUGGESTED, make_backbone
from conceptlever.models.backbones.cutting.hooks import activation_at
from conceptlever.models.io.networks import open_network, own_backbone
from conceptlever.models.kinds.probed import ProbedModel
from conceptlever.runtime.isolation import working_copy

pytestmark = pytest.mark.filterwarnings("ignore:.*(weight_norm|torch.jit)")

X = torch.rand(12, 3, 8, 8, generator=torch.Generator().manual_seed(0))
LABELS = torch.arange(12) % 2
DATA = cl.ConceptData.from_tensors(X, LABELS, torch.stack([LABELS, 1 - LABELS], 1))


class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.body = nn.Sequential(nn.Conv2d(3, 4, 3), nn.Tanh(), nn.AdaptiveAvgPool2d(1))
        self.fc = nn.Linear(4, 2)
        nn.init.constant_(self.fc.bias, -1)  # so that no one takes its logits for probabilities

    def forward(self, x):
        return self.fc(self.body(x).flatten(1))


class Keeps(Net):
    def forward(self, x):
        self.features = self.body(x).flatten(1)
        self.kept = {"all": [self.features]}
        return self.fc(self.features)


class Squeezes(Net):
    def forward(self, x):
        return self.fc(self.body(x).squeeze())


def changed(change):
    net = Net()
    change(net.body[0])
    change(net.fc)
    return net


def with_compiled_parts():
    net = Net()
    net.body = torch.compile(net.body, backend="eager")
    net.forward = torch.compile(net.forward, backend="eager")
    return net


NETWORKS = {
    "compiled": lambda: torch.compile(nn.DataParallel(Net()), backend="eager"),
    "compiled parts": with_compiled_parts,
    "pruned": lambda: changed(lambda layer: prune.l1_unstructured(layer, "weight", 0.3)),
    "weight norm": lambda: changed(nn.utils.weight_norm),
    "parametrised weight norm": lambda: changed(parametrizations.weight_norm),
    "spectral norm": lambda: changed(nn.utils.spectral_norm),
    "parametrised spectral norm": lambda: changed(parametrizations.spectral_norm),
    "keeps a tensor": Keeps,
    "squeezes": Squeezes,
}


def probed(net, layer=SUGGESTED):
    """What `attach` makes, without the time that fitting the probe takes."""
    return ProbedModel(DATA.schema, make_backbone(net, X[:4], layer)).eval()


def logits_of(net):
    with torch.compiler.set_stance("force_eager"):
        net(X)  # in training mode, as a script leaves it
        return net.eval()(X)


@pytest.mark.parametrize("kind", NETWORKS)
def test_a_live_network_keeps_its_logits_through_attaching_and_saving(kind, tmp_path):
    torch.manual_seed(0)
    expected = logits_of(net := NETWORKS[kind]())
    model = probed(open_network(net, DATA, 2).module)
    with torch.no_grad():
        for parameter in net.parameters():
            parameter.zero_()
    model.save(tmp_path / "model")
    for ours in (working_copy(model), cl.load(tmp_path / "model", network=NETWORKS[kind]())):
        assert torch.allclose(ours(X), expected, atol=1e-6)
        assert torch.allclose(ours(X[:1]), expected[:1], atol=1e-6)


@pytest.mark.parametrize("kind", ["compiled", "pruned", "squeezes"])
def test_a_live_network_is_a_predictor_a_head_or_a_backbone(kind, tmp_path):
    def head():
        return nn.DataParallel(prune.l1_unstructured(nn.Linear(2, 2), "weight", 1))

    torch.manual_seed(0)
    concepts, theirs = logits_of(net := NETWORKS[kind]()), head()
    cl.wrap(net, theirs, DATA).save(tmp_path / "model")
    model = cl.load(tmp_path / "model", network=nn.Sequential(NETWORKS[kind](), head()))
    weight, _ = model.affine_head(model.encode(X))
    assert torch.equal(weight, theirs.module.weight)
    assert torch.allclose(model(X[:1]), theirs(concepts[:1].sigmoid()), atol=1e-6)
    backbone, _ = own_backbone(net, DATA, "linear", None, None)
    assert torch.allclose(backbone(X[:1])["z"], concepts[:1], atol=1e-6)


def test_one_row_is_attacked_through_a_squeeze_as_without_it():
    torch.manual_seed(0)
    plain, squeezes = Net(), Squeezes()
    squeezes.load_state_dict(plain.state_dict())
    x, label = X[:1], plain(X[:1]).argmax(1)
    ours, theirs = (
        cl.smallest_input_change(net, x, label, bounds=None, effort=10) for net in (squeezes, plain)
    )
    assert list(ours.status) == ["solved"]
    assert torch.allclose(ours.distance, theirs.distance, rtol=1e-3)


def test_a_layer_may_be_named_with_its_wrapper_and_older_folders_still_load(tmp_path):
    net = nn.DataParallel(Net())
    assert probed(open_network(net, DATA, 2).module, "module.body").backbone.cut.layer == "body"
    probed(net, "module.body").save(tmp_path / "model")
    loaded = cl.load(tmp_path / "model", network=nn.DataParallel(Net()))
    assert torch.allclose(loaded(X), net(X), atol=1e-6)


def test_torchscript_is_refused_only_where_a_layer_inside_it_is_needed():
    scripted = torch.jit.script(net := Net())
    for layer in (None, "body"):
        with pytest.raises(cl.LeverError, match="TorchScript"):
            cl.attach(scripted, layer, DATA)
    outer = nn.Sequential(scripted, head := nn.Linear(2, 2))
    assert torch.allclose(probed(working_copy(outer))(X), head(net(X)), atol=1e-6)


class Permute(nn.Module):
    def __init__(self, *order):
        super().__init__()
        self.order = order

    def forward(self, x):
        return x.permute(*self.order).contiguous()


@pytest.mark.parametrize(("channels", "stride"), [(5, 2), (5, 8), (4, 2)])
def test_feature_maps_are_pooled_over_their_positions(channels, stride, tmp_path):
    """Also at a single position, and with as many channels as rows and columns."""
    torch.manual_seed(0)
    layers = OrderedDict(
        conv=nn.Conv2d(3, channels, stride, stride),
        last=Permute(0, 2, 3, 1),
        mlp=nn.Linear(channels, channels),
        first=Permute(0, 3, 1, 2),
        head=nn.Sequential(nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(channels, 2)),
    )
    net = nn.Sequential(layers)
    for layer, axes in {"conv": (2, 3), "last": (1, 2), "mlp": (1, 2), "first": (2, 3)}.items():
        model = probed(net, layer)
        state = model.encode(X)
        assert torch.allclose(state["z"], activation_at(net, layer, lambda: net(X)).mean(axes))
        assert torch.allclose(model.decide(state), net(X), atol=1e-6)
    backbone, _ = own_backbone(net[:3], DATA, "linear", None, None)
    ProbedModel(DATA.schema, backbone).save(tmp_path / "model")
    loaded = cl.load(tmp_path / "model", network=net[:3])
    assert torch.allclose(loaded.encode(X)["z"], net[:3](X).mean((1, 2)), atol=1e-6)


def test_an_rnn_after_the_cut_is_differentiated_without_cudnn():
    class Recurrent(nn.Module):
        def __init__(self):
            super().__init__()
            self.embed, self.rnn = nn.Linear(8, 4), nn.GRU(4, 2, batch_first=True)

        def forward(self, x):
            return self.rnn(self.embed(x[:, 0]))[0][:, -1]

    net, seen = Recurrent(), []
    net.rnn.register_forward_pre_hook(
        lambda *_: seen.append((torch.is_grad_enabled(), torch.backends.cudnn.enabled))
    )
    probed(net, "embed")(X)
    assert seen.count((True, False)) == 2
    assert (True, True) not in seen
