import copy
from dataclasses import replace

import pytest
import torch
from toys import accuracy, toy_network

import conceptlever as cl
from conceptlever.data.datasets.synthetic import synthetic_data


def without_labels(data, rows):
    return replace(data, concepts=data.concepts.index_fill(0, rows, torch.nan))


@pytest.mark.usefixtures("full_tuning")
def test_unedited_classes_stay_and_corrections_reach_the_ceiling(made, data, held_out):
    x, labels, truth = held_out
    tuned = cl.tune(before := made("attached"), data)
    assert torch.equal(tuned(x).argmax(1), before(x).argmax(1))
    assert torch.equal(tuned.predict(x).concepts, before.predict(x).concepts)
    # The toy's concepts settle its class, so the ceiling is 1.
    (last,) = cl.correction_curve(tuned, data, shares=[1]).itertuples()
    assert last.ceiling == 1
    assert last.gap_closed > 0.9  # one row is 0.024 of the gap
    assert accuracy(tuned.predict(x, truth).logits, labels) == pytest.approx(last.accuracy)


@pytest.mark.parametrize("unlabelled", ["train", "val"])
def test_concept_labels_on_one_split_are_enough(unlabelled, made, data, held_out):
    x, labels, truth = held_out
    tuned = cl.tune(made("attached"), without_labels(data, data.rows(unlabelled)))
    assert accuracy(tuned.predict(x, truth).logits, labels) > 0.95


def test_a_class_without_concept_labels_is_learnt_from_its_other_rows(made, data, held_out):
    x, labels, truth = held_out
    rows = data.rows("train")
    tuned = cl.tune(made("attached"), without_labels(data, rows[data.labels[rows] == 1]))
    assert accuracy(tuned.predict(x, truth).logits[labels == 1], 1) > 0.85


def test_it_sees_no_test_row_and_leaves_its_model_alone(made, data, held_out):
    x, _, truth = held_out
    weights, rows = copy.deepcopy(made("attached").state_dict()), data.rows("test")
    spoilt = replace(without_labels(data, rows), labels=data.labels.index_fill(0, rows, 0))
    with torch.inference_mode():
        again = cl.tune(made("tuned"), spoilt)
    assert torch.equal(again.predict(x, truth).logits, made("tuned").predict(x, truth).logits)
    torch.testing.assert_close(made("attached").state_dict(), weights, atol=0, rtol=0)


def test_the_scale_of_the_logits_does_not_matter(made, data, held_out):
    x, _, truth = held_out
    loud = copy.deepcopy(made("attached"))
    for parameter in loud.backbone.tail_parameters():
        parameter *= 1e4
    chances = [m.predict(x, truth).logits.softmax(1) for m in (cl.tune(loud, data), made("tuned"))]
    torch.testing.assert_close(*chances, atol=0.03, rtol=0)


def test_an_answer_moves_the_concepts_that_go_with_it(made, held_out):
    # Melons are round and striped.
    yes, no = (made("tuned").predict(held_out[0], {"round": v}).concepts for v in ("yes", "no"))
    assert yes[:, 1].mean() > no[:, 1].mean() + 0.01


@pytest.mark.parametrize(
    ("options", "front_moves"), [({"beta": 0.5}, False), ({"train_backbone": True}, True)]
)
def test_finetune_i_trains_the_front_only_if_asked(options, front_moves, made, data):
    before = made("attached")
    after = cl.tune(before, data, "finetune-i", epochs=1, **options)
    same = {k: torch.equal(v, after.state_dict()[k]) for k, v in before.state_dict().items()}
    assert same["backbone.network.0.weight"] != front_moves
    assert not same["backbone.network.2.weight"]
    assert same["probe.net.weight"]


def test_with_beta_0_the_concepts_play_no_part(made, data, held_out):
    shuffled = replace(data, concepts=data.concepts.flip(0))
    for beta in (0, 1):
        a, b = (
            cl.tune(made("attached"), d, "finetune-i", beta=beta, epochs=1)
            for d in (data, shuffled)
        )
        assert torch.equal(a(held_out[0]), b(held_out[0])) == (beta == 0)


@pytest.mark.parametrize("options", [{"probe": "nonlinear"}, {"distance": "cosine"}])
def test_either_probe_and_either_distance_correct(options, data, held_out, monkeypatch):
    # Each strength that is tried costs a solve, which is slow for a nonlinear probe.
    if "probe" in options:
        monkeypatch.setattr("conceptlever.methods.probe_fitting.STRENGTHS", (3.0, 30.0))
        monkeypatch.setattr("conceptlever.methods.probe_fitting.STRENGTH_ROWS", 12)
    x, labels, truth = held_out
    few = without_labels(data, torch.cat([data.rows("train")[150:], data.rows("val")[50:]]))
    model = cl.attach(toy_network(), "1", few, **options)
    assert accuracy(model.predict(x, truth).logits, labels) > accuracy(model(x), labels) + 0.03


def test_the_gain_grows_with_the_labelled_rows(made, data):
    few = without_labels(data, data.rows("train", "val")[110:])
    curve = cl.label_curve(made("attached"), few)
    assert curve["labelled_rows"].tolist() == [27, 55, 110]
    assert curve["gain"].iloc[-1] > max(0.1, curve["gain"].iloc[0])


@pytest.mark.parametrize("name", ["bottleneck", "incomplete"])
def test_only_the_bottleneck_data_has_concepts_that_settle_the_class(name):
    data = synthetic_data(name, rows=2000, inputs=20, concepts=6)
    x = data.inputs.take(torch.arange(2000))
    torch.testing.assert_close(x.std(0), torch.ones(20), atol=1e-3, rtol=0)
    assert data.concepts.mean(0).tolist() == pytest.approx([0.5] * 6, abs=0.01)
    pairs = torch.cat([data.concepts, data.labels[:, None]], dim=1)
    assert (len(pairs.unique(dim=0)) == len(data.concepts.unique(dim=0))) == (name == "bottleneck")


@pytest.mark.parametrize(
    ("kind", "options", "message"),
    [
        ("attached", {"method": "finetune"}, "Nearest: 'finetune-"),
        ("attached", {"beta": 0.5}, "only to 'finetune-i'"),
        ("attached", {"method": "finetune-i", "beta": 2}, "from 0 to 1"),
        ("cbm", {"method": "finetune-i"}, "probed black box"),
    ],
)
def test_bad_options_name_their_cause(kind, options, message, made, data):
    with pytest.raises(cl.LeverError, match=message):
        cl.tune(made(kind), data, **options)


def test_a_bare_network_is_sent_to_attach(data):
    with pytest.raises(cl.LeverError, match="attach"):
        cl.tune(toy_network(), data)
