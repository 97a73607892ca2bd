import copy
import threading
from dataclasses import replace

import pytest
import torch
from torch import nn
from toys import CLASSES, NAMES, toy_tensors

import conceptlever as cl
from conceptlever.app import attacks
from conceptlever.app.cases import background_reader
from conceptlever.attacks.concepts.wrong_answers import fewest_wrong_answers
from conceptlever.data.inputs.base import TensorInputs

ANSWERS = {"round": "yes", "colour": "blue"}


def inputs(data, row=None):
    return data.inputs.take(torch.arange(len(data)) if row is None else torch.tensor([row]))


def chances(output):
    return torch.tensor([output["classes"][name] for name in CLASSES])


@pytest.mark.parametrize("kind", ["cbm", "attached", "tuned", "bounded", "finetune-a"])
def test_the_api_says_what_predict_says(serve, made, few, kind):
    model, x = made(kind), inputs(few, 3)
    client = serve(model, few)
    case = client.id(3)
    client.edit(case, {"round": "yes", "large": None})
    (verdict,) = client.edit(case, {"colour": "blue"})["verdicts"]
    expected = model.predict(x, ANSWERS)
    assert torch.allclose(chances(verdict["before"]), model(x).softmax(1)[0], atol=1e-4)
    assert torch.allclose(chances(verdict["after"]), expected.logits.softmax(1)[0], atol=1e-4)
    read = verdict["after"]["concepts"]
    columns = [read[name]["yes"] for name in NAMES[:3]] + list(read["colour"].values())
    assert columns == pytest.approx(expected.concepts[0].tolist(), abs=1e-4)
    assert client.ask("about")["models"][0]["reads_concepts"] == (kind != "finetune-a")


def test_two_models_answer_by_name_whatever_their_order(serve, made, few):
    x, labels, concepts = toy_tensors(rows=200)
    names = {"concept_names": NAMES[::-1], "class_names": CLASSES[::-1]}
    other = cl.train(
        cl.ConceptData.from_tensors(x, 2 - labels, concepts.flip(1), **names), epochs=5
    )
    client = serve({"a": made("cbm"), "b": other}, few)
    second = client.edit(client.id(), ANSWERS)["verdicts"][1]["after"]
    expected = other.predict(inputs(few, 0), ANSWERS).logits.softmax(1)[0].flip(0)
    assert torch.allclose(chances(second), expected, atol=1e-4)
    assert second["concepts"]["colour"] == {"red": 0, "green": 0, "blue": 1}


def test_models_with_other_concepts_are_refused(serve, made, few, odd):
    with pytest.raises(cl.LeverError, match="cannot share a page"):
        serve({"a": made("cbm"), "b": odd[0]}, few)


@pytest.mark.parametrize("kept", [0, background_reader.MAX_KEPT_FLOATS])
def test_filters(serve, made, few, monkeypatch, kept):
    monkeypatch.setattr(background_reader, "MAX_KEPT_FLOATS", kept)
    model = made("cbm")
    client = serve(model, few)
    sure, predicted = model(inputs(few)).softmax(1).max(1)

    def rows(show, **query):
        return [int(case["title"].split()[1]) for case in client.cases(show=show, **query)]

    assert rows("wrong") == (predicted != few.labels).nonzero()[:, 0].tolist() != []
    assert rows("unsure") == sure.argsort()[: (sure < 0.8).sum()].tolist() != []
    counts = fewest_wrong_answers(model, model.encode(inputs(few))).count
    ranked = [case["flip_answers"] for case in client.cases(show="flippable")]
    assert ranked == counts[rows("flippable")].tolist() == sorted(counts.tolist())
    assert rows("all", search="ROW 59") == [59]
    client.edit(client.id(7), ANSWERS)
    assert rows("corrected") == [7]


def test_inputs_without_labels(serve, made, few):
    client = serve(made("cbm"), few.inputs)
    assert client.cases(show="wrong") == []
    assert not client.ask("about")["labelled"]
    assert client.edit(client.id(), ANSWERS)["answers"] == ANSWERS


def test_a_concept_that_is_read_badly_on_validation_rows_is_marked(serve, made, data):
    concepts, rows = data.concepts.clone(), data.rows("val")
    concepts[rows, 2] = 1 - concepts[rows, 2]
    client = serve(made("cbm"), replace(data, concepts=concepts))
    client.cases()
    assert client.ask("about")["models"][0]["unreliable"] == ["large"]


def test_suggestions_match_trying_every_answer(serve, made, few):
    model = made("attached")
    client, x = serve(model, few), inputs(few, 1)
    client.edit(client.id(1), {"round": "yes", "large": None})
    now = model.predict(x, {"round": "yes"})
    readings, expected = (
        model.concept_set.to_value_probabilities(now.concepts)[0],
        {"striped": 0, "colour": 0},
    )
    for (name, value), reading in zip(model.concept_set.answers, readings, strict=True):
        if name in expected:
            after = model.predict(x, {"round": "yes", name: value}).logits.softmax(1)
            expected[name] += float(reading * (after - now.logits.softmax(1)).abs().sum() / 2)
    found = client.ask(f"cases/{client.id(1)}/suggestions")
    assert [s["concept"] for s in found] == sorted(expected, key=expected.get, reverse=True)
    assert {s["concept"]: s["expected_change"] for s in found} == pytest.approx(expected, abs=1e-3)


def test_where_no_answer_moves_the_model_the_least_sure_are_suggested(serve, made, few):
    model = copy.deepcopy(made("cbm"))
    model.head.weight.data.zero_()
    client = serve(model, few)
    read = client.ask(f"cases/{client.id()}/answers")["verdicts"][0]["after"]["concepts"]
    doubtful = sorted(read, key=lambda name: max(read[name].values()))[:3]
    found = client.ask(f"cases/{client.id()}/suggestions")
    assert found == [{"concept": name, "expected_change": 0} for name in doubtful]


@pytest.mark.parametrize(("kind", "trust"), [("cbm", 1), ("cbm", 0.7), ("attached", 1)])
def test_what_if_names_answers_that_work_and_saves_none(serve, made, few, kind, trust):
    model = copy.deepcopy(made(kind))
    if trust < 1:
        model.settings["trust"] = trust
    client, statuses = serve(model, few), []
    for row, target in enumerate(CLASSES * 3):
        case = client.id(row // 3)
        client.edit(case, {"striped": "no"})
        found = client.ask(f"cases/{case}/what-if", target=target)
        assert client.ask(f"cases/{case}/answers")["answers"] == {"striped": "no"}
        statuses.append(found["status"])
        if found["status"] == "solved":
            assert (found["nudge"] is not None) == (kind == "cbm")
            tried = client.edit(case, {s["concept"]: s["value"] for s in found["answers"]})
            after = tried["verdicts"][0]["after"]
            assert after["prediction"] == target
            assert after["classes"][target] == pytest.approx(found["probability"], abs=1e-3)
            client.undo(case)
    assert statuses.count("already") == 3
    assert statuses.count("solved") >= 4


def test_an_attack_on_numbers_flips_the_class(client, made, few):
    found = client.post(f"/api/cases/{client.id()}/attack").json()
    x = inputs(few, 0)
    changed = x.clone()
    for move in found["moves"]:
        changed[0, int(move["name"].split()[1])] = move["after"]
    before, after = (CLASSES[made("cbm")(one).argmax()] for one in (x, changed))
    assert found["outcomes"][0]["before"] == before != after == found["outcomes"][0]["after"]
    assert found["distance"] == pytest.approx(float((changed - x).norm()), rel=1e-4)


def test_attacks_keep_to_the_stated_bounds_which_are_worked_out_once(serve, made, few, monkeypatch):
    spaces = []

    def note(space, *_):
        spaces.append(space)
        raise cl.LeverError("No search is needed.")

    monkeypatch.setattr(attacks, "smallest_change_in", note)
    client = serve(made("cbm"), TensorInputs(inputs(few), (-9, 9)))
    first, second = client.id(0), client.id(1)
    outside = client.post("/api/cases", json={"numbers": [12.5] * 8}).json()["id"]
    for case in (first, outside, second):
        client.post(f"/api/cases/{case}/attack")
    assert spaces[0] is spaces[2]
    ranges = [{(column.low, column.high) for column in space.columns} for space in spaces[:2]]
    assert ranges == [{(-9, 9)}, {(-9, 12.5)}]


class Skipping(nn.Module):
    def __init__(self):
        super().__init__()
        self.inner, self.head = nn.Linear(8, 8), nn.Linear(8, 3)

    def forward(self, x):
        return self.head(self.inner(x) + x)


def test_an_edit_is_neither_held_up_nor_touched_by_an_attack(serve, data, few, monkeypatch):
    model = cl.attach(Skipping(), "inner", data)
    assert not model.backbone.cut.traced
    client, inside, release = serve(model, few), threading.Event(), threading.Event()
    search = attacks.smallest_change_in

    def stuck_in_a_hook(space, net, *arguments, **options):
        with net.backbone.network.inner.register_forward_hook(lambda *a: a[2] * torch.nan):
            inside.set()
            release.wait(60)
        return search(space, net, *arguments, **options)

    monkeypatch.setattr(attacks, "smallest_change_in", stuck_in_a_hook)
    attack = threading.Thread(target=client.post, args=[f"/api/cases/{client.id()}/attack"])
    attack.start()
    assert inside.wait(60)
    after = client.edit(client.id(), ANSWERS)["verdicts"][0]["after"]
    assert attack.is_alive()
    release.set()
    attack.join()
    expected = copy.deepcopy(model).predict(inputs(few, 0), ANSWERS).logits.softmax(1)[0]
    assert torch.allclose(chances(after), expected, atol=1e-4)


def test_mistakes_are_explained_and_save_nothing(client):
    url = f"/api/cases/{client.id()}"
    for reply, status, words in [
        (client.patch(f"{url}/answers", json={"answers": {"rund": "yes"}}), 422, "'round'"),
        (client.patch(f"{url}/answers", json={"answers": ANSWERS | {"large": "7"}}), 422, "'yes'"),
        (client.patch(f"{url}/answers", json={"answer": {}}), 422, "body.answer"),
        (client.patch(f"{url}/answers", json={"clear": ["rund"]}), 422, "'round'"),
        (client.post(f"{url}/preview", json={"answers": {"rund": "yes"}}), 422, "'round'"),
        (client.post(f"{url}/preview", json={"answers": {"large": "7"}}), 422, "'yes'"),
        (client.get(f"{url}/what-if?target=mellon"), 422, "'melon'"),
        (client.get(f"{url}/suggestions?model=x"), 422, "Unknown model"),
        (client.get(f"{url}/image"), 404, "not an image"),
        (client.get("/api/cases/nothing/answers"), 404, "no such case"),
        (client.get("/api/corrections.csv"), 422, "correction yet"),
    ]:
        assert (reply.status_code, words in reply.json()["detail"]) == (status, True), reply.text
    assert client.get(f"{url}/answers").json()["answers"] == {}


def test_openapi_describes_every_route(client):
    paths = client.get("/openapi.json").json()["paths"]
    assert "/api/cases/{case_id}/answers" in paths
    assert all(route["description"] for path in paths.values() for route in path.values())
