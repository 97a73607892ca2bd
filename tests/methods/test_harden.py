import copy
import math
from dataclasses import replace
from functools import partial
from types import SimpleNamespace

import pytest
import torch
from sklearn.linear_model import Ridge
from toys import NAMES, accuracy, blank_network, toy_tensors

import conceptlever as cl
from conceptlever.certificates.concept_bound import local_concept_lipschitz
from conceptlever.data.inputs.base import TensorInputs
from conceptlever.methods.hardening import duration
from conceptlever.methods.hardening.budget import SHARES, blended
from conceptlever.methods.hardening.defaults import default_epsilon, pretrained_rate
from conceptlever.methods.hardening.first_layer import damp_first_layer
from conceptlever.methods.recipes.adversarial import CombinedDefence, jacobian_size, margin_loss
from conceptlever.models.backbones.backbone import Backbone, make_backbone


@pytest.fixture(scope="module")
def fragile():
    """Each input has a faint copy, which serves a plain model as well, and an attacker better."""
    x, labels, concepts = toy_tensors()
    x = torch.cat([x, x / 20], dim=1)
    return cl.ConceptData.from_tensors(x, labels, concepts, concept_names=NAMES)


def input_distance(model, x, labels):
    distance = cl.smallest_input_change(model, x, labels, bounds=None, effort=20).distance
    return distance[distance > 0].median()


def test_the_margin_has_a_sign_and_ignores_the_heads_scale():
    weight, labels = torch.eye(2), torch.tensor([0])
    right, wrong = torch.tensor([[1.0, 0.0]]), torch.tensor([[0.0, 1.0]])
    assert margin_loss(weight, right, labels) < 0.01 < 5 < margin_loss(weight, wrong, labels)
    assert margin_loss(9 * weight, 9 * wrong, labels) == pytest.approx(
        margin_loss(weight, wrong, labels)
    )


def test_the_jacobians_size_is_its_frobenius_norm():
    torch.manual_seed(0)
    matrix, x = torch.randn(5, 7), torch.zeros(20_000, 7, requires_grad=True)
    size = jacobian_size(x @ matrix.T, x, 2).item()
    assert size == pytest.approx(float(matrix.square().sum()), rel=0.02)


@pytest.mark.parametrize("kind", ["cbm", "blackbox", "tuned"])
def test_a_hardened_model_is_harder_to_flip_and_still_correctable(kind, fragile):
    rows = fragile.rows("test")
    x, labels, truth = fragile.inputs.take(rows), fragile.labels[rows], fragile.concepts[rows]
    before = cl.train(fragile, "blackbox" if kind == "blackbox" else "cbm", epochs=15)
    before = cl.tune(before, fragile) if kind == "tuned" else before
    weights = copy.deepcopy(before.state_dict())
    after = cl.harden(before, fragile, 0.15, epochs=20, show=False)
    assert after.kind == before.kind
    assert input_distance(after, x, labels) > 2 * input_distance(before, x, labels)
    assert accuracy(after(x), labels) > accuracy(before(x), labels) - 0.06
    assert accuracy(after.predict(x, truth).logits, labels) > accuracy(after(x), labels) + 0.05
    torch.testing.assert_close(before.state_dict(), weights, atol=0, rtol=0)


@pytest.mark.parametrize("method", ["adversarial", "jacobian", "spectra"])
def test_each_method_ends_by_showing_before_and_after(method, made, data, capsys):
    model = made("cbm")
    with torch.no_grad():
        hardened = cl.harden(model, data, method=method, epochs=2)
    rows = data.rows("val")
    shown = capsys.readouterr().out.splitlines()
    expected = [accuracy(m(data.inputs.take(rows)), data.labels[rows]) for m in (model, hardened)]
    assert [word for word in shown[1].split() if "%" in word][::3] == [f"{a:.1%}" for a in expected]
    assert [line.split()[0] for line in shown[2:5]] == ["corrected", "concept", "input"]
    assert not torch.equal(hardened.head.weight, model.head.weight)
    assert shown[0].startswith("Validation rows")
    assert hardened.before_after.unit == "standard deviations"
    assert hardened.method.get("column_scales", "std") == "std"
    assert repr(hardened.before_after).splitlines() == shown
    no_gain = replace(hardened.before_after, after=hardened.before_after.before)
    assert "has not grown" in repr(no_gain)
    frame = hardened.before_after.to_frame().set_index("figure")
    assert frame.loc["accuracy", "model"].tolist() == ["before", "after"]
    assert frame.loc["accuracy", "value"].tolist() == pytest.approx(expected)


def test_validation_rows_that_are_trained_on_are_not_shown_as_held_out(made, data, capsys, caplog):
    few = replace(data, concepts=data.concepts.index_fill(0, data.rows("train"), torch.nan))
    cl.harden(made("cbm"), few, 0.1, epochs=1)
    assert capsys.readouterr().out.startswith("Rows trained on, epsilon 0.1")
    assert "Only validation rows have concept labels" in caplog.text
    with pytest.raises(cl.LeverError, match="cannot then show what hardening costs"):
        cl.harden(made("cbm"), few, 0.1, accuracy_budget=0.02)


def test_a_wrapped_models_yes_and_no_follow_its_new_logits(made, data):
    model = made("wrapped-logits")
    hardened = cl.harden(model, data, 0.3, epochs=3, show=False)
    expected, x = copy.deepcopy(hardened), data.inputs.take(data.rows("train", "val"))
    expected.fit_extremes(hardened.backbone(x))
    torch.testing.assert_close(hardened.extremes, expected.extremes)
    assert not torch.allclose(hardened.extremes, model.extremes)


@pytest.mark.parametrize(
    ("kind", "options", "message"),
    [
        ("cbm", {"epsilon": -1}, "above 0"),
        ("cbm", {"method": "spectra", "epsilon": 1}, "epsilon= does not apply"),
        ("cbm", {"accuracy_budget": 2}, "0.02 allows two points"),
        ("cbm", {"transform": lambda image: image}, "has its preprocessing already"),
        ("cbm", {"norm": 1}, "2 or inf"),
        ("cbm", {"method": "adversary"}, "Nearest: 'adversarial'"),
        ("attached", {"method": "spectra", "show": False}, "linear head"),
        ("finetune-a", {"method": "jacobian"}, "predicts no concepts"),
    ],
)
def test_bad_options_name_their_cause(kind, options, message, made, data):
    with pytest.raises(cl.LeverError, match=message):
        cl.harden(made(kind), data, **options)


@pytest.mark.parametrize(
    ("side", "weights", "median", "norm", "with_pgd", "with_replay"),
    [
        (112, 2 * 10**6, 0.1, 2, 0.7, 1.0),
        (112, 2 * 10**6, 0.6, 2, 1.5, 4.6),
        (224, 2 * 10**6, 1.0, 2, 3.0, 9.1),
        (112, 2 * 10**6, 4.0, 2, 6.0, 6.0),
        (112, 2 * 10**6, 0.005, math.inf, 0.016, 0.016),
        (112, 100, 0.1, 2, 0.15, 0.15),
        (32, 2 * 10**6, 0.1, 2, 0.15, 0.15),
    ],
)
def test_only_a_large_network_on_photographs_gets_a_wide_budget(
    side, weights, median, norm, with_pgd, with_replay
):
    backbone = Backbone(torch.nn.Linear(weights, 1, device="meta"))
    inputs = TensorInputs(torch.zeros(1, 3, side, side), (0.0, 1.0))
    assert default_epsilon(backbone, inputs, median, norm, replay=False) == with_pgd
    assert default_epsilon(backbone, inputs, median, norm, replay=True) == with_replay


@pytest.mark.parametrize(
    ("norm", "size", "expected"),
    [
        (torch.nn.BatchNorm2d, 0.1, 1.2e-3),
        (torch.nn.BatchNorm2d, 1, 3e-3),
        (torch.nn.LayerNorm, 0.02, 3e-5),
    ],
)
def test_the_learning_rate_follows_the_weights_size_and_batch_norm(norm, size, expected):
    network = torch.nn.Sequential(torch.nn.Conv2d(3, 4, 3), norm(4))
    torch.nn.init.constant_(network[0].weight, -size)
    assert pretrained_rate(network) == pytest.approx(expected)


def test_a_recurrent_network_is_attacked_and_hardened_without_cudnn(data):
    with_cudnn = set()

    class Recurrent(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.steps, self.head = torch.nn.GRU(4, 8, batch_first=True), torch.nn.Linear(8, 3)

        def forward(self, x):
            if x.requires_grad:
                with_cudnn.add(torch.backends.cudnn.enabled)
            return self.head(self.steps(x.reshape(-1, 2, 4))[0][:, -1].tanh())

    model = cl.attach(Recurrent(), data=data)
    with_cudnn.clear()
    x = data.inputs.take(torch.arange(4))
    cl.smallest_input_change(model, x, model(x).argmax(1), bounds=None, effort=10)
    cl.harden(model, data, 0.1, epochs=1, show=False)
    local_concept_lipschitz(model, x)
    assert with_cudnn == {False}
    assert torch.backends.cudnn.enabled


class Attending(torch.nn.Module):
    def forward(self, x):
        tokens = x.view(-1, 1, 2, 4)
        return torch.nn.functional.scaled_dot_product_attention(tokens, tokens, tokens).flatten(1)


def test_the_jacobian_penalty_goes_through_fused_attention(data):
    model = cl.train(
        data, backbone=torch.nn.Sequential(torch.nn.Linear(8, 8), Attending()), epochs=1
    )
    hardened = cl.harden(model, data, 0.1, "jacobian", epochs=1, show=False)
    assert not torch.equal(*(next(m.backbone.parameters()) for m in (model, hardened)))


def test_a_loaded_tuned_model_is_saved_with_its_refitted_edit_strength(made, tmp_path):
    made("tuned").save(tmp_path / "before")
    model = cl.load(tmp_path / "before", network=blank_network())
    rows = SimpleNamespace(
        fit_probe=lambda base: base.settings.update(strength=7.0),
        fit_tuned_model=lambda base: model,
    )
    model.refit(rows)
    model.save(tmp_path / "after")
    assert cl.load(tmp_path / "after", network=blank_network()).untuned.settings["strength"] == 7


def test_the_damped_first_layer_is_the_ridge_regression_on_its_patches():
    torch.manual_seed(0)
    images = torch.rand(64, 2, 12, 12).cumsum(2).cumsum(3) / 40
    layer = torch.nn.Conv2d(2, 3, 3, stride=3, bias=False)
    # The noise is in the pixels' units, and the layer gets them four times as large.
    backbone = make_backbone(
        torch.nn.Sequential(layer, torch.nn.Flatten()), images[:2], None, ([0.0], [0.25])
    )
    patches = (4 * images).view(64, 2, 4, 3, 4, 3).permute(0, 2, 4, 1, 3, 5).reshape(-1, 18)
    old = layer.weight.detach().flatten(1).clone()
    ridge = Ridge(len(patches) * 0.4**2, fit_intercept=False).fit(patches, patches @ old.T)
    damp_first_layer(backbone, images, 0.1)
    assert layer.weight.detach().flatten(1).numpy() == pytest.approx(ridge.coef_, abs=0.01)
    assert layer.weight.norm() < 0.6 * old.norm()


def test_each_step_has_clean_rows_and_the_last_steps_rows_under_attack(made, data):
    model, seen = copy.deepcopy(made("cbm")), []

    def note(backbone, args):
        if backbone.training:
            seen.append(args[0].detach())

    model.backbone.register_forward_pre_hook(note)
    cl.harden(model, data, 0.3, CombinedDefence(replay=True, ramp=0), epochs=1, show=False)
    clean, attacked = seen[:1], []
    for x in seen[1:]:
        attacked.append(x[-len(clean[-1]) :])
        clean.append(x[: -len(clean[-1])])
    rows = data.inputs.take(data.rows("train"))
    torch.testing.assert_close(torch.cat(clean).sort(0).values, rows.sort(0).values)
    clean, attacked = torch.cat(clean[:-1]), torch.cat(attacked)
    sizes = (attacked - clean).norm(dim=1)  # a few are cut short by the inputs' range
    assert [float(sizes.median()), float(sizes.max())] == pytest.approx([0.3, 0.3], abs=1e-4)
    # A random direction would lower the model's confidence in half of the rows.
    best, confidence = model(clean).argmax(1, keepdim=True), lambda x: model(x).softmax(1)
    assert (confidence(attacked) < confidence(clean)).gather(1, best).float().mean() > 0.7


@pytest.mark.parametrize("probed", [False, True])
def test_a_large_image_network_is_held_to_its_features(probed, monkeypatch):
    monkeypatch.setattr(Backbone, "is_large", True)
    torch.manual_seed(0)
    x, labels = torch.rand(60, 3, 64, 64), torch.arange(60) % 2
    data = cl.ConceptData.from_tensors(x, labels, labels[:, None].float(), concept_names=["odd"])
    layers = torch.nn.Conv2d(3, 4, 8, stride=8), torch.nn.Tanh(), torch.nn.Flatten()
    if probed:
        model = cl.attach(torch.nn.Sequential(*layers, torch.nn.Linear(256, 2)), data=data)
    else:
        model = cl.train(data, backbone=torch.nn.Sequential(*layers), epochs=1)
    harden = partial(cl.harden, model, data, 1e-3, epochs=3, show=False)
    held = harden()
    assert (held.method["replay"], held.method["damping"]) == (True, True)
    free = harden(held.method | {"anchor": 0})
    moved = [(m.backbone(x)["z"] - model.backbone(x)["z"]).norm() for m in (held, free)]
    assert moved[0] < 0.8 * moved[1]


def test_the_hardest_model_within_the_accuracy_budget_is_kept(made, data, caplog):
    model, rows = made("cbm"), data.rows("val")
    x, labels = data.inputs.take(rows), data.labels[rows]
    harden = partial(cl.harden, model, data, 6.0, "adversarial", epochs=4, show=False)
    whole, before = harden(), accuracy(model(x), labels)
    blends = [blended(model, whole, share) for share in SHARES]
    losses = [before - accuracy(blend(x), labels) for blend in blends]
    budget = losses[0] / 2
    expected = next(b for b, loss in zip(blends, losses, strict=True) if loss <= budget)
    assert expected is not blends[0]
    torch.testing.assert_close(harden(accuracy_budget=budget)(x), expected(x))
    assert "over the budget" in caplog.text
    halfway = (model.head.weight + whole.head.weight) / 2
    torch.testing.assert_close(blended(model, whole, 0.5).head.weight, halfway)


def test_a_model_that_no_blend_keeps_within_the_budget_comes_back_unchanged(made, data, caplog):
    class _Ruin(cl.Method):
        def fit(self, model, training, schedule):
            model.head.weight.mul_(-100)

    model = made("cbm")
    kept = cl.harden(model, data, method=_Ruin(), accuracy_budget=0, show=False)
    torch.testing.assert_close(kept.state_dict(), model.state_dict())
    assert kept.method == model.method
    assert "not hardened" in caplog.text


def test_a_long_run_is_announced(made, data, monkeypatch, caplog):
    monkeypatch.setattr(duration, "_seconds_per_row", lambda training: 1.0)
    cl.harden(made("cbm"), data, 0.1, epochs=1, show=False)
    # A row is attacked in two steps and then trained on, and in the end all are encoded again.
    seconds = 2.5 * len(data.rows("train")) + 0.3 * len(data.rows("train", "val"))
    assert f"will take about {math.ceil(seconds / 60)} minutes" in caplog.text


def test_a_users_own_network_comes_back_hardened_and_ready_for_export(data, tmp_path):
    network, x = blank_network(), data.inputs.take(torch.arange(20))
    weights = copy.deepcopy(network.state_dict())
    hardened = cl.harden(network, data, 0.1, epochs=1, show=False)
    torch.testing.assert_close(network.state_dict(), weights, atol=0, rtol=0)
    before = network.eval()(x)
    network.load_state_dict(hardened.backbone.network.state_dict())
    assert torch.equal(network(x).argmax(1), hardened(x).argmax(1))
    assert not torch.allclose(network(x), before)
    assert cl.export(hardened, tmp_path / "model.pt2") < 1e-4
