"""What every kind of model must do."""

import copy

import pytest
import torch
from toys import accuracy, blank_network

import conceptlever as cl


def test_forward_is_encode_then_decide(model, held_out):
    x = held_out[0]
    state = model.encode(x)
    assert {len(part) for part in state.values()} == {len(x)}
    assert torch.equal(model(x), model.decide(state))
    assert torch.equal(model(x), model.predict(x).logits)


def test_concepts_are_probabilities_and_groups_sum_to_one(model, held_out):
    for edits in (None, {"colour": "blue"}, {"colour=red": 0}):
        concepts = model.predict(held_out[0], edits).concepts
        assert concepts.min() >= 0
        assert concepts.max() <= 1
        torch.testing.assert_close(concepts[:, 3:].sum(1), torch.ones(len(concepts)))


def test_rows_without_edits_are_unchanged(model, held_out):
    x, _, truth = held_out
    edits = truth.clone()
    edits[::2] = torch.nan
    plain, edited = model.predict(x), model.predict(x, edits)
    assert torch.equal(edited.logits[::2], plain.logits[::2])
    assert not torch.equal(edited.logits[1::2], plain.logits[1::2])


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


def test_results_do_not_depend_on_batch_or_order(model, held_out):
    x, _, truth = held_out
    rows = torch.tensor([17, 3, 101])
    whole, part = model.predict(x, truth), model.predict(x[rows], truth[rows])
    torch.testing.assert_close(part.logits, whole.logits[rows], atol=2e-2, rtol=1e-2)


def test_edit_leaves_the_old_state_alone(model, held_out):
    state = model.encode(held_out[0])
    before = {key: value.clone() for key, value in state.items()}
    model.decide(model.edit(state, held_out[2]))
    torch.testing.assert_close(state, before, equal_nan=True, atol=0, rtol=0)


def test_predict_ignores_and_restores_training_mode(model, held_out):
    twin = copy.deepcopy(model).train()
    assert torch.equal(twin.predict(held_out[0]).logits, model(held_out[0]))
    assert all(layer.training for layer in twin.modules())
    torch.testing.assert_close(twin.state_dict(), model.state_dict(), atol=0, rtol=0)


def test_it_works_in_inference_mode(model, held_out):
    x, _, truth = held_out
    with torch.inference_mode():
        logits = model.predict(x.clone(), truth.clone()).logits
    assert torch.equal(logits, model.predict(x, truth).logits)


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


def test_an_affine_head_gives_the_logits(model, held_out):
    state = model.edit(model.encode(held_out[0]), held_out[2])
    head = model.affine_head(state)
    if head is None:
        pytest.skip("the head is not affine")
    torch.testing.assert_close(model.read(state) @ head[0].T + head[1], model.decide(state))


@pytest.mark.parametrize(
    ("x", "message"), [(torch.full((1, 8), torch.nan), "NaN"), (torch.zeros(8), r"shape \(8,\)")]
)
def test_bad_inputs_are_refused(model, x, message):
    with pytest.raises(cl.LeverError, match=message):
        model.predict(x)
