"""What every built-in kind of model must do: pass `check_model`, and have a lever that works."""

import copy

import pytest
import torch
from toys import accuracy, blank_network

import conceptlever as cl


def test_it_passes_the_public_checks(model, data):
    checks = cl.check_model(model, data)["status"]
    assert set(checks.drop("affine_head_gives_the_logits")) == {"passed"}


def test_rows_without_edits_are_exactly_unchanged(model, held_out):
    x, _, truth = held_out
    edits = truth.clone()
    edits[::2] = torch.nan
    assert torch.equal(model.predict(x, edits).logits[::2], model(x)[::2])


def test_ruling_out_one_value_leaves_a_group_that_sums_to_one(model, held_out):
    concepts = model.predict(held_out[0], {"colour=red": 0}).concepts
    torch.testing.assert_close(concepts[:, 3:].sum(1), torch.ones(len(concepts)))


def test_an_edit_is_read_back(model, held_out):
    concepts = model.predict(held_out[0], {"round": "yes", "colour": "green"}).concepts
    assert (concepts[:, [0, 4]] > 0.5).float().mean() > 0.95


def test_true_concepts_help_and_false_ones_hurt(model, held_out):
    x, labels, truth = held_out
    false = torch.cat([1 - truth[:, :3], truth[:, 3:].roll(1, dims=1)], dim=1)
    plain, helped, hurt = (
        accuracy(model.predict(x, e).logits, labels) for e in (None, truth, false)
    )
    assert plain > 0.65
    assert helped > plain + 0.03
    assert hurt < plain - 0.03


def test_predict_ignores_and_restores_training_mode(model, held_out):
    twin = copy.deepcopy(model).train()
    assert torch.equal(twin.predict(held_out[0]).logits, model(held_out[0]))
    assert all(layer.training for layer in twin.modules())
    torch.testing.assert_close(twin.state_dict(), model.state_dict(), atol=0, rtol=0)


def test_a_saved_model_gives_the_same_also_in_another_dtype(model, held_out, tmp_path):
    x, _, truth = held_out
    model.save(tmp_path / "model")
    loaded = cl.load(tmp_path / "model", network=blank_network())
    expected = model.predict(x, truth)
    assert loaded.schema == model.schema
    assert torch.equal(loaded.predict(x, truth).logits, expected.logits)
    wide = loaded.double().predict(x, truth).logits
    assert wide.dtype == torch.float64
    assert (wide.argmax(1) == expected.logits.argmax(1)).float().mean() > 0.98


@pytest.mark.parametrize(
    ("x", "message"), [(torch.full((1, 8), torch.nan), "NaN"), (torch.zeros(8), r"shape \(8,\)")]
)
def test_bad_inputs_are_refused(model, x, message):
    with pytest.raises(cl.LeverError, match=message):
        model.predict(x)
