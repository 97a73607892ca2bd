"""Training a model further: which layers change, and which rows count."""

from dataclasses import replace

import pytest
import torch
from torch import nn

import conceptlever as cl
from conceptlever.fitting.training_set import TrainingSet
from conceptlever.methods.further_training import SCHEDULE, further_loss, train_further
from conceptlever.runtime.isolation import isolated, working_copy

SHORT = replace(SCHEDULE.lasting(1), batch_size=8)


@pytest.mark.parametrize(("frozen", "changed"), [(True, {"7"}), (False, {"2", "3", "5", "7"})])
def test_only_the_head_or_the_last_block_changes(data, frozen, changed):
    widths = data.inputs.shape[0], len(data.classes)
    with isolated():
        network = nn.Sequential(
            *(nn.Linear(widths[0], 8), nn.Tanh(), nn.Linear(8, 8), nn.BatchNorm1d(8), nn.Tanh()),
            *(nn.Linear(8, 8), nn.Tanh(), nn.Linear(8, widths[1])),
        )
        model = cl.attach(network, data=data)
        train_further(model, TrainingSet(data, model.backbone, frozen), schedule=SHORT)
    before, after = network.state_dict(), model.backbone.network.state_dict()
    differing = [name for name in before if not before[name].equal(after[name])]
    assert {name.split(".")[0] for name in differing} == changed
    assert not any("running" in name for name in differing)
    assert not any(parameter.requires_grad for parameter in model.parameters())


def test_rows_are_drawn_in_proportion_to_their_weights(made, data):
    model, seen = working_copy(made("cbm")), []
    training = TrainingSet(data, model.backbone, frozen=True, resumable=False)
    weights = torch.zeros(len(training.rows))
    weights[[3, 5, int(training.val[0])]] = torch.tensor([1.0, 3.0, 100.0])

    def loss(model, batch):
        seen.extend(batch.at.tolist())
        return further_loss(model, batch)

    with isolated():
        train_further(model, training, weights, loss=loss, schedule=SHORT)
    assert set(seen) == {3, 5}
    assert seen.count(5) / len(seen) == pytest.approx(0.75, abs=0.06)
