import copy
import ctypes
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import timm
import torch
from scipy import stats
from torch import nn

import conceptlever as cl
from conceptlever.certificates.concept_bound import concept_lipschitz
from conceptlever.certificates.lipschitz import jacobian_norms, lipschitz_bound
from conceptlever.certificates.smoothing import certify_smoothed


def half_space():
    net = nn.Linear(4, 1)
    net.weight.data, net.bias.data = torch.tensor([[3.0, 0, 0, 0]]), torch.zeros(1)
    return net


def test_smoothing_a_half_space_certifies_nearly_its_distance_and_never_more():
    x = torch.zeros(4, 4)
    x[:, 0] = torch.tensor([0.3, -0.6, 0, 50])
    smoothed = certify_smoothed(half_space(), x, 0.5, samples=20_000)
    assert smoothed.prediction.tolist() == [1, 0, -1, 1]
    assert smoothed.status.tolist() == ["solved", "solved", "not_found", "solved"]
    assert (smoothed.radius <= x[:, 0].abs()).all()
    largest = 0.5 * stats.norm.ppf(0.001 ** (1 / 20_000))
    assert smoothed.radius.tolist() == pytest.approx([0.3, 0.6, 0, largest], abs=0.04)


def test_certificates_are_wrong_no_more_often_than_alpha():
    x = torch.zeros(1000, 4)
    x[:, 0] = 0.2
    wrong = certify_smoothed(half_space(), x, 0.5, samples=200, alpha=0.1).radius > 0.2
    assert 0.04 < wrong.float().mean() < 0.125


def test_smoothing_needs_noise():
    with pytest.raises(cl.LeverError, match="sigma"):
        certify_smoothed(half_space(), torch.zeros(1, 4), 0)


def test_a_linear_map_has_its_spectral_norm():
    torch.manual_seed(0)
    net, x = nn.Linear(6, 4), torch.rand(3, 6)
    norm = torch.linalg.matrix_norm(net.weight.detach(), 2)
    assert lipschitz_bound(net, x[:1]) == pytest.approx(float(norm), rel=1e-5)
    assert torch.allclose(jacobian_norms(net, x, rounds=30), norm, rtol=0.01)


def test_a_columns_unit_does_not_change_the_bound():
    torch.manual_seed(0)
    net, x, scale = nn.Linear(3, 2), torch.rand(1, 3), torch.tensor([1.0, 1e4, 1e-3])

    def standardising(x):
        return net((x.clone() - 1) / scale)

    assert lipschitz_bound(standardising, x, scale) == pytest.approx(lipschitz_bound(net, x))
    only_first = lipschitz_bound(net, x, torch.tensor([2.0, 0, 0]))
    assert only_first == pytest.approx(2 * float(net.weight.detach()[:, 0].norm()))


def scaled_batch_norm():
    layer = nn.BatchNorm2d(2).eval()
    layer.running_var.fill_(0.01)
    layer.weight.data.fill_(-3)
    return layer


def ones_convolution(**options):
    layer = nn.Conv2d(2, 2, 3, padding=1, **options)
    layer.weight.data.fill_(1)
    return layer


def through_a_view(x):
    x = x.clone()
    x[:, :1].mul_(0.01)
    return x


def summed_in_place(x):
    y = x.clone()
    alias = y.view(1, -1)
    y += 2 * x
    return alias


@pytest.mark.parametrize(
    "function",
    [
        ones_convolution(),
        ones_convolution(stride=2),
        ones_convolution(stride=2, dilation=2, groups=2),
        scaled_batch_norm(),
        nn.MaxPool2d(3, 1, 1),
        nn.AvgPool2d(2),
        nn.AdaptiveAvgPool2d(1),
        nn.LeakyReLU(3.0),
        nn.SiLU(),
        nn.GELU(),
        torch.sigmoid,
        lambda x: x + x.relu(),
        lambda x: x[:, :1] + torch.zeros(1, 9, 1, 1),
        lambda x: torch.cat([x, x / 0.5], 1),
        through_a_view,
        lambda x: (x * torch.arange(8)).transpose(2, 3) * torch.arange(8, 0, -1),
        summed_in_place,
    ],
)
def test_no_jacobian_exceeds_the_proven_bound(function):
    torch.manual_seed(0)
    x = 2 * torch.randn(1, 2, 8, 8)
    jacobian = torch.autograd.functional.jacobian(function, x).reshape(-1, x.numel())
    norm = float(torch.linalg.matrix_norm(jacobian, 2))
    assert norm * (1 - 1e-5) <= lipschitz_bound(function, x) <= 3 * norm


@pytest.mark.parametrize(
    "function",
    [
        lambda x: x * x,
        lambda x: 1 / x,
        lambda x: x.round(),
        lambda x: x if x.sum() > 0 else -x,
        lambda x: x + torch.randn(4),
        lambda x: torch.add(x, x, alpha=9),
        lambda x: x + x.long(),
        nn.LayerNorm(4),
    ],
)
def test_what_has_no_known_bound_is_not_proven(function):
    assert lipschitz_bound(function, torch.rand(1, 4)) is None


class Steep(torch.autograd.Function):
    """Its backward pass hides its slope."""

    @staticmethod
    def forward(context, x, function):
        return function(x)

    @staticmethod
    def backward(context, gradient):
        return 0 * gradient, None


def without_gradient(x):
    with torch.no_grad():
        return 5 * x


def hooked(hook):
    layer = nn.Identity()
    layer.register_forward_hook(lambda module, inputs, output: hook(output))
    return layer


@pytest.mark.parametrize(
    "branch",
    [
        lambda x: 5 * x.detach(),
        lambda x: 5 * x.data,
        without_gradient,
        lambda x: Steep.apply(x, without_gradient),
        hooked(without_gradient),
    ],
)
def test_a_branch_without_gradients_counts_in_the_bound(branch):
    assert lipschitz_bound(lambda x: x / 100 + branch(x), torch.rand(1, 4)) == pytest.approx(5.01)


def through_numpy(x):
    return torch.from_numpy(5 * x.detach().numpy())


def in_a_thread(function, x):
    with ThreadPoolExecutor(1) as pool:
        return pool.submit(function, x).result()


def overwritten_in_a_thread(x):
    y = x.clone()
    in_a_thread(lambda y: y.data.mul_(500), y)
    return y


@pytest.mark.parametrize(
    "branch",
    [
        through_numpy,
        hooked(through_numpy),
        lambda x: Steep.apply(x, through_numpy),
        lambda x: torch.tensor(x.tolist()),
        lambda x: torch.tensor([x[0, 0]]),
        lambda x: x[0, 0].item(),
        lambda x: float(np.from_dlpack(x)[0, 0]),
        lambda x: ctypes.c_float.from_address(x.data_ptr()).value,
        lambda x: x if x.numpy().max() < 1e9 else -x,
        lambda x: x if len(x[x > 1e9]) == 0 else -x,
        lambda x: in_a_thread(torch.neg, x),
        overwritten_in_a_thread,
    ],
)
def test_values_that_leave_torch_void_the_proof(branch):
    assert lipschitz_bound(lambda x: x / 100 + branch(x), torch.rand(1, 4)) is None


@pytest.mark.parametrize("part", ["backbone", "head", "read"])
def test_a_model_with_a_hidden_part_gets_no_certificate(made, held_out, part):
    model, x = copy.deepcopy(made("cbm")), held_out[0]
    assert concept_lipschitz(model, x, model.encode(x)) > 0
    if part == "backbone":
        model.probe.register_forward_hook(lambda _, inputs, out: out + through_numpy(out))
    elif part == "head":
        model.head.register_forward_hook(lambda _, inputs, out: out + inputs[0][:, :3].sin())
    else:
        model.concept_logits = lambda state: state["concept_logits"] / 100
    assert concept_lipschitz(model, x, model.encode(x)) is None


def test_a_residual_network_has_a_bound():
    net, x = timm.create_model("test_resnet").eval(), torch.rand(1, 3, 32, 32)
    assert lipschitz_bound(net, x) > jacobian_norms(net, x)
