"""A gate on the input attack holds against a network that hides its gradient."""

import copy

import pytest
import torch
from torch import nn

import conceptlever as cl


class Rounds(nn.Module):
    def __init__(self, share):
        super().__init__()
        self.share = share

    def forward(self, x):
        first = torch.arange(x.shape[1]) < self.share * x.shape[1]
        return ((x * 255).round() / 255).where(first, x)


def audited(model, data):
    gate = ["input_distance_median>0"]
    return cl.audit(model, data, attack_rows=12, require=gate).models[0]


def test_rounding_most_columns_gains_no_distance_and_misses_the_gate(made, data):
    hiding = copy.deepcopy(made("cbm"))
    hiding.backbone.network.insert(0, Rounds(0.7))
    plain, hidden = audited(made("cbm"), data), audited(hiding, data)
    distance = plain["input_distance_median"]
    assert hidden["input_distance_median"] == pytest.approx(distance, rel=0.03)
    assert [entry["checks"][1]["status"] for entry in (plain, hidden)] == ["passed", "failed"]
    assert [entry["requirements"][0]["met"] for entry in (plain, hidden)] == [True, False]
