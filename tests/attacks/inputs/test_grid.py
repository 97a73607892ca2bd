import math

import pytest
import torch
from torch import nn

import conceptlever as cl
from conceptlever.attacks.inputs.grid.one_level import flip_within_one_level

NORMS = [2, math.inf]


def pixel_problem(classes=3):
    """A linear model on 8-bit pixels, some of them black or white."""
    torch.manual_seed(0)
    net = nn.Linear(300, classes).requires_grad_(False)
    x = torch.randint(-20, 276, (12, 300)).clamp(0, 255) / 255
    x = ((x[:1] + 0.3 * (x - x[:1])) * 255).round() / 255
    net.bias -= net(x).mean(0)
    return net, x, net(x).argmax(1)


def assert_is_a_file(change):
    assert torch.equal(change.changed, (change.changed * 255).round().to(torch.uint8) / 255)


def least_levels(net, x, labels):
    """The exact L∞ distance of a linear model, in levels."""
    signs = (net.weight - net.weight[labels][:, None]).sign()
    moved = (x[:, None] + torch.arange(30.0)[:, None, None, None] / 255 * signs).clamp(0, 1)
    return (net(moved).argmax(3) != labels[:, None]).any(2).float().argmax(0)


def test_the_largest_move_of_a_pixel_is_the_exact_number_of_levels():
    net, x, labels = pixel_problem()
    change = cl.smallest_input_change(net, x, labels, math.inf, levels=256, effort=30)
    least = least_levels(net, x, labels)
    assert_is_a_file(change)
    assert (net(change.changed).argmax(1) != labels).all()
    assert torch.equal(change.distance, least / 255)
    assert change.accuracy_at(3 / 255) == float((least > 3).double().mean())


def test_a_change_under_one_level_moves_the_fewest_pixels_that_are_enough():
    net, x, labels = pixel_problem(classes=2)
    x, labels = x[:1], labels[:1]
    towards = net.weight[1 - labels] - net.weight[labels]
    net.bias[labels] -= net(x).diff().abs()[0] - 0.002
    rounded = (cl.smallest_input_change(net, x, labels, effort=10).changed * 255).round() / 255
    assert torch.equal(rounded, x)
    gains = towards.abs() * ((x + towards.sign() / 255).clamp(0, 1) - x).abs()
    fewest = 1 + int((gains.sort(descending=True).values.cumsum(1) <= 0.002).sum())
    change = cl.smallest_input_change(net, x, labels, levels=256, scale=1 / 255, effort=10)
    assert_is_a_file(change)
    assert net(change.changed).argmax(1) != labels
    assert change.delta.count_nonzero() == fewest > 3
    assert float(change.distance) == pytest.approx(math.sqrt(fewest))


@pytest.mark.parametrize("norm", NORMS)
def test_an_input_off_the_grid_is_put_on_it_where_it_may_change(norm):
    net, x, _ = pixel_problem()
    x, free = 0.999 * x, torch.arange(300) < 200
    labels = net(x).argmax(1)
    target = (labels + 1) % 3
    change = cl.smallest_input_change(
        net, x, labels, norm, target=target, mask=free, levels=256, effort=20
    )
    assert torch.equal(net(change.changed).argmax(1), target)
    assert torch.equal(change.changed, ((change.changed * 255).round() / 255).where(free, x))
    assert torch.allclose(change.distance, change.delta.norm(norm, dim=1), rtol=1e-4)


def table_problem():
    """Three columns of yes and no, whole numbers, any number, and a constant."""
    torch.manual_seed(0)
    low, high = torch.tensor([[0, 0, 0, 1, -3, 7], [1, 1, 1, 8, 3, 7.0]])
    levels, scale = torch.tensor([[2, 2, 2, 8, math.inf, 1], [0.5, 0.4, 0.9, 2, 1.5, 0]])
    counts = levels.clamp(max=301).long()
    rows = torch.cartesian_prod(*map(torch.linspace, low, high, counts.tolist()))
    net = nn.Linear(6, 3).requires_grad_(False)
    net.weight /= scale.clamp(min=0.4)
    net.bias -= net(rows).mean(0)
    x = rows[torch.randint(len(rows), (30,))]
    return net, rows, x, {"bounds": (low, high), "levels": levels, "scale": scale}


@pytest.mark.parametrize("norm", NORMS)
def test_a_mixed_table_comes_near_brute_force(norm):
    net, rows, x, limits = table_problem()
    labels, scale = net(x).argmax(1), limits["scale"][:5]
    distances = torch.cdist(x[:, :5] / scale, rows[:, :5] / scale, p=norm)
    least = distances.where(net(rows).argmax(1) != labels[:, None], math.inf).amin(1)
    change = cl.smallest_input_change(net, x, labels, norm, **limits, effort=60)
    # Brute force tries the continuous column in steps of 0.013 scales.
    assert (change.distance >= least - 0.014).all()
    # The greedy choice of columns misses the best one on the odd row.
    assert (change.distance > 1.02 * least).sum() <= 1
    assert (change.distance / least).mean() < 1.01
    assert torch.equal(change.changed[:, :4], change.changed[:, :4].round())
    assert change.delta[:, :4].any()
    assert not change.delta[:, 5].any()


def test_the_search_comes_back_from_where_a_model_saturates():
    linear, _, x, limits = table_problem()
    step, head = nn.Linear(3, 1, bias=False), nn.Linear(1, 2, bias=False)
    step.weight.data, head.weight.data = torch.tensor([[4.0, -4, 0]]), torch.tensor([[1.0], [-1]])
    plain, flat = (
        nn.Sequential(linear, step, head),
        nn.Sequential(linear, step, nn.Softsign(), head),
    )
    least, found = (
        cl.smallest_input_change(net, x, plain(x).argmax(1), **limits, effort=60).distance
        for net in (plain, flat)
    )
    assert (found <= 1.05 * least).float().mean() > 0.9


@pytest.mark.parametrize("on_grid", [True, False])
def test_a_columns_unit_changes_no_distance(on_grid):
    net, _, x, limits = table_problem()
    labels, levels = net(x).argmax(1), limits["levels"] if on_grid else None
    distances = []
    for unit in (torch.ones(6), torch.tensor([1, 1, 1e-3, 100, 1e4, 1])):
        net.weight /= unit
        bounds, scale = tuple(end * unit for end in limits["bounds"]), limits["scale"] * unit
        options = {"levels": levels, "scale": scale, "effort": 20}
        distances.append(cl.smallest_input_change(net, x * unit, labels, 2, bounds, **options))
    assert torch.allclose(distances[0].distance, distances[1].distance, rtol=0.01)


def test_one_level_flips_exactly_the_rows_that_it_can_and_those_leave_the_batch():
    net, x, labels = pixel_problem()
    can = least_levels(net, x, labels) == 1
    sizes = []
    net.register_forward_pre_hook(lambda _, args: sizes.append(len(args[0])))
    change = flip_within_one_level(net, x, labels)
    assert 0 < can.sum() < len(x)
    assert torch.equal(change.distance, torch.where(can, 1 / 255, math.inf))
    assert sizes[-2] == (~can).sum()
    assert_is_a_file(change)


def test_concepts_are_steered_on_the_grid(made, data, held_out):
    x, (low, high) = held_out[0][:4], data.inputs.bounds
    options = {"bounds": (low, high), "levels": 65, "effort": 20}
    changed = cl.steer_concepts(made("cbm"), x, "change", **options).changed
    position = (changed - low) / (high - low) * 64
    assert torch.allclose(position, position.round(), atol=1e-3)
    before, after = (made("cbm").predict(rows).concepts > 0.5 for rows in (x, changed))
    assert (before != after).any(1).all()


@pytest.mark.parametrize(
    ("mistake", "message"),
    [
        ({"levels": 1}, "at least 2"),
        ({"levels": 2.5}, "whole number"),
        ({"levels": math.nan}, "whole number"),
        ({"levels": torch.full((7,), 2)}, "broadcast"),
        ({"levels": 256, "bounds": None}, "finite bounds"),
        ({"scale": -1}, "above 0"),
        ({"scale": math.inf}, "finite"),
    ],
)
def test_mistakes_are_named(mistake, message):
    with pytest.raises(cl.LeverError, match=message):
        cl.smallest_input_change(*pixel_problem(), **mistake)
