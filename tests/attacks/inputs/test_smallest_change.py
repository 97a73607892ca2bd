import copy
import math
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from scipy.optimize import linprog
from torch import nn

import conceptlever as cl
from conceptlever.attacks.inputs import attack
from conceptlever.attacks.inputs.apgd import apgd
from conceptlever.attacks.inputs.ddn import ddn
from conceptlever.attacks.inputs.fmn import fmn
from conceptlever.attacks.inputs.goals import untargeted_margins
from conceptlever.attacks.inputs.smallest_change import smallest_input_change

NORMS = [2, math.inf]


class Then(nn.Module):
    """A network, and a function of its output."""

    def __init__(self, net, after, before=lambda x: x):
        super().__init__()
        self.net, self.after, self.before = net, after, before

    def forward(self, x):
        return self.after(self.net(self.before(x)))


def linear_problem(classes=5, width=12, rows=10):
    """Half of the rows have entries on the walls of the box."""
    torch.manual_seed(classes)
    net, x = nn.Linear(width, classes), torch.rand(rows, width)
    net.weight.data *= torch.rand(classes, 1) + 0.5
    x[::2] = (2 * x[::2] - 0.6).clamp(0, 1)
    return net, x, net(x).argmax(1)


def exact(net, x, norm, target=None):
    weight, bias, x = net.weight.detach().double(), net.bias.detach().double(), x.double()
    if norm == 2:
        return cl.smallest_flip(weight, bias, x, target).distance.float()
    eye, ones, least = np.eye(x.shape[1]), np.ones((x.shape[1], 1)), []
    for row, logits in enumerate(x @ weight.T + bias):
        own, classes, found = int(logits.argmax()), set(range(len(bias))), [math.inf]
        for k in classes - {own} if target is None else [int(target[row])]:
            beaten = [own] if target is None else list(classes - {k})
            leads = np.c_[weight[beaten] - weight[k], np.zeros(len(beaten))]
            program = linprog(
                [0] * len(eye) + [1],
                np.block([[leads], [eye, -ones], [-eye, -ones]]),
                np.r_[logits[k] - logits[beaten], np.zeros(2 * len(eye))],
                bounds=[(-v, 1 - v) for v in x[row].tolist()] + [(0, None)],
            )
            found += [program.fun] * program.success
        least.append(min(found))
    return torch.tensor(least)


def assert_near(distance, least, slack=0.02):
    assert least.isfinite().any()
    assert (distance >= least * (1 - 1e-4)).all()
    assert (distance <= least * (1 + slack)).all()


def change_of(net, x, labels, *args, effort=30, **options):
    return smallest_input_change(net, x, labels, *args, effort=effort, **options)


@pytest.mark.parametrize("norm", NORMS)
@pytest.mark.parametrize("classes", [2, 3, 12])
def test_a_linear_model_gives_the_exact_distance(classes, norm):
    net, x, labels = linear_problem(classes, rows=6)
    change = change_of(net, x, labels, norm, effort=200 if classes > 4 else 40)
    assert_near(change.distance, exact(net, x, norm))
    solved = change.distance.isfinite()
    assert all(net(change.changed[i]).argmax() != labels[i] for i in solved.nonzero()[:, 0])
    assert ((change.changed >= 0) & (change.changed <= 1)).all()
    assert torch.allclose(change.delta.norm(norm, dim=1)[solved], change.distance[solved])


@pytest.mark.parametrize("norm", NORMS)
def test_a_target_is_reached_at_the_exact_distance(norm):
    net, x, labels = linear_problem()
    target = (labels + 1) % 5
    change = change_of(net, x, labels, norm, target=target, effort=200)
    assert_near(change.distance, exact(net, x, norm, target))
    assert torch.equal(net(change.changed).argmax(1) == target, change.distance.isfinite())


@pytest.mark.parametrize("norm", NORMS)
def test_the_scale_of_the_logits_changes_nothing(norm):
    net, x, labels = linear_problem()
    least = exact(net, x, norm)
    for scale in (1e4, 1e-4):
        scaled = Then(net, lambda logits, scale=scale: scale * logits)
        assert_near(change_of(scaled, x, labels, norm, effort=40).distance, least)


@pytest.mark.parametrize(
    ("method", "norm"), [(ddn, 2), (fmn, 2), (fmn, math.inf), (apgd, 2), (apgd, math.inf)]
)
def test_each_published_attack_comes_near_by_itself(method, norm):
    net, x, labels = linear_problem(classes=2)
    threat = attack.Threat.of(net, x, norm, (0, 1))
    search = threat.search(
        lambda at, rows: untargeted_margins(net(at), labels[rows]), torch.arange(len(x))
    )
    candidate = [torch.zeros(len(x), 1, dtype=torch.long)] * (method is apgd)
    method(search, 100, *candidate)
    assert_near(search.distance[:, 0], exact(net, x, norm), slack=0.1)


@pytest.mark.parametrize("norm", NORMS)
def test_the_random_search_needs_no_gradient(norm):
    net, x, labels = linear_problem(classes=3)
    flat = Then(net, torch.Tensor.detach)
    distance = change_of(flat, x, labels, norm, effort=400, gradients=False).distance
    least = exact(net, x, norm)
    assert_near(distance, least, slack=math.inf)
    assert (distance / least).nanmedian() < 1.5
    assert change_of(flat, x, labels, norm).distance.isfinite().sum() >= len(x) - 1


def test_saturated_sigmoids_do_not_pass_for_robustness():
    net, x, labels = linear_problem(classes=3)
    steep = Then(net, lambda logits: (1e3 * logits).softmax(1))
    assert (change_of(steep, x, labels, effort=200).distance / exact(net, x, 2)).nanmedian() < 1.5


def test_rows_wrong_already_and_never_flipped_have_their_own_status():
    net, x, labels = linear_problem()
    labels[0] = (labels[0] + 1) % 5
    mask = torch.ones_like(x, dtype=torch.bool)
    mask[1] = False
    change = change_of(net, x, labels, mask=mask, effort=40)
    assert change.status[:3].tolist() == ["already", "not_found", "solved"]
    assert change.distance[:2].tolist() == [0, math.inf]
    assert torch.equal(change.changed[:2], x[:2])
    assert_near(change.distance[2:], exact(net, x[2:], 2))
    assert change.accuracy_at(0) == 0.9
    assert change.accuracy_at(100) == 0.1


def test_a_mask_confines_the_change():
    net, x, labels = linear_problem(classes=3)
    free = torch.arange(12) < 7
    change = change_of(net, x, labels, mask=free)
    assert not change.delta[:, ~free].any()
    bias = (x[:, ~free] @ net.weight[:, ~free].T + net.bias).detach()
    assert_near(change.distance, cl.smallest_flip(net.weight[:, free], bias, x[:, free]).distance)


@pytest.mark.parametrize("bounds", [None, (torch.full((12,), -1e6), 1e6)])
def test_a_table_in_any_units_needs_no_box(bounds):
    net, x, _ = linear_problem()
    x = 1000 * x - 300
    least = cl.smallest_flip(net.weight, net.bias, x, bounds=None).distance
    assert_near(change_of(net, x, net(x).argmax(1), 2, bounds, effort=40).distance, least)


@pytest.mark.parametrize(
    "wrap",
    [
        lambda logits: (logits, None),
        lambda logits: {"logits": logits},
        lambda logits: SimpleNamespace(logits=logits),
        lambda logits: logits[:, 1] - logits[:, 0],
        lambda logits: logits[:, 1:] - logits[:, :1],
    ],
)
def test_any_form_of_output_gives_the_same_distance(wrap):
    net, x, _ = linear_problem(classes=2)
    net.bias.data[1] -= (net(x)[:, 1] - net(x)[:, 0]).mean().item()
    labels = net(x).argmax(1)
    assert set(labels.tolist()) == {0, 1}
    assert_near(change_of(Then(net, wrap), x, labels, effort=10).distance, exact(net, x, 2))


def small_network():
    torch.manual_seed(0)
    layers = [nn.Conv2d(1, 4, 3), nn.BatchNorm2d(4), nn.ReLU(inplace=True), nn.Dropout(0.5)]
    net, x = nn.Sequential(*layers, nn.Flatten(), nn.Linear(64, 3)), torch.rand(8, 1, 6, 6)
    return net, x, net.eval()(x).argmax(1)


def test_the_network_and_the_inputs_are_left_as_found():
    net, x, labels = small_network()
    wanted = change_of(net, x, labels).distance
    net.train()
    net[0].eval().requires_grad_(False)
    state, random, given = copy.deepcopy(net.state_dict()), torch.get_rng_state(), x.clone()
    in_place = Then(net, lambda logits: logits, before=lambda x: x.mul_(2).div_(2).add_(0))
    assert torch.equal(change_of(in_place, x, labels).distance, wanted)
    with pytest.raises(ZeroDivisionError):
        change_of(Then(net, lambda logits: 1 / 0), x, labels)
    assert [layer.training for layer in net] == [False] + [True] * 5
    assert all(torch.equal(value, state[name]) for name, value in net.state_dict().items())
    assert all(p.grad is None for p in net.parameters())
    assert [p.requires_grad for p in net.parameters()] == [False] * 2 + [True] * 4
    assert torch.equal(torch.get_rng_state(), random)
    assert torch.equal(x, given)


def test_the_callers_mode_changes_nothing():
    net, x, labels = small_network()
    wanted = change_of(net, x, labels, effort=10).distance
    for mode in (torch.no_grad(), torch.inference_mode(), torch.autocast("cpu", torch.bfloat16)):
        with mode:
            found = change_of(copy.deepcopy(net), x.clone(), labels.clone(), effort=10).distance
        assert torch.equal(found, wanted)


def test_batches_change_nothing(monkeypatch):
    net, x, labels = small_network()
    wanted = change_of(net, x, labels).distance
    monkeypatch.setattr("conceptlever.runtime.blocks.PASS_ROWS", 3)
    assert torch.allclose(change_of(net, x.numpy(), labels.numpy()).distance, wanted, rtol=0.02)


def test_the_effort_is_the_number_of_passes():
    net, x, labels = small_network()
    for effort in (10, 200):
        calls = []
        change_of(
            Then(net, lambda out, calls=calls: calls.append(1) or out), x, labels, effort=effort
        )
        # One more pass finds the classes, one verifies, and two try the network on a single row.
        # Up to five test the gradient.
        assert effort * 0.8 <= len(calls) <= effort + 9


def test_double_precision_works_and_half_is_refused():
    net, x, labels = linear_problem()
    assert_near(change_of(net.double(), x.double(), labels, effort=40).distance, exact(net, x, 2))
    for dtype in (torch.float16, torch.bfloat16):
        with pytest.raises(cl.LeverError, match="float32"):
            change_of(net.float(), x.to(dtype), labels)
        with pytest.raises(cl.LeverError, match="float32"):
            change_of(copy.deepcopy(net).to(dtype), x, labels)


@pytest.mark.parametrize(
    ("mistake", "message"),
    [
        ({"x": torch.linspace(-2.5, 3, 12).expand(10, -1)}, "from -2.5 to 3"),
        ({"x": torch.full((10, 12), torch.nan)}, "NaN"),
        ({"x": torch.ones(10, 12, dtype=torch.uint8)}, "uint8"),
        ({"x": ["some text"]}, "array of numbers"),
        ({"x": torch.ones(10, 11)}, "fails on"),
        ({"labels": torch.zeros(3)}, "3 entries"),
        ({"target": 5}, "from 0 to 4"),
        ({"norm": 1}, "norm"),
        ({"mask": torch.ones(5)}, "mask"),
        ({"effort": 0}, "effort"),
        ({"device": "nowhere"}, "device='nowhere'"),
    ],
)
def test_mistakes_are_named(mistake, message):
    net, x, labels = linear_problem()
    with pytest.raises(cl.LeverError, match=message):
        smallest_input_change(**{"net": net, "x": x, "labels": labels} | mistake)


def test_no_longer_than_foolbox_at_equal_passes(made, data, held_out):
    foolbox = pytest.importorskip("foolbox")
    net, (x, labels, _) = copy.deepcopy(made("cbm")), held_out
    right = net(x).argmax(1) == labels
    x, labels, bounds = x[right][:60], labels[right][:60], data.inputs.bounds
    ours = change_of(net, x, labels, 2, bounds, effort=60).distance
    for peer in (foolbox.attacks.DDNAttack(steps=60), foolbox.attacks.L2DeepFoolAttack(steps=20)):
        wrapped = foolbox.PyTorchModel(net, bounds, device="cpu")
        changed, _, worked = peer(wrapped, x, labels, epsilons=None)
        assert ours.median() <= (changed - x).norm(dim=1).where(worked, torch.inf).median()
