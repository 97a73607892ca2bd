"""Concept bottleneck models that were trained elsewhere."""

import inspect
import json
import re
from dataclasses import replace

import pandas as pd
import pytest
import torch
from hub_toys import one_by_one, reviews, tiny, tokenizer
from models import test_contract
from quick import blank_charts, quick_audits
from torch import nn
from toys import CLASSES, NAMES, accuracy
from wrapped_toys import activate, foreign_parts, wrapped

import conceptlever as cl
from conceptlever.attacks.concepts.distance import concept_distance
from conceptlever.cli import main
from conceptlever.cli import wrap as wrapping
from conceptlever.cli.audit_head import audit_head
from conceptlever.data.inputs.base import TensorInputs
from conceptlever.methods.wrap import wrap


class Own(nn.Module):
    """A user's class: a layer, and something of the test's choosing after it."""

    def __init__(self, layer, after=torch.clone):
        super().__init__()
        self.layer, self.after = layer, after

    def forward(self, x):
        return self.after(self.layer(x))


def as_activations(data):
    return replace(data, inputs=TensorInputs(activate(foreign_parts()[0](data.inputs.values))))


CONTRACT = [
    test
    for name, test in vars(test_contract).items()
    if name.startswith("test_") and "held_out" in inspect.signature(test).parameters
]


@pytest.mark.parametrize("test", CONTRACT, ids=lambda test: test.__name__)
def test_a_head_alone_keeps_the_contract(test, data, tmp_path):
    table, rows = as_activations(data), data.rows("test")
    given = {
        "model": wrap(None, foreign_parts()[1], table, gives="probabilities"),
        "held_out": (table.inputs.take(rows), data.labels[rows], data.concepts[rows]),
        "tmp_path": tmp_path,
    }
    test(*(given[name] for name in inspect.signature(test).parameters))


@pytest.mark.parametrize("gives", ["logits", "probabilities"])
@pytest.mark.parametrize("takes", ["logits", "probabilities"])
def test_each_form_gives_the_originals_logits_and_can_be_corrected(gives, takes, data, held_out):
    (x, labels, truth), (predictor, head) = held_out, foreign_parts(takes)
    concepts, logits = activate(predictor(x)), predictor(x)
    if gives == "probabilities":
        predictor = Own(predictor, activate)
        # A probability is taken to be at least 1e-7 away from 0 and 1.
        logits = torch.cat([concepts[:, :3].logit(1e-7), concepts[:, 3:].clamp(1e-7).log()], dim=1)
    model = wrap(predictor, head, data, gives=gives, takes=takes)
    out = model.predict(x)
    expected = head(logits if takes == "logits" else concepts)
    torch.testing.assert_close(out.concepts, concepts)
    torch.testing.assert_close(out.logits, expected, atol=1e-2, rtol=1e-3)
    # The search for a flip starts from here.
    torch.testing.assert_close(model.predict(x, out.concepts).logits, expected, atol=0.05, rtol=0)
    assert accuracy(model.predict(x, truth).logits, labels) > accuracy(out.logits, labels) + 0.03
    assert (model.affine_head(model.encode(x)) is not None) == (takes == "probabilities")


def test_a_head_on_logits_gets_percentiles_and_never_a_weaker_logit(data, held_out):
    x, (predictor, head) = held_out[0], foreign_parts("logits")
    logits = predictor(x)
    high = predictor(data.inputs.take(data.rows("train", "val")))[:, 0].quantile(0.95)
    assert 3 < high < logits[:, 0].max()
    logits[:, 0] = logits[:, 0].clamp(min=high)
    edited = wrapped(data, "logits").predict(x, {"round": "yes"})
    torch.testing.assert_close(edited.logits, head(logits))


def test_a_linear_head_is_solved_exactly_and_another_is_flipped(data, held_out):
    x, (predictor, head), model = held_out[0][:20], foreign_parts(), wrapped(data)
    exact = cl.smallest_flip(head.weight, head.bias, activate(predictor(x)), groups=[[3, 4, 5]])
    torch.testing.assert_close(concept_distance(model, model.encode(x)).distance, exact.distance)
    model = wrapped(data, "logits")
    flip, before = concept_distance(model, model.encode(x)), model.predict(x)
    found = flip.distance.isfinite()
    after = model.predict(x[found], (before.concepts + flip.delta)[found].clamp(0, 1))
    assert found.sum() >= 15
    assert (after.logits.argmax(1) != before.logits[found].argmax(1)).all()


def test_columns_in_another_order_and_in_a_list_give_the_same(data, held_out):
    (x, _, _), (predictor, head), order = held_out, foreign_parts(), [5, 0, 3, 2, 4, 1]
    shuffled = Own(predictor, lambda logits: list(logits[:, order].split(1, dim=1)))
    names, edits = [NAMES[k] for k in order], {"colour": "red", "round": "no"}
    model = wrap(shuffled, (head.weight[:, order], head.bias), data, concept_names=names)
    assert model.concept_names == names
    torch.testing.assert_close(
        model.predict(x, edits).logits, wrapped(data).predict(x, edits).logits
    )


def test_a_two_valued_concept_may_be_named_by_either_value(tmp_path):
    cells = {"a": [0.1, 0.9] * 10, "size": ["big", "small"] * 10, "label": ["x", "y"] * 10}
    pd.DataFrame(cells).to_csv(tmp_path / "t.csv", index=False)
    data = cl.load_data(tmp_path / "t.csv", inputs="a")
    for value in ("big", "small"):
        names = [f"size={value}"]
        model = wrap(None, torch.ones(1, 1), data, gives="probabilities", concept_names=names)
        assert model.predict([[0.25]], {"size": value}).logits.tolist() == [[0, 1]]
        assert [part.tolist() for part in model.affine_head({})] == [[[0], [1]], [0, 0]]


@pytest.mark.parametrize("own", ["predictor", "head", "both", "neither"])
def test_only_a_users_own_classes_are_needed_to_load(own, data, held_out, tmp_path):
    (x, _, truth), (predictor, head) = held_out, foreign_parts("logits")
    predictor = Own(predictor) if own in ("predictor", "both") else predictor
    head = Own(head) if own in ("head", "both") else head
    model = wrap(predictor, head, data, takes="logits")
    model.save(tmp_path / "model")
    network = {"predictor": predictor, "head": head, "both": nn.Sequential(predictor, head)}.get(
        own
    )
    loaded = cl.load(tmp_path / "model", network=network)
    assert torch.equal(loaded.predict(x, truth).logits, model.predict(x, truth).logits)
    if network is not None:
        with pytest.raises(cl.LeverError, match="network="):
            cl.load(tmp_path / "model")


def test_the_parts_are_left_as_found_and_the_model_can_be_improved(data, held_out, tmp_path):
    x, labels, truth = held_out
    parts = nn.Sequential(*foreign_parts()).train().requires_grad_()
    model = wrap(*parts, data)
    cl.tune(model, data).save(tmp_path / "tuned")
    assert accuracy(cl.load(tmp_path / "tuned").predict(x, truth).logits, labels) > 0.95
    assert not torch.equal(cl.harden(model, data, 0.3, epochs=1)(x), model(x))
    assert all(m.training for m in parts.modules())
    assert all(p.requires_grad for p in parts.parameters())
    torch.testing.assert_close(parts.state_dict(), nn.Sequential(*foreign_parts()).state_dict())


def test_a_hugging_face_predictor_of_text_is_saved_whole(tmp_path):
    predictor, texts, weight = tiny("bert"), ["good food", "so bad food staff"], torch.eye(2)
    wrap(predictor, weight, reviews(), tokenizer=tokenizer()).save(tmp_path / "model")
    expected = one_by_one(predictor, texts).sigmoid()
    torch.testing.assert_close(cl.load(tmp_path / "model")(texts), expected)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"gives": "probabilities"}, "gives='logits'"),
        ({"after": activate}, "gives='probabilities'"),
        ({"after": torch.sigmoid, "gives": "probabilities"}, "'colour' do not sum to 1"),
        ({"after": lambda logits: logits[:, :5]}, "5 concept activations"),
        ({"after": lambda logits: {"a": logits}}, "a row of concepts"),
        ({"takes": "logit"}, "Nearest: 'logits'"),
        ({"head": torch.ones(4, 6)}, "4 logits.*3 classes"),
        ({"head": torch.ones(6, 3)}, "head fails on 6 concepts"),
        ({"head": (torch.ones(3, 6), torch.ones(6))}, "shapes"),
        ({"head": torch.full((3, 6), torch.nan)}, "NaN"),
        ({"concept_names": ["oval", *NAMES[1:]]}, "model: 'oval'.*data: 'round'"),
    ],
)
def test_parts_that_do_not_fit_name_the_cause(change, message, data):
    predictor, head = foreign_parts()
    arguments = {"head": head, **change}
    with pytest.raises(cl.LeverError, match=message):
        wrap(Own(predictor, arguments.pop("after", torch.clone)), data=data, **arguments)


@pytest.fixture
def files(held_out, tmp_path, monkeypatch):
    """The head as a table, whose rows and columns are in another order, and as a state dict."""
    monkeypatch.chdir(tmp_path)
    (x, labels, truth), (predictor, head) = held_out, foreign_parts()
    weights = pd.DataFrame(head.weight.numpy(), pd.Index(CLASSES, name="class"), NAMES)
    weights.assign(bias=head.bias.numpy()).iloc[::-1, ::-1].to_csv("head.csv")
    torch.save(head.state_dict(), "head.pt")
    table = pd.DataFrame(activate(predictor(x)).numpy(), columns=NAMES)
    table.assign(label=[CLASSES[label] for label in labels]).to_csv("rows.csv", index=False)
    pd.DataFrame(truth.numpy(), columns=NAMES).to_csv("truth.csv", index=False)
    return tmp_path


@pytest.mark.parametrize(("head", "truth"), [("head.csv", "truth.csv"), ("head.pt", None)])
@quick_audits()
@blank_charts()
def test_a_head_and_a_table_are_audited(head, truth, files, held_out):
    (x, labels, concepts), (predictor, linear) = held_out, foreign_parts()
    arguments = {"out": files / "out", "truth": truth and files / truth}
    assert audit_head(files / head, files / "rows.csv", **arguments) == 0
    (entry,) = json.loads((files / "out" / "report.json").read_text())["models"]
    readings = activate(predictor(x))
    right = linear(readings).argmax(1) == labels
    flip = cl.smallest_flip(linear.weight, linear.bias, readings[right], groups=[[3, 4, 5]])
    assert entry["accuracy"] == pytest.approx(accuracy(linear(readings), labels))
    assert entry["concept_distance_median"] == pytest.approx(
        flip.distance.median().item(), abs=0.01
    )
    corrected = truth and pytest.approx(accuracy(linear(concepts), labels))
    assert entry["corrected_accuracy"] == corrected
    advised = re.findall(r"(\w+)=", json.dumps([entry["findings"], entry["checks"]]))
    assert set(advised) <= set(inspect.signature(audit_head).parameters)


@pytest.mark.parametrize(
    "spellings",
    [("apple", "Melon", "plum"), ("-2", "-1", "1"), ("2.0", "10.0", "11.0"), ("2.5", "10", "11")],
)
@quick_audits()
@blank_charts()
def test_a_head_without_names_has_its_classes_sorted_as_any_data(spellings, files, held_out):
    (x, labels, _), (predictor, head) = held_out, foreign_parts()
    table = pd.read_csv("rows.csv").assign(label=[spellings[label] for label in labels])
    table.to_csv("rows.csv", index=False)
    audit_head(files / "head.pt", files / "rows.csv", out=files / "out")
    (entry,) = json.loads((files / "out" / "report.json").read_text())["models"]
    assert entry["accuracy"] == pytest.approx(accuracy(head(activate(predictor(x))), labels))


def test_a_table_that_does_not_fit_the_head_names_the_cause(files):
    table = pd.read_csv("rows.csv")
    for spoilt, message in [
        (table.drop(columns="large"), "Unknown column 'large'"),
        (table.replace("plum", "pear"), "but not 'pear'"),
        (table.assign(large=table["large"].where(table.index != 3)), "row 5 of"),
    ]:
        spoilt.to_csv("spoilt.csv", index=False)
        with pytest.raises(cl.LeverError, match=message):
            audit_head(files / "head.csv", files / "spoilt.csv", out=files / "out")


def test_the_command_wraps_a_factory_and_a_table_of_weights(files, held_out):
    (x, labels, truth), (predictor, head) = held_out, foreign_parts()
    table = pd.DataFrame(x.numpy()).add_prefix("x").assign(label=[CLASSES[y] for y in labels])
    table[NAMES[:3]] = truth[:, :3].int().numpy()
    table["colour"] = [NAMES[3 + k].partition("=")[2] for k in truth[:, 3:].argmax(1)]
    table.to_csv("toy.csv", index=False)
    torch.save(predictor.state_dict(), "predictor.pt")
    (files / "mine.py").write_text("from torch import nn\nmake = lambda: nn.Linear(8, 6)")
    parts = {"network": "mine.py:make", "weights": files / "predictor.pt", "head": "head.csv"}
    wrapping.wrap(["toy.csv"], out=files / "model", concept_names=",".join(NAMES), **parts)
    model = cl.load("model")
    assert model.classes == tuple(CLASSES[::-1])
    torch.testing.assert_close(model(x).flip(1), head(activate(predictor(x))))
    assert main(["predict", "model", "toy.csv", "--set", "colour=blue"]) == 0
