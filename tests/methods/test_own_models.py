"""A user's own model class, method, loss and backbone."""

import copy
import json
import runpy
from functools import partial
from pathlib import Path

import pytest
import torch
from own_toys import Plain, Sparse
from torch import nn
from toys import accuracy, toy_data, write_image_table

import conceptlever as cl
from conceptlever.cli.shared.networks import load_model


class Convolutions(nn.Module):
    def __init__(self):
        super().__init__()
        self.first, self.second = nn.Conv2d(3, 4, 3, stride=2), nn.Conv2d(4, 5, 3)

    def forward(self, x):
        return {"map": self.second(self.first(x).relu())}


def test_a_model_class_is_trained_saved_and_loaded_with_its_settings(data, held_out, tmp_path):
    x, labels, truth = held_out
    model = cl.train(data, partial(Plain, temperature=2.0), epochs=12, learning_rate=0.03)
    assert accuracy(model.predict(x, truth).logits, labels) > accuracy(model(x), labels) > 0.65
    model.save(tmp_path / "model")
    loaded = cl.load(tmp_path / "model")
    assert type(loaded) is Plain
    assert torch.equal(loaded(x), model(x))

    assert type(load_model(tmp_path / "model", "own_toys:Plain")) is Plain

    description = tmp_path / "model/model.json"
    description.write_text(json.dumps(json.loads(description.read_text()) | {"kind": "Absent"}))
    with pytest.raises(cl.LeverError, match="import the module that defines it"):
        cl.load(tmp_path / "model")


def test_saving_warns_of_an_argument_that_would_be_lost(data, tmp_path, caplog):
    class Forgetful(Plain):
        def __init__(self, schema, backbone, scale=1.0):
            super().__init__(schema, backbone)

    Forgetful(data.schema, cl.Backbone(nn.Identity(), width=8)).save(tmp_path / "model")
    assert "does not pass 'scale' on" in caplog.text


def test_a_subclass_has_its_own_kind_and_cannot_take_a_built_in_one():
    assert type("Child", (Plain,), {}).kind == "Child"
    cl.load  # noqa: B018  (defines the built-in kinds)
    with pytest.raises(cl.LeverError, match="taken by conceptlever"):
        type("Impostor", (Plain,), {"kind": "bottleneck"})


def test_the_default_loss_given_as_ones_own_trains_the_same_model(data, held_out):
    usual = cl.train(data, "cbm-joint", epochs=1)
    own = cl.train(data, loss=cl.Method().loss, epochs=1)
    assert torch.equal(own(held_out[0]), usual(held_out[0]))
    assert own.method is None


@pytest.mark.parametrize("verb", ["train", "tune", "harden"])
def test_a_method_object_serves_every_verb_and_is_saved(verb, data, made, tmp_path):
    run = {
        "train": partial(cl.train, data, epochs=1),
        "tune": partial(cl.tune, made("cbm"), data, epochs=1),
        "harden": partial(cl.harden, made("cbm"), data, None, epochs=1, show=False),
    }[verb]
    sparse, dense = run(Sparse(10.0)), run(Sparse(0.0))
    assert sparse.head.weight.abs().sum() < dense.head.weight.abs().sum()
    sparse.save(tmp_path / "model")
    saved = cl.load(tmp_path / "model").method
    assert saved == {"name": "Sparse", "penalty": 10.0}
    assert torch.equal(run(saved).head.weight, sparse.head.weight)


def test_refit_sees_the_trained_features_of_training_and_validation_rows(data):
    class Centred(Plain):
        def refit(self, rows):
            self.centre, self.counts = rows.features["z"].mean(0), rows.labels.bincount()

    model, rows = cl.train(data, Centred, epochs=1), data.rows("train", "val")
    torch.testing.assert_close(model.centre, model.backbone(data.inputs.take(rows))["z"].mean(0))
    assert torch.equal(model.counts, data.labels[rows].bincount())


@pytest.mark.parametrize("method", ["cbm", "blackbox"])
def test_any_module_is_a_backbone_and_its_frozen_parts_stay(method, tmp_path, caplog):
    data = cl.load_data(write_image_table(tmp_path), image_size=16)
    module = Convolutions()
    module.first.requires_grad_(False)
    before = copy.deepcopy(module.state_dict())
    model = cl.train(data, method, backbone=module, epochs=2)
    assert "(5, 5, 5) is averaged to 5 features" in caplog.text
    torch.testing.assert_close(module.state_dict(), before, atol=0, rtol=0)
    (ours,) = (part for part in model.modules() if isinstance(part, Convolutions))
    assert torch.equal(ours.first.weight, module.first.weight)
    assert not torch.equal(ours.second.weight, module.second.weight)
    x = data.inputs.take(torch.arange(3))
    torch.testing.assert_close(model.backbone(x)["z"], ours(x)["map"].mean((2, 3)))

    model.save(tmp_path / "model")
    with pytest.raises(cl.LeverError, match="your own Convolutions"):
        cl.load(tmp_path / "model")
    assert torch.equal(cl.load(tmp_path / "model", network=Convolutions())(x), model(x))


def test_harden_trains_a_backbone_that_came_frozen(data):
    model = cl.train(data, backbone=nn.Linear(8, 4).requires_grad_(False), epochs=1)
    hardened = cl.harden(model, data, 0.1, epochs=1, show=False)
    assert not torch.equal(*(next(m.backbone.parameters()) for m in (model, hardened)))


def test_recalibrate_is_still_called_after_hardening(data):
    class Released(Plain):
        def recalibrate(self, sample):
            self.centre = sample()["z"].mean(0)

    model = cl.harden(cl.train(data, Released, epochs=1), data, 0.1, epochs=1, show=False)
    x = data.inputs.take(data.rows("train", "val"))
    torch.testing.assert_close(model.centre, model.backbone(x)["z"].mean(0))


class Pyramid(nn.Module):
    def forward(self, x):
        return [x[:, :2], x[:, :5]]


@pytest.mark.parametrize(
    ("module", "width"),
    [
        (nn.Sequential(nn.Unflatten(1, (1, 8)), nn.Conv1d(1, 4, 3)), 4),
        (nn.Sequential(nn.Unflatten(1, (4, 2)), nn.GRU(2, 3, batch_first=True)), 3),
        (nn.LazyLinear(7), 7),
        (Pyramid(), 5),
    ],
)
def test_a_modules_features_are_its_last_layers_channels(module, width, data):
    assert cl.train(data, backbone=module, epochs=1, batch_size=999).backbone.width == width


def test_a_backbone_of_plain_layers_is_saved_whole(data, held_out, tmp_path):
    model = cl.train(data, backbone=nn.Sequential(nn.Linear(8, 4), nn.Tanh()), epochs=1)
    model.save(tmp_path / "model")
    assert torch.equal(cl.load(tmp_path / "model")(held_out[0]), model(held_out[0]))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"method": nn.Linear(8, 3)}, "not an instance"),
        ({"method": lambda schema, backbone: backbone}, "no LeverModel"),
        ({"method": "evidence"}, "Unknown method"),
        ({"method": {"name": "cbm", "size": 3}}, "Wrong settings"),
        ({"method": "cem", "hard": True}, "hard= does not apply to the method 'cem'"),
        ({"method": Sparse(), "corrections": False}, "does not apply to the method 'Sparse'"),
        ({"method": "spectra", "loss": cl.Method().loss}, "takes no loss"),
        ({"loss": cl.Method().loss, "concept_weight": 1}, "no effect"),
        ({"loss": lambda model, batch: batch.concepts.sum(1)}, "one number"),
        ({"backbone": nn.Linear(5, 3)}, "fails on the data's inputs"),
        ({"backbone": nn.Flatten}, "an instance of nn.Module"),
        ({"backbone": nn.Flatten(0)}, "a row of floats for each input"),
    ],
)
def test_mistakes_name_their_cause(options, message, data):
    with pytest.raises(cl.LeverError, match=message):
        cl.train(data, **options)


def test_the_examples_intervention_is_the_conditional_mean_of_a_normal():
    example = runpy.run_path(Path(__file__).parents[2] / "examples/own_model.py")
    data = toy_data()
    model = cl.train(data, example["StochasticBottleneck"], loss=example["loss"], epochs=1)
    state = model.encode(data.inputs.take(torch.arange(1)))
    edits = torch.tensor([[1, torch.nan, 0, *[torch.nan] * 3]])
    mean, answered, rest = state["concept_logits"][0], [0, 2], [1, 3, 4, 5]
    # By the precision matrix P, which the example does not use: μ_R − P_RR⁻¹ P_RS (η_S − μ_S).
    precision, set_to = model.covariance.inverse(), torch.tensor([19.0, 1 / 19]).log()
    pull = precision[rest][:, answered] @ (set_to - mean[answered])
    edited = model.edit(state, edits)["concept_logits"][0]
    torch.testing.assert_close(edited[answered], set_to)
    torch.testing.assert_close(edited[rest], mean[rest] - precision[rest][:, rest].inverse() @ pull)
