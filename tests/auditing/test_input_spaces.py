"""Images are attacked as files and tables as tables. Linear models give the known answers."""

import base64
import copy
import io
import math
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
import torch
from PIL import Image
from torch import nn

import conceptlever as cl
from conceptlever.attacks.repair import spend_budget
from conceptlever.attacks.spaces.input_space import InputSpace
from conceptlever.attacks.spaces.search import smallest_change_in
from conceptlever.auditing.measurements import Measurements, Shared
from conceptlever.auditing.options import AttackOptions
from conceptlever.auditing.sections.input_attacks import effort, network_attack, section
from conceptlever.auditing.sections.input_attacks.checks import check_attack
from conceptlever.data.inputs.base import TensorInputs
from conceptlever.metrics.evaluation import Evaluation
from conceptlever.models.backbones.backbone import Backbone
from conceptlever.models.kinds.bottleneck import BottleneckModel
from conceptlever.runtime.isolation import isolated


@pytest.fixture(autouse=True)
def _brief_plan(monkeypatch):
    monkeypatch.setattr(section, "default_plan", lambda *_: effort.Plan(40, 10, ()))
    monkeypatch.setattr(section, "check_attack", lambda _: [])


def linear_model(data, weight, bias):
    """Its class is 1 where weight · x + bias is above 0."""
    model = BottleneckModel(data.schema, Backbone(nn.Flatten(), width=len(weight)))
    model.probe.net.weight.data[:], model.probe.net.bias.data[:] = weight, bias
    model.head.weight.data[:], model.head.bias.data[:] = torch.tensor([[0.0], [2.0]]), 0
    model.head.bias.data[1] = -1
    return model


def attack(model, data, shared=None, **options):
    with isolated():
        evaluation = Evaluation.of(model, data)
        measurements = Measurements(evaluation, AttackOptions(**options), shared=shared)
        return section.audit_input_attacks(measurements)


def findings(result):
    return {f.id: f for part in result.with_parts() for f in part.findings}


def pictures(gain, white=255):
    """The class is whether an image is bright. Its mean is `gain` times 0.025 to 0.975 off grey."""
    offsets = torch.linspace(-0.975, 0.975, 40) * gain
    noise = torch.rand(40, 1, 8, 8, generator=torch.Generator().manual_seed(0)) * 0.4
    x = noise - noise.mean((1, 2, 3), keepdim=True) + 0.5 + offsets.view(-1, 1, 1, 1) / 255
    x = (x * white).round() / white
    score = (x.double().mean((1, 2, 3)) - 0.5) * 255 - 0.005  # no image is left on the boundary
    labels = (score > 0).long()
    data = cl.ConceptData.from_tensors(x, labels, labels[:, None], split=["test"] * 40)
    return data, linear_model(data, torch.full((64,), 1 / 8), -4 - 8 * 0.005 / 255), score.abs()


@pytest.mark.parametrize(
    ("gain", "white", "severity"),
    [(1.5, 255, "serious"), (1.5, 65535, "serious"), (4, 255, "warning"), (50, 255, None)],
)
def test_the_accuracy_after_one_grey_level_is_the_known_one(gain, white, severity):
    data, model, levels_needed = pictures(gain, white)
    result = attack(model, data, epsilon=1 / 255, norm=math.inf)
    expected = float((levels_needed > 1).double().mean())
    assert result.one_level.grey_level_accuracy.value == pytest.approx(expected)
    assert result.distance.robust_accuracy.value == pytest.approx(expected)
    assert result.one_level.grey_level["eight_bit"] == (white == 255)
    assert getattr(findings(result).get("one-grey-level"), "severity", None) == severity
    levels = result.distance.input_attack["grey_levels"]
    assert levels["budget"] == pytest.approx(1)
    assert levels["median_largest"] == pytest.approx(np.median(levels_needed), rel=0.1)


def test_the_gallery_fools_the_model_as_files():
    data, model, _ = pictures(0.4)
    examples = attack(model, data).input_gallery
    assert len(examples) == 3
    for example in examples:
        file = io.BytesIO(base64.b64decode(example["images"]["changed"].partition(",")[2]))
        x = torch.tensor(np.asarray(Image.open(file))[None, None, ..., 0]) / 255
        assert model(x).argmax() != data.labels[example["row"]]


def test_the_warning_follows_the_fall_in_accuracy_and_not_the_median():
    data, model, _ = pictures(40)
    result = attack(model, data, epsilon=16 / 255, norm=math.inf)
    assert result.distance.input_distance_median.value > 16 / 255
    finding = findings(result)["input-distance"]
    assert finding.severity == "warning"
    assert (
        "16 grey levels per pixel, accuracy on the 40 rows attacked falls from 100.0% to 60.0%"
        in finding.text
    )
    calm = attack(model, data, epsilon=4 / 255, norm=math.inf)
    assert findings(calm)["input-distance"].severity == "note"


def test_a_network_is_attacked_once_and_one_that_only_looks_alike_afresh(monkeypatch):
    data, model, _ = pictures(4)
    scaled, rounding = copy.deepcopy(model), copy.deepcopy(model)
    scaled.head.weight.data *= 3
    scaled.head.bias.data *= 3
    rounding.backbone.network.register_forward_pre_hook(lambda _, x: (x[0] * 255).round() / 255)
    runs, run = [], network_attack._attack_images
    monkeypatch.setattr(network_attack, "_attack_images", lambda *a: runs.append(1) or run(*a))
    shared = Shared()
    first, second, third = (attack(m, data, shared).distance for m in (rounding, model, scaled))
    assert [one.input_attack["reused"] for one in (first, second, third)] == [False, False, True]
    assert len(runs) == 2
    assert third.input_distance_median == second.input_distance_median


def test_a_resnet_gets_32_rows_and_a_larger_network_one_grey_level(monkeypatch):
    digits, resnet18, resnet50, vit = 2.6e6, 8.3e9, 2.0e10, 7.5e10
    assert effort.default_plan(digits, False, True) == effort.Plan(384, effort.EFFORT)
    assert effort.default_plan(resnet18, False, True) == effort.Plan(32, 10, ())
    assert effort.default_plan(resnet18, True, True).rows > 100
    assert effort.default_plan(vit, False, True) is None
    plan = effort.default_plan(resnet50, False, True)
    monkeypatch.setattr(section, "default_plan", lambda *_: plan)
    data, model, _ = pictures(1.5)
    result = attack(model, data)
    assert (result.distance, result.one_level.grey_level_accuracy.n) == (None, 32)
    assert "too costly" in result.input_left_out["input distance"]
    assert findings(result).keys() == {"one-grey-level", "input-attack-reduced"}
    assert [check.passed for check in result.checks] == [None] * 5


# For age, male, dose, and site=arm, back and leg.
WEIGHTS, BIAS = torch.tensor([0.02, 0.9, 0.05, 0.0, 1.5, -0.2]), -3.03


def patients(unit=1, order=slice(None)):
    random = np.random.default_rng(0)
    table = pd.DataFrame({"age": random.integers(20, 61, 60), "male": random.integers(0, 2, 60)})
    table["dose"], table["site"] = random.uniform(0, 50, 60), ["arm", "back", "leg"] * 20
    table["label"] = (pd.get_dummies(table).to_numpy(float) @ WEIGHTS.numpy() + BIAS > 0) * 1
    table = table.assign(
        ill=table.label, split="test", age=table.age * unit, dose=table.dose * unit
    )
    data = cl.load_data(table.iloc[order], inputs="age,male,dose,site", concepts="ill")
    weight = dict(zip(pd.get_dummies(table.iloc[:, :4], prefix_sep="="), WEIGHTS, strict=True))
    weight |= {"age": weight["age"] / unit, "dose": weight["dose"] / unit}
    return data, linear_model(data, torch.stack([weight[c] for c in data.inputs.columns]), BIAS)


def is_valid(x):
    age, male, dose, site = x[:, 0], x[:, 1], x[:, 2], x[:, 3:]
    whole = (age == age.round()) & (age >= 20) & (age <= 60) & ((male == 0) | (male == 1))
    return bool(
        (whole & (dose >= 0) & (dose <= 50) & (site.sum(1) == 1) & (site.amax(1) == 1)).all()
    )


def test_a_tables_changes_are_valid_and_as_short_as_brute_force_finds():
    data, model = patients()
    x, space = data.inputs.values, InputSpace.of(data.inputs, 2, column_scales="std")
    change = smallest_change_in(space, model, x, data.labels, 30)
    assert is_valid(change.changed)
    assert (model(change.changed).argmax(1) != data.labels).all()
    doses = torch.linspace(x[:, 2].min(), x[:, 2].max(), 200)
    grid = torch.cartesian_prod(torch.arange(20.0, 61), torch.arange(2.0), doses, torch.arange(3.0))
    grid = torch.cat([grid[:, :3], torch.eye(3)[grid[:, 3].long()]], 1)
    scale = torch.cat([x[:, :3].std(0, correction=0), torch.full((3,), (2 / 3) ** 0.5)])
    flips = model(grid).argmax(1) != data.labels[:, None]
    best = torch.cdist(x / scale, grid / scale).where(flips, math.inf).amin(1)
    assert (change.distance < 1.05 * best + 0.02).all()
    assert (change.distance > best - 0.02).all()

    within = change.distance < 2.5
    flipped = replace(change, original=x[within], changed=change.changed[within])
    far = spend_budget(model, flipped, data.labels[within], 2.5, space)
    assert is_valid(far)
    assert 2 < space.length(far - x[within]).median() <= space.length(far - x[within]).max() < 2.501


def test_neither_a_columns_unit_nor_the_rows_order_changes_a_figure():
    cases = patients(), patients(10_000), patients(order=slice(None, None, -1))
    usual, *others = (attack(model, data).distance for data, model in cases)
    assert usual.input_distance_median.unit == "L2 in standard deviations"
    assert 0.5 < usual.robust_accuracy.value < 1
    for other in others:
        assert other.input_attack["epsilon"] == usual.input_attack["epsilon"]
        assert other.robust_accuracy == usual.robust_accuracy
        torch.testing.assert_close(
            other.input_attack["values"], usual.input_attack["values"], rtol=0.02, atol=1e-3
        )


def test_locked_columns_stay_and_the_report_says_so(monkeypatch):
    monkeypatch.setattr(section, "check_attack", check_attack)
    data, model = patients()
    result = attack(model, data, locked_columns=["site", "dose", "male"], column_scales={"age": 10})
    assert {move["input"] for one in result.input_gallery for move in one["moves"]} == {"age"}
    assert result.distance.input_attack["typical_words"].startswith("age by ")
    assert "'male', 'dose', 'site'" in findings(result)["columns-not-attacked"].text
    # Some rows cannot be flipped by their age, which is no fault of the attack.
    assert result.distance.input_attack["not_found"]
    assert all(check.passed is not False for check in result.checks)
    nothing = attack(model, data, locked_columns=["age", "site", "dose", "male"])
    assert findings(nothing).keys() == {"input-attack-not-applicable"}


def test_the_default_budget_lets_a_table_of_yes_and_no_change():
    x = torch.randint(2, (40, 4), generator=torch.Generator().manual_seed(0)).float()
    labels = (x[:, :3].sum(1) > 1.5).long()
    data = cl.ConceptData.from_tensors(x, labels, labels[:, None], split=["test"] * 40)
    result = attack(linear_model(data, torch.tensor([1.0, 1, 1, 0]), -1.5), data)
    needs_two_flips = (x[:, :3].sum(1) % 3 == 0).double().mean()
    assert result.distance.robust_accuracy.value == pytest.approx(float(needs_two_flips))


def test_a_budget_or_bounds_of_the_users_keep_the_inputs_own_units():
    x = torch.tensor([[0.25, 0.0], [0.7, 0.0], [0.5, 0.0]])
    assert AttackOptions().space_of(TensorInputs(x)).unit == "standard deviations"
    assert AttackOptions(epsilon=1).space_of(TensorInputs(x)).unit == "input units"
    stated = AttackOptions().space_of(TensorInputs(x, (0, 1)))
    assert (stated.unit, stated.limits["levels"]) == ("input units", None)
    assert [end.tolist() for end in stated.bounds] == [[0, 0], [1, 1]]
    scaled = AttackOptions(epsilon=1, column_scales="std").space_of(TensorInputs(x, (0, 1)))
    assert scaled.unit == "standard deviations"


def test_a_users_own_one_hot_columns_are_one_category():
    x = torch.cat([torch.tensor([[1.0], [0], [1], [1]]), torch.eye(3)[[0, 1, 2, 0]]], 1)
    columns = InputSpace.of(TensorInputs(x, columns=("male", "s=a", "s=b", "s=c")), 2).columns
    assert [(c.name, c.type) for c in columns] == [("male", "binary"), ("s", "category")]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"locked_columns": ["agee"]}, "Nearest: 'age'"),
        ({"column_scales": {"dos": 1}}, "Nearest: 'dose'"),
        ({"column_scales": {"age": 0}}, "above 0"),
        ({"column_scales": "range"}, "must be 'std'"),
    ],
)
def test_mistaken_columns_are_refused(options, message):
    with pytest.raises(cl.LeverError, match=message):
        AttackOptions(**options).space_of(patients()[0].inputs)
    with pytest.raises(cl.LeverError):
        AttackOptions(**options).space_of(TensorInputs(torch.zeros(2, 1, 4, 4)))


def test_training_attacks_keep_to_each_columns_range_and_scale():
    data, _ = patients(10_000)
    x, space = data.inputs.values, InputSpace.of(data.inputs, math.inf, ["site"], "std")
    moved = space.pgd(lambda inputs: inputs.sum(), x, 0.5, steps=4)
    expected = (x + 0.5 * x.std(0, correction=0)).minimum(x.amax(0))
    torch.testing.assert_close(moved, torch.cat([expected[:, :3], x[:, 3:]], 1))
