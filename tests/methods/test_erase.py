"""`erase`: the theorem behind it, a planted shortcut, and what the new model can still do."""

import copy
from dataclasses import replace
from functools import cache

import pandas as pd
import pytest
import torch
import torch.nn.functional as F
from quick import quick_probes
from sklearn.linear_model import LinearRegression
from toys import CLASSES, NAMES, accuracy, blank_network, toy_tensors

import conceptlever as cl
from conceptlever.cli import main
from conceptlever.fitting.erasure import disagreeing_rows, fit_eraser, group_weights
from conceptlever.fitting.marks import find_mark
from conceptlever.fitting.training_set import TrainingSet
from conceptlever.methods import further_training
from conceptlever.methods.recipes import erasing
from conceptlever.models.kinds.erased import Eraser

STAMP, MELON = 7, 1


@pytest.fixture(autouse=True)
def _short_training(monkeypatch):
    monkeypatch.setattr(erasing, "SCHEDULE", further_training.SCHEDULE.lasting(1))
    monkeypatch.setattr(erasing, "RATES", (0.1,))
    monkeypatch.setattr(erasing, "PROBE_ROWS", 500)
    monkeypatch.setattr(erasing, "UNMARKING", {False: (40, 0.02, 128)})


def stamped(x, on):
    x = x.clone()
    x[:, STAMP] += 4 * on
    return x


@cache
def shortcut(disagreeing=0.04):
    """The toy problem with a stamp on nearly all melons, and a network that has learnt it."""
    x, labels, concepts = toy_tensors(noise=0.3)
    random = torch.Generator().manual_seed(0)
    stamp = (labels == MELON) ^ (torch.rand(len(x), generator=random) < disagreeing)
    data = cl.ConceptData.from_tensors(
        stamped(x, stamp),
        labels,
        concepts=torch.cat([concepts, stamp[:, None]], dim=1),
        concept_names=[*NAMES, "stamp"],
        class_names=CLASSES,
    )
    with torch.random.fork_rng():
        torch.manual_seed(0)
        network = blank_network()
    optimiser = torch.optim.Adam(network.parameters(), lr=0.02)
    for _ in range(15):
        F.cross_entropy(network(stamped(x, stamp)), labels).backward()
        optimiser.step()
        optimiser.zero_grad()
    return data, cl.attach(network, "1", data)


@cache
def without_the_stamp():
    data, model = shortcut()
    return cl.erase(model, data, "stamp", train_backbone=False, show=False)


def against_the_stamp(model):
    """The accuracy on new rows in which all but the melons have the stamp, and how it is read."""
    x, labels, _ = toy_tensors(rows=300, noise=0.3, seed=5)
    prediction = model.predict(stamped(x, labels != MELON))
    read = (prediction.concepts[:, -1] > 0.5) == (labels != MELON)
    return accuracy(prediction.logits, labels), read.float().mean()


@pytest.mark.parametrize("width", [12, 500])
def test_no_linear_predictor_of_the_concepts_is_left_within_classes(width):
    random = torch.Generator().manual_seed(0)
    labels, colour, flag = (torch.randint(n, (300,), generator=random) for n in (4, 3, 2))
    flag = flag | (labels == 0)
    truth = torch.cat([F.one_hot(colour, 4), flag[:, None]], dim=1).double()  # no row is white
    classes = F.one_hot(labels).double()
    signal = torch.cat([truth, classes], dim=1)
    z = signal @ torch.randn(9, width, generator=random).double()
    z += 0.3 * torch.randn(z.shape, generator=random)
    z[:, 0] = 0
    truth[:100, 4] = torch.nan
    names = ["colour=red", "colour=green", "colour=blue", "colour=white", "flag"]
    eraser = Eraser(width, 4).double()
    fit_eraser(eraser, list(cl.ConceptSet.from_columns(names)), z, truth, labels)
    erased = eraser({"z": z})["z"]

    def explained(features, target, given):
        """What 8 of the features explain of the target, beyond what is given."""
        rows, errors = ~target.isnan(), []
        for x in (given[rows], torch.cat([given, features[:, -8:]], dim=1)[rows]):
            errors.append(1 - LinearRegression().fit(x, target[rows]).score(x, target[rows]))
        return 1 - errors[1] / errors[0]

    for column in (0, 1, 2, 4):
        assert explained(z, truth[:, column], classes) > 0.6
        assert explained(erased, truth[:, column], classes) < 1e-9
    assert explained(erased, classes[:, 0], torch.ones(300, 1)) > 0.6
    assert torch.allclose(eraser({"z": erased})["z"], erased)


def test_groups_count_alike_unless_they_are_tiny():
    labels = torch.tensor([0] * 50 + [1] * 21)
    truth = torch.tensor([0.0] * 40 + [1] * 10 + [1] * 12 + [torch.nan] * 8 + [0])[:, None]
    weights = group_weights(list(cl.ConceptSet.from_columns(["flag"])), truth, labels)
    totals = torch.stack([part.sum() for part in weights.split([40, 10, 12, 8, 1])])
    assert torch.allclose(totals, torch.tensor([1, 1, 1, 1, 0.2]) / 4.2)
    assert disagreeing_rows(truth[:, 0].nan_to_num(-1).long(), labels) == 11


def test_a_mark_is_found_where_it_was_put_and_nowhere_else():
    data, model = shortcut()
    stamp = data.concept_set.by_name["stamp"]
    (shifts,) = find_mark(stamp, TrainingSet(data, model.backbone, frozen=True)).shifts
    assert shifts[STAMP] == pytest.approx(4, abs=0.2)
    assert not shifts[:STAMP].any()
    unrelated = data.concepts.clone()
    unrelated[:, -1] = torch.arange(len(data)) % 2
    training = TrainingSet(replace(data, concepts=unrelated), model.backbone, frozen=True)
    assert find_mark(stamp, training) is None


@pytest.mark.parametrize("train_backbone", [False, True])
def test_a_shortcut_is_unlearnt_and_still_read(train_backbone, capsys):
    data, model = shortcut()
    weights = {name: tensor.clone() for name, tensor in model.state_dict().items()}
    erased = cl.erase(model, data, "stamp", train_backbone=train_backbone)
    right, read = against_the_stamp(erased)
    assert against_the_stamp(model)[0] < 0.4
    assert right > 0.75
    assert read > 0.9
    assert all(torch.equal(weights[name], now) for name, now in model.state_dict().items())
    if not train_backbone:
        assert torch.equal(erased.backbone.network[0].weight, model.backbone.network[0].weight)

    rows, changes = data.rows("val"), erased.before_after
    x, labels = data.inputs.take(rows), data.labels[rows]
    group = (labels == MELON) & (data.concepts[rows, -1] == 1)
    table = changes.to_frame().set_index(["model", "class", "concept_value"])["value"]
    for side, one in (("before", model), ("after", erased)):
        assert table[side, "melon", "yes"] == pytest.approx(accuracy(one(x[group]), labels[group]))
    assert capsys.readouterr().out == f"{changes}\n"
    assert "melon, stamp=yes" in str(changes)

    before, after = (cl.reliance(one, data, rows=50).loc["stamp"] for one in (model, erased))
    assert before["flip_share"] > 0.2
    assert after["flip_share"] == 0
    assert after[["tcav", "tcav_p"]].isna().all()


@pytest.mark.parametrize("kind", ["cbm", "cem", "tuned", "bounded", "finetune-a", "wrapped-logits"])
def test_no_edit_or_reading_of_an_erased_concept_reaches_the_class(
    kind, made, data, held_out, tmp_path
):
    model, (x, _, truth) = made(kind), held_out
    with quick_probes():
        erased = cl.erase(model, data, ["large", "colour"], train_backbone=False, show=False)
    assert erased.erased == ("large", "colour")
    assert getattr(erased, "max_influence", None) == getattr(model, "max_influence", None)
    erased.save(tmp_path / "erased")
    erased = cl.load(tmp_path / "erased", network=blank_network())
    others, theirs = {"round": truth[:, 0].tolist()}, {"large": "yes", "colour": "blue"}
    plain, edited = erased.predict(x, others), erased.predict(x, others | theirs)
    assert torch.allclose(plain.logits, edited.logits, atol=1e-5)
    assert (edited.concepts[:, 2:] == torch.tensor([1, 0, 0, 1])).all()
    old = model.predict(x, others).logits, model.predict(x, others | theirs).logits
    assert not torch.allclose(*old, atol=1e-2)
    assert torch.allclose(plain.concepts[:, 2:], erased.predict(x).concepts[:, 2:], atol=1e-6)
    if (effects := erased.answer_effects(erased.encode(x))) is not None:
        assert effects[:, :4].any()
        assert not effects[:, 4:].any()
    erased.untuned.probe.net.bias.data[2:4] += 3
    assert torch.allclose(erased.predict(x, others).logits, plain.logits, atol=1e-5)


def test_it_stays_erased_through_hardening_and_a_second_erasure(caplog):
    (data, _), erased = shortcut(), without_the_stamp()
    hardened = cl.harden(erased, data, 0.2, epochs=3, show=False)
    assert against_the_stamp(hardened)[0] > 0.65
    assert not torch.allclose(hardened.eraser.directions, erased.eraser.directions, atol=1e-3)
    twice = cl.erase(erased, data, ["striped"], train_backbone=False, show=False)
    assert twice.erased == ("stamp", "striped")
    assert twice.base.kind == "probed"
    assert "Erasing cost much" in caplog.text
    with pytest.raises(cl.LeverError, match="Tune the model first, and erase afterwards"):
        cl.tune(erased, data, "posthoc-cbm")
    unlabelled = data.concepts.clone()
    unlabelled[:, -1] = torch.nan
    cl.harden(erased, replace(data, concepts=unlabelled), 0.2, epochs=1, show=False)
    assert "may rely on an erased concept again" in caplog.text


def test_an_erased_concepts_reading_is_no_leak():
    (data, _), erased = shortcut(), copy.deepcopy(without_the_stamp())
    before = cl.leakage(erased, data)
    erased.probe.net.weight.neg_().add_(1)
    assert cl.leakage(erased, data) == before


def test_what_cannot_be_erased_is_refused(made, data):
    always, model = shortcut(disagreeing=0)
    with pytest.raises(cl.LeverError, match="in 0 of them it has another value"):
        cl.erase(model, always, ["stamp"])
    for names, message in (
        (["stmap"], "Unknown concept 'stmap'"),
        ([], "at least one"),
        (list(data.concept_set.by_name), "nothing to decide by"),
    ):
        with pytest.raises(cl.LeverError, match=message):
            cl.erase(made("cbm"), data, names)


@quick_probes()
def test_the_command_writes_an_erased_model(tmp_path, capsys):
    x, labels, concepts = toy_tensors(rows=200)
    table = pd.DataFrame(x.numpy()).add_prefix("x").assign(label=labels.numpy())
    table[NAMES[:3]] = concepts[:, :3].numpy()
    path, model, out = (str(tmp_path / name) for name in ("fruit.csv", "model", "erased"))
    table.to_csv(path, index=False)
    cl.train(cl.load_data(path), epochs=1).save(model)
    assert main(["erase", model, "large,round", "--data", path, "--out", out]) == 0
    assert "Accuracy on validation rows" in capsys.readouterr().out
    assert cl.load(out).erased == ("large", "round")
