"""Learning rate, optimiser, batch size, augmentation, early stopping, history and callback."""

from dataclasses import replace
from functools import partial

import pytest
import torch
import torch.nn.functional as F
from toys import accuracy

import conceptlever as cl


def class_loss(model, batch):
    return F.cross_entropy(model.decide(model.lift(batch.features)), batch.labels)


def scores(model, data, split):
    rows = data.rows(split)
    logits, labels = model(data.inputs.take(rows)), data.labels[rows]
    return F.cross_entropy(logits, labels).item(), accuracy(logits, labels)


def test_the_history_holds_each_epochs_true_losses(data):
    batches, seen = [], []

    def loss(model, batch):
        value = class_loss(model, batch)
        batches.extend([value.item()] * model.training)
        return value

    def on_epoch(model, record):
        seen.append((record, scores(model, data, "val")))

    history = cl.train(data, loss=loss, epochs=2, on_epoch=on_epoch).history
    assert history.to_dict("records") == [record for record, _ in seen]
    assert history["epoch"].tolist() == [1, 2]
    assert history["loss"].tolist() == pytest.approx(torch.tensor(batches).view(2, -1).mean(1))
    for record, expected in seen:
        assert (record["val_loss"], record["val_accuracy"]) == pytest.approx(expected)


def test_a_callback_that_draws_random_numbers_changes_nothing(data):
    watched = cl.train(data, epochs=2, on_epoch=lambda model, record: torch.rand(9))
    assert torch.equal(watched.head.weight, cl.train(data, epochs=2).head.weight)


def test_early_stopping_keeps_the_best_epoch(data):
    # With shuffled classes there is nothing to learn, so the validation loss soon rises.
    order = torch.randperm(len(data), generator=torch.Generator().manual_seed(0))
    noise = replace(data, labels=data.labels[order])
    model = cl.train(noise, loss=class_loss, epochs=40, learning_rate=0.05, patience=2)
    losses = model.history["val_loss"]
    assert len(losses) == losses.argmin() + 1 + 2 < 40
    assert scores(model, noise, "val")[0] == pytest.approx(losses.min())


def test_both_stages_of_a_sequential_model_are_in_the_history(made):
    assert made("sequential").history["stage"].unique().tolist() == ["concept predictor", "head"]


@pytest.mark.parametrize(
    ("options", "rate"),
    [
        ({"optimiser": "sgd", "learning_rate": 0.5}, 0.5),
        ({"optimiser": partial(torch.optim.SGD, lr=0.3)}, 0.3),
        ({"optimiser": partial(torch.optim.SGD, lr=0.3), "learning_rate": 0.5}, 0.5),
    ],
)
def test_one_step_of_sgd_is_the_rate_times_the_slope(options, rate, data):
    biases = []

    def loss(model, batch):
        biases.append(model.head.bias.detach().clone())
        return 2 * model.head.bias.sum()

    model = cl.train(data, loss=loss, epochs=1, batch_size=len(data), **options)
    # The one step is taken halfway through the epoch, 4/9 of the way along the cosine.
    share = (1 + torch.tensor(torch.pi * 4 / 9).cos()) / 2
    torch.testing.assert_close(biases[0] - model.head.bias, (2 * rate * share).expand(3))


def test_a_concept_weight_of_zero_leaves_the_class_loss(data):
    plain = cl.train(data, "cbm-joint", concept_weight=0, corrections=False, epochs=1)
    assert torch.equal(plain.head.weight, cl.train(data, loss=class_loss, epochs=1).head.weight)


@pytest.mark.parametrize("train_backbone", [True, False])
def test_augmentation_changes_training_batches_only(train_backbone, data):
    alike = {True: set(), False: set()}

    def loss(model, batch):
        alike[model.training].add(bool((batch.features["z"] == batch.features["z"][0]).all()))
        return class_loss(model, batch)

    options = {"backbone": torch.nn.Linear(8, 4), "train_backbone": train_backbone}
    cl.train(data, loss=loss, augment=torch.zeros_like, epochs=1, **options)
    assert alike == {True: {True}, False: {False}}


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"learning_rate": 0}, "learning_rate=0 must be above 0"),
        ({"batch_size": 0}, "batch_size=0 must be"),
        ({"patience": 0}, "patience=0 must be"),
        ({"concept_weight": -1}, "at least 0"),
        ({"optimiser": "adamm"}, "Nearest: 'adam"),
        ({"optimiser": torch.optim.SGD([torch.zeros(1)])}, "a function that makes an optimiser"),
        ({"augment": True}, "not images"),
        ({"augment": lambda x: x[0]}, "whole batch"),
        ({"device": "gpu"}, "Cannot work on device='gpu'"),
    ],
)
def test_bad_settings_name_their_cause(options, message, data):
    with pytest.raises(cl.LeverError, match=message):
        cl.train(data, **options)


def test_rows_that_are_trained_on_do_not_pass_for_validation_rows(data):
    few = replace(data, concepts=data.concepts.index_fill(0, data.rows("train"), torch.nan))
    assert cl.train(few, epochs=1).history["val_loss"].isna().all()
    with pytest.raises(cl.LeverError, match="patience=3 needs validation rows"):
        cl.train(few, patience=3)


def test_batch_norm_gets_no_single_row_unless_that_is_asked_for(data):
    few = replace(data, split=data.split.copy())
    few.split[data.rows("train")[7:]] = "test"
    few.split[data.rows("val")[2:]] = "test"
    cl.train(few, epochs=1, batch_size=2)
    with pytest.raises(cl.LeverError, match=r"batch norm.*batch_size=2"):
        cl.train(few, epochs=1, batch_size=1)
