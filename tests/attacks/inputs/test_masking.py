import math

import numpy as np
import pytest
import torch
from torch import nn

import conceptlever as cl
from conceptlever.attacks.inputs.grid.one_level import flip_within_one_level
from conceptlever.attacks.inputs.masking.probe import hides_gradient
from conceptlever.attacks.inputs.masking.straight_through import straight_through
from conceptlever.attacks.inputs.smallest_change import class_goal
from conceptlever.attacks.inputs.threat import Threat

COLUMNS = torch.arange(40)


class Step(nn.Module):
    def __init__(self, function):
        super().__init__()
        self.function = function

    def forward(self, x):
        return self.function(x)


def rounded(x):
    return (x * 255).round() / 255


def partly_rounded(x):
    x[:, :28] = rounded(x[:, :28])
    return x


def shuffled_in_numpy(x):
    """What leaves torch looks nothing like what comes back."""
    return torch.from_numpy(np.roll(x.roll(1, 1).numpy(), -1, 1))


BRIDGED = {
    "round": rounded,
    "part": partly_rounded,
    "in place": lambda x: x.mul(255).round_().div_(255),
    "cast": lambda x: (x * 255 + 0.5).to(torch.uint8) / 255,
    "floor division": lambda x: (x * 255 + 0.5) // 1 / 255,
    "detach": lambda x: torch.cat([x[:, :28].detach(), x[:, 28:]], 1),
    "numpy": lambda x: torch.from_numpy(np.round(x.numpy() * 255) / 255),
}


def problem():
    torch.manual_seed(0)
    net, x = nn.Linear(40, 3), torch.randint(256, (8, 40)) / 255
    return net, x, net(x).argmax(1)


def is_hidden(net, x, surrogate=lambda goal: goal, bounds=(0, 1), **limits):
    threat = Threat.of(net, x, 2, bounds, **limits)
    goal, _ = class_goal(net, threat, net(x.clone()).argmax(1))
    return hides_gradient(surrogate(goal), threat, torch.arange(len(x)))


@pytest.mark.parametrize("name", BRIDGED)
def test_a_hidden_gradient_is_noticed_and_restored(name):
    linear, x, _ = problem()
    net = nn.Sequential(Step(BRIDGED[name]), linear)
    assert is_hidden(net, x)
    assert not is_hidden(net, x, straight_through)


@pytest.mark.parametrize(
    ("step", "norm"), [(rounded, math.inf), (partly_rounded, 2), (shuffled_in_numpy, 2)]
)
def test_hiding_the_gradient_gains_no_distance(step, norm):
    linear, x, labels = problem()
    net = nn.Sequential(Step(step), linear)
    plain, hidden = (cl.smallest_input_change(n, x, labels, norm, effort=30) for n in (linear, net))
    assert (hidden.distance <= 1.03 * plain.distance + 1 / 255).all()
    assert (net(hidden.changed).argmax(1) != labels).all()


def test_rounding_does_not_stop_the_attack_of_one_level():
    linear, x, _ = problem()
    x = rounded(0.5 + 0.1 * (x - 0.5))
    linear.bias.data -= linear(x).mean(0).detach()
    net, labels = nn.Sequential(Step(rounded), linear), linear(x).argmax(1)
    plain, hidden = (flip_within_one_level(n, x, labels).distance for n in (linear, net))
    assert plain.isfinite().any()
    assert torch.equal(hidden, plain)


def test_one_threshold_is_noticed_unless_its_column_is_locked():
    linear, x, _ = problem()
    net = nn.Sequential(Step(lambda x: x.where(COLUMNS > 0, 5.0 * (x > 0.5))), linear)
    assert is_hidden(net, x)
    assert not is_hidden(net, x, mask=COLUMNS > 0)


@pytest.mark.parametrize("limits", [{}, {"levels": 2}, {"levels": 256, "scale": COLUMNS}])
def test_honest_networks_raise_no_alarm(limits):
    linear, x, _ = problem()
    pooled = [nn.Unflatten(1, (1, 5, 8)), nn.Conv2d(1, 2, 1), nn.ReLU(), nn.MaxPool2d(4)]
    for layers in (
        [Step(lambda x: x * (COLUMNS < 5)), linear],
        [*pooled, nn.Flatten(), nn.Linear(4, 3)],
        [nn.Linear(40, 40), Step(lambda h: (50 * h).sigmoid()), linear],
        [Step(lambda x: x + (rounded(x) - x).detach()), linear],
    ):
        assert not is_hidden(nn.Sequential(*layers), x, **limits)


def test_a_hard_bottleneck_raises_no_alarm(made, data, held_out):
    model = made("hard")
    assert not is_hidden(model, held_out[0], bounds=data.inputs.bounds)
    assert model.settings["hard"]
