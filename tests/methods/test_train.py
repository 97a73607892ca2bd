import copy
from dataclasses import replace

import pytest
import torch
from toys import accuracy, toy_data, write_image_table

import conceptlever as cl
from conceptlever.fitting.loop import fit, fit_model
from conceptlever.fitting.schedule import Schedule
from conceptlever.fitting.training_set import TrainingSet
from conceptlever.methods.train import default_schedule
from conceptlever.models.backbones.named import new_backbone
from conceptlever.runtime.isolation import isolated


def test_a_seed_repeats_and_another_differs(data, held_out):
    first, again, other = (cl.train(data, epochs=1, seed=s)(held_out[0]) for s in (1, 1, 2))
    assert torch.equal(first, again)
    assert not torch.equal(first, other)


def test_blank_and_constant_concepts_do_no_harm(data, held_out, made):
    x, labels, _ = held_out
    keep = torch.rand(len(data), 4, generator=torch.Generator().manual_seed(0)) < 0.7
    concepts = data.concept_set.reveal(data.concepts, keep)
    concepts[:, 2] = 0
    model = cl.train(toy_data(concepts=concepts), epochs=30)
    assert accuracy(model(x), labels) > accuracy(made("cbm")(x), labels) - 0.05
    assert model.predict(x).concepts[:, 2].mean() < 0.05


@pytest.mark.parametrize("train_backbone", [True, False])
def test_the_backbone_changes_only_if_it_is_trained(train_backbone, tmp_path):
    data = cl.load_data(write_image_table(tmp_path), image_size=16)
    epochs = (1, 60 if train_backbone else 400)
    short, long = (cl.train(data, train_backbone=train_backbone, epochs=n) for n in epochs)
    pairs = zip(short.backbone.parameters(), long.backbone.parameters(), strict=True)
    assert all(torch.equal(a, b) for a, b in pairs) != train_backbone
    rows = data.rows("test")
    assert accuracy(long(data.inputs.take(rows)), data.labels[rows]) == 1


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"method": "cmb"}, "Unknown method"),
        ({"backbone": "resnet81"}, "Nearest: 'resnet"),
        ({"backbone": "resnet18"}, "takes images"),
        ({"epochs": 0}, "at least one epoch"),
    ],
)
def test_bad_options_name_their_cause(options, message, data):
    with pytest.raises(cl.LeverError, match=message):
        cl.train(data, **options)


def test_the_inputs_statistics_come_from_a_bounded_sample(monkeypatch):
    data = cl.ConceptData.from_tensors(
        torch.randn(30_000, 2), torch.arange(30_000) % 2, torch.ones(30_000, 1)
    )
    sizes, take = [], type(data.inputs).take
    monkeypatch.setattr(
        type(data.inputs), "take", lambda self, rows: sizes.append(len(rows)) or take(self, rows)
    )
    new_backbone(data, "small")
    assert max(sizes) == 2**14


def test_the_rate_rises_then_falls_along_a_cosine():
    schedule = Schedule(epochs=25, learning_rate=2, warmup=5)
    assert [schedule.rate_at(e) for e in (0, 2.5, 5, 15, 25)] == pytest.approx([0, 1, 2, 1, 0])


def test_the_loop_sees_each_row_once_an_epoch_and_stops_on_nan():
    weight, seen = torch.nn.Parameter(torch.ones(1)), []

    def loss(rows, epoch):
        seen.extend(rows.tolist())
        return weight.sum() * (torch.nan if epoch > 1 else 1)

    with pytest.raises(cl.LeverError, match="diverged in epoch 2"):
        fit([weight], loss, torch.arange(65), Schedule(epochs=3))
    assert sorted(seen[:65]) == sorted(seen[65:]) == list(range(65))


def test_new_layers_learn_faster_than_a_pretrained_backbone(data, made):
    """Under a constant slope, each of Adam's steps is as long as its rate."""
    model = copy.deepcopy(made("cbm"))
    old, new = next(model.backbone.parameters()), next(model.head.parameters())
    before = old.clone(), new.clone()
    schedule = replace(default_schedule(32, True, False, 1), weight_decay=0)
    training, rows = TrainingSet(data, model.backbone, frozen=False), torch.arange(32)
    fit_model(model, training, lambda batch: old.sum() + new.sum(), schedule, "", rows=rows)
    rate = schedule.rate_at(0.5)
    assert (before[0] - old).mean().item() == pytest.approx(rate, rel=0.01)
    assert (before[1] - new).mean().item() == pytest.approx(10 * rate, rel=0.01)


def test_a_network_that_uses_autocast_sees_its_own_updates():
    layer, x = torch.nn.Linear(1, 1, bias=False), torch.ones(4, 1)

    def loss(at, epoch):
        with torch.autocast("cpu", torch.bfloat16):
            return (layer(x[at]).float() - 2).square().mean()

    with isolated():
        fit(layer.parameters(), loss, torch.arange(4), Schedule(60, 0.2, optimiser="sgd"))
    assert layer.weight.item() == pytest.approx(2, abs=0.02)
