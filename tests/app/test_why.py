"""The routes for explanations, attacks on images, previews and added cases."""

import base64
import copy
import io
import time
from dataclasses import replace

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from PIL import Image
from torch import nn
from toys import CLASSES

import conceptlever as cl
from conceptlever.app import attacks
from conceptlever.app.explanations.concept_maps import concept_map, features_and_map
from conceptlever.models.backbones.backbone import Backbone
from conceptlever.models.kinds.bottleneck import BottleneckModel

ANSWERS = {"round": "yes", "colour": "blue"}


def one(data, row):
    return data.inputs.take(torch.tensor([row]))


def lead(model, x, answers, why):
    logits = model.predict(x, answers or None).logits[0]
    return float(logits[CLASSES.index(why["leading"])] - logits[CLASSES.index(why["runner_up"])])


def parts(why, key):
    return {part["concept"]: part[key] for part in why["contributions"]}


@pytest.mark.parametrize("kind", ["cbm", "attached", "tuned", "bounded", "finetune-a"])
def test_contributions_are_what_predict_shows(serve, made, few, kind):
    model, x = made(kind), one(few, 3)
    client = serve(model, few)
    why = client.ask(f"cases/{client.id(3)}/why")
    expected = cl.contributions(model, few, x)["contribution"] * model.reads_concepts
    scale = lead(model, x, {}, why) / lead(model.untuned, x, {}, why)
    assert parts(why, "reading") == pytest.approx((scale * expected).to_dict(), abs=1e-3)

    after = client.edit(client.id(3), ANSWERS | {"large": None})["verdicts"][0]["after"]
    why = client.ask(f"cases/{client.id(3)}/why")
    ranked = sorted(CLASSES, key=after["classes"].get)
    assert [why["runner_up"], why["leading"]] == ranked[-2:]
    assert why["log_odds"] == pytest.approx(lead(model, x, ANSWERS, why), abs=1e-3)
    for concept, part in parts(why, "answer").items():
        others = {name: value for name, value in ANSWERS.items() if name != concept}
        assert part == pytest.approx(why["log_odds"] - lead(model, x, others, why), abs=2e-3)
    sizes = [max(abs(c["reading"] + c["answer"]), abs(c["answer"])) for c in why["contributions"]]
    assert sizes == sorted(sizes, reverse=True)
    if kind in ("cbm", "tuned"):
        assert (why["rest"] is not None) == (kind == "cbm")


def test_under_a_linear_head_a_contribution_is_weight_times_difference(serve, made, few):
    model = copy.deepcopy(made("cbm"))
    model.settings["trust"] = 1.0
    client = serve(model, few.inputs)
    client.edit(client.id(3), ANSWERS)
    why = client.ask(f"cases/{client.id(3)}/why")
    first, second = (CLASSES.index(why[key]) for key in ("leading", "runner_up"))
    weights, bias = (p.detach()[first] - p.detach()[second] for p in model.head.parameters())
    even = torch.tensor([1 / 2] * 3 + [1 / 3] * 3)
    terms = weights * (model.predict(one(few, 3), ANSWERS).concepts[0] - even)
    found = {c["concept"]: c["reading"] + c["answer"] for c in why["contributions"]}
    expected = dict(zip(few.concept_set.by_name, [*terms[:3], terms[3:].sum()], strict=True))
    assert found == pytest.approx({k: float(v) for k, v in expected.items()}, abs=1e-4)
    assert why["rest"] == pytest.approx(float(bias + weights @ even), abs=1e-4)
    assert why["usual"] == "even"
    assert client.ask(f"cases/{client.id()}/similar") == {"cases": [], "searched": 0, "total": 0}
    assert client.ask("lever")["status"] == "unmeasured"


def test_similar_cases_and_examples_are_others_and_never_test_cases(client, made, few):
    rows = {case["id"]: row for row, case in enumerate(client.cases())}
    own = int(few.rows("train")[0])
    case, allowed = client.id(own), [r for r in range(60) if few.split[r] != "test" and r != own]
    while (found := client.ask(f"cases/{case}/similar"))["searched"] < found["total"]:
        pass
    z = made("cbm").backbone(few.inputs.values)["z"].detach()
    cosines = F.cosine_similarity(z, z[own : own + 1])
    nearest = sorted(allowed, key=lambda row: -cosines[row])[:6]
    assert [rows[c["id"]] for c in found["cases"]] == nearest
    assert [c["similarity"] for c in found["cases"]] == pytest.approx(cosines[nearest], abs=1e-3)

    truths = {"colour": few.concepts[:, 3:].argmax(1), "large": few.concepts[:, 2]}
    for concept, truth in truths.items():
        for k, value in enumerate(client.ask(f"cases/{case}/examples", concept=concept)):
            shown = {rows[c["id"]] for c in value["cases"]}
            fitting = [row for row in allowed if truth[row] == k]
            assert len(shown) == 4
            assert shown <= set(fitting)
            assert set(few.labels[[*shown]].tolist()) == set(few.labels[fitting].tolist())
    assert "'round'" in client.get(f"/api/cases/{case}/examples?concept=rund").json()["detail"]


@pytest.mark.parametrize("status", ["helps", "harms"])
def test_a_lever_that_does_harm_is_found_on_validation_rows(serve, made, data, status):
    concepts = data.concepts.clone()
    if status == "harms":
        concepts[data.rows("val")] = concepts[data.rows("val")].flip(0)
    model, rows = made("cbm"), data.rows("val")
    client = serve(model, replace(data, concepts=concepts))
    while (check := client.ask("lever"))["status"] == "pending":
        time.sleep(0.01)
    before, after = (
        (model.predict(data.inputs.take(rows), edits).logits.argmax(1) == data.labels[rows]).sum()
        for edits in (None, concepts[rows])
    )
    assert (check["status"], check["cases"]) == (status, len(rows))
    assert [check["before"], check["after"]] == pytest.approx([int(before) / 180, int(after) / 180])
    assert check["low"] < check["after"] - check["before"] < check["high"]


def test_a_concept_map_is_exact_or_absent():
    x = torch.zeros(1, 3, 4, 6)
    x[0, 0, 1, 4] = 1
    names = ["red", "hue=a", "hue=b", "hue=c"]
    labels = torch.tensor([[1.0, 0, 0, 1]])
    schema = cl.ConceptData.from_tensors(
        x, [0], labels, concept_names=names, class_names=["p", "q"], split=["train"]
    ).schema

    def map_of(concept, pool, probe="linear"):
        backbone = Backbone(nn.Sequential(nn.Identity(), pool(1), nn.Flatten()), width=3)
        model = BottleneckModel(schema, backbone, probe=probe).requires_grad_(False)
        if probe == "linear":
            model.probe.net.weight.zero_()[:, 0] = torch.tensor([48.0, 2, 4, 9])
            model.probe.net.bias.copy_(torch.tensor([-1.0, 0, 0, 0]))
        else:
            for layer in model.probe.net[::2]:
                layer.weight.fill_(1), layer.bias.fill_(-0.5)
        seen = features_and_map(backbone, x)
        return concept_map(model, *seen, schema.concepts.by_name[concept])

    red, hue = (map_of(concept, nn.AdaptiveAvgPool2d) for concept in ("red", "hue"))
    assert (red.value, red.cells) == ("yes", (48 * x[0, 0] - 1).tolist())
    assert (hue.value, hue.cells) == ("c", (6 * x[0, 0]).tolist())
    assert map_of("red", nn.AdaptiveMaxPool2d) is None
    assert map_of("red", nn.AdaptiveAvgPool2d, "nonlinear") is None


def decoded(url):
    return base64.b64decode(url.partition(",")[2])


def test_the_attacks_picture_fools_the_model_as_a_file(serve, cropping):
    model, data = cropping
    client = serve(model, data)
    found = client.post(f"/api/cases/{client.id(1)}/attack").json()
    files = {name: decoded(url) for name, url in found["pictures"].items()}
    original, changed, heat = (Image.open(io.BytesIO(file)) for file in files.values())
    assert model.predict([original, changed]).logits.argmax(1).tolist() == [1, 0]
    assert [(o["before"], o["after"]) for o in found["outcomes"]] == [("hot", "cold")]
    moved = np.abs(np.asarray(changed, int) - np.asarray(original))
    assert moved.max() == pytest.approx(255 * found["largest"], abs=1e-3)
    assert np.linalg.norm(moved) == pytest.approx(255 * found["distance"], rel=1e-4)
    assert moved.max(2).flat[np.asarray(heat, int).sum(2).argmax()] == moved.max()


def test_a_picture_that_fails_as_a_file_is_not_shown(serve, cropping, monkeypatch):
    client, png = serve(*cropping), attacks.png
    monkeypatch.setattr(attacks, "png", lambda image: png(one(cropping[1], 1)[0]))
    found = client.post(f"/api/cases/{client.id(1)}/attack").json()
    assert (found["status"], found["pictures"]) == ("not_found", {})


def test_what_if_names_the_answers_it_overrules_and_can_keep_them(client, made, few):
    case, saved = client.id(), {"round": "yes", "striped": "yes"}
    assert client.edit(case, saved)["verdicts"][0]["after"]["prediction"] == "melon"
    found = client.ask(f"cases/{case}/what-if", target="apple")
    proposed = {answer["concept"]: answer["value"] for answer in found["answers"]}
    assert [answer["overrules"] for answer in found["answers"]] == [*map(saved.get, proposed)]
    assert proposed.keys() & saved
    kept = client.ask(f"cases/{case}/what-if", target="apple", keep=True)
    assert not {answer["concept"] for answer in kept["answers"]} & saved.keys()

    output = client.post(f"/api/cases/{case}/preview", json={"answers": proposed}).json()
    expected = made("cbm").predict(one(few, 0), saved | proposed).logits.softmax(1)[0]
    assert list(output["classes"].values()) == pytest.approx(expected.tolist(), abs=1e-4)
    assert client.ask(f"cases/{case}/answers")["answers"] == saved


def test_an_added_case_is_renamed_and_removed_and_keeps_its_answers(serve, client, made, few):
    body = {"numbers": [0.5] * 8, "title": "first"}
    added = client.post("/api/cases", json=body).json()
    url = f"/api/cases/{added['id']}"
    assert (added["new"], client.post("/api/cases", json=body).json()["new"]) == (True, False)
    client.edit(added["id"], ANSWERS)
    assert client.patch(url, json={"title": " second "}).json()["title"] == "second"
    assert "empty" in client.patch(url, json={"title": " "}).json()["detail"]
    assert "Only a case that was added" in client.delete(f"/api/cases/{client.id(1)}").text
    assert [case["title"] for case in client.cases(show="uploaded")] == ["second"]
    client.delete(url).raise_for_status()

    again = serve(made("cbm"), few)
    assert (again.cases(show="uploaded"), again.get(url).status_code) == ([], 404)
    assert again.ask("about")["warnings"] == []
    assert again.post("/api/cases", json=body).json()["new"]
    assert again.ask(f"cases/{added['id']}/answers")["answers"] == ANSWERS
