"""Each of `check_model`'s checks catches a model that is broken in its way."""

from functools import partial

import pytest
import torch
from own_toys import Plain

import conceptlever as cl
from conceptlever.models.backbones.named import new_backbone
from conceptlever.models.contract import CHECKS


def overwritten_in_place(self, state, edits):
    state["concepts"].copy_(Plain.intervene(self, state, edits)["concepts"])
    return state


def forgets_a_tensor(self, schema, backbone, temperature=1.0):
    Plain.__init__(self, schema, backbone, temperature)
    self.head.register_buffer("shift", torch.randn(3), persistent=False)


def needs_autograd(self, state):
    return Plain.decide(self, state) + torch.is_inference_mode_enabled()


FAULTS = {
    "shapes": {"lift": lambda self, f: Plain.lift(self, f) | {"scale": torch.ones(1)}},
    "decide_gives_logits": {"decide": lambda s, state: Plain.decide(s, state).softmax(1)},
    "concepts_are_probabilities": {"lift": lambda s, f: {"concepts": s.reader(f["z"]).sigmoid()}},
    "repeatable_in_eval_mode": {"decide": lambda s, state: Plain.decide(s, state) + torch.rand(3)},
    "rows_are_independent": {"decide": lambda s, state: Plain.decide(s, state).softmax(0)},
    "unedited_rows_stay": {"intervene": lambda s, state, edits: {"concepts": edits.nan_to_num()}},
    "edits_take_effect": {"intervene": lambda self, state, edits: state},
    "nothing_changes_in_place": {"intervene": overwritten_in_place},
    "affine_head_gives_the_logits": {"decide": lambda s, state: 2 * Plain.decide(s, state)},
    "gradients_reach_the_features": {"lift": lambda s, f: Plain.lift(s, {"z": f["z"].round()})},
    "works_in_inference_mode": {"decide": needs_autograd},
    "works_in_float64": {"lift": lambda self, f: Plain.lift(self, {"z": f["z"].float()})},
    "survives_saving": {
        "__init__": forgets_a_tensor,
        "decide": lambda self, state: Plain.decide(self, state) + self.head.shift,
    },
}


@pytest.fixture
def built(data):
    torch.manual_seed(0)
    return lambda kind: kind(data.schema, new_backbone(data, "small"))


def test_a_sound_model_passes_every_check(built, data):
    table = cl.check_model(built(partial(Plain, temperature=2.0)), data)
    assert table["status"].tolist() == ["passed"] * len(FAULTS)


@pytest.mark.parametrize("check", [check.__name__ for check in CHECKS])
def test_a_broken_model_fails_its_check(check, built, data):
    with pytest.raises(cl.LeverError, match=f"- {check}: "):
        cl.check_model(built(type("Broken", (Plain,), FAULTS[check])), data)


def test_without_strict_the_failures_are_listed(built, data):
    model = built(type("Broken", (Plain,), FAULTS["works_in_inference_mode"]))
    table = cl.check_model(model, data, strict=False)
    assert table.index[table["status"] == "failed"].tolist() == ["works_in_inference_mode"]
