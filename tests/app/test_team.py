"""Several people on one page: whose an answer is, what counts, and that none is lost."""

import random
import threading
from collections import defaultdict
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing

import pytest
import torch
from toys import CLASSES

from conceptlever.app import edits
from conceptlever.app.access import AccessRules
from conceptlever.app.server import make_app
from conceptlever.app.workspace import Workspace

VALUES = {"round": ["yes", "no", None], "colour": ["red", "green", "blue", None]}
CLASS = "reviewed class"


def move(client, direction, author, step=None):
    return client.write("POST", direction, None, author, step).raise_for_status().json()


def test_reset_clear_and_undo_touch_only_ones_own(client):
    case = client.id()
    client.edit(case, {"round": "yes", "large": "no"}, author="Ann")
    bos = client.edit(case, {"round": "yes", "striped": "no"}, author="Bo")["mine"]
    assert client.edit(case, clear=["round", "striped"], author="Ann")["answers"] == bos | {
        "large": "no"
    }
    reply = client.edit(case, reset=True, author="ANN ")
    assert (reply["answers"], reply["mine"], reply["me"]) == (bos, {}, "Ann")
    assert client.undo(case, "Bo")["answers"] == {}
    assert move(client, "redo", "Bo")["answers"]["answers"] == bos


def test_the_majority_counts_and_then_the_latest(client):
    case = client.id()
    for author, value, agreed, disputed in [
        ("Ann", None, None, []),
        ("Bo", "red", "red", []),
        ("Cy", None, "red", []),
        ("Di", "blue", "blue", ["colour"]),
        ("Ann", "red", "red", ["colour"]),
        ("Ed", "green", "red", ["colour"]),
    ]:
        reply = client.edit(case, {"colour": value}, author=author)
        assert (reply["answers"], reply["disputed"]) == ({"colour": agreed}, disputed)
    assert reply["verdicts"][0]["after"]["concepts"]["colour"]["red"] == 1
    assert [vote["person"] for vote in reply["people"]["colour"]] == ["Bo", "Cy", "Di", "Ann", "Ed"]
    (line,) = client.cases(show="disputed")
    assert (line["id"], line["disputed"], len(line["people"])) == (case, True, 5)


def test_undo_goes_back_across_cases_and_says_what_it_undid(client):
    client.edit(client.id(0), {"round": None}, author="Ann")
    client.edit(client.id(1), given_class=CLASSES[0], author="Ann")
    client.edit(client.id(2), {"round": "no"}, author="Bo")
    steps = [move(client, "undo", "Ann")["step"] for _ in range(3)]
    assert [step and (step["title"], step["text"]) for step in steps] == [
        ("row 1", f"class: {CLASSES[0]}"),
        ("row 0", "round: can't tell"),
        None,
    ]
    assert move(client, "redo", "Ann")["step"] == steps[1]
    assert client.edit(client.id(3), {"round": "no"}, author="Ann")["redo"] is None


def test_a_repeated_step_is_saved_once_and_an_overtaken_one_is_refused(client):
    case = client.id()
    for step, value in [("tab:1", "red"), ("tab:3", "blue"), ("tab:1", "red"), ("tab:4", "blue")]:
        reply = client.edit(case, {"colour": value}, step=step)
    assert reply["answers"] == {"colour": "blue"}
    for step, cause in [("tab:2", "arrived first"), ("tab:3", "has its number")]:
        late = client.write("PATCH", f"cases/{case}/answers", {"reset": True}, step=step)
        assert (late.status_code, cause in late.json()["detail"]) == (409, True)
    for _ in range(2):
        undone = move(client, "undo", "", "tab:5")
        assert (undone["step"]["text"], undone["answers"]["answers"]) == (
            "colour: blue",
            {"colour": "red"},
        )


def test_an_undo_that_is_repeated_after_its_case_was_removed_counts_as_saved(client):
    case = client.post("/api/cases", json={"numbers": [0.5] * 8}).json()["id"]
    client.edit(case, {"round": "yes"})
    move(client, "undo", "", "tab:1")
    client.delete(f"/api/cases/{case}")
    again = move(client, "undo", "", "tab:1")
    assert (again["step"]["text"], again["answers"]) == ("round: yes", None)


def test_the_status_follows_a_colleague_on_another_server(client, serve, made, few):
    other, before = serve(made("cbm"), few), client.ask("status")
    other.edit(other.id(), {"round": "yes"}, author="李 Zoë")
    after = client.ask("status")
    assert after["revision"] > before["revision"]
    assert (before["corrected"], after["corrected"], after["people"]) == (0, 1, ["李 Zoë"])


def test_edits_that_wait_share_a_pass_and_keep_their_own_results(serve, made, few, monkeypatch):
    model = made("attached")
    client, sizes, verdicts = serve(model, few), [], edits.verdicts
    ids = [case["id"] for case in client.cases(limit=3)]
    changes = [{"round": "yes"}, {"colour": "red", "large": "no"}, {"round": "maybe"}]
    monkeypatch.setattr(edits, "verdicts", lambda *a: sizes.append(len(a[3])) or verdicts(*a))
    workspace, release = client.app.state.workspace, threading.Event()
    workspace._edit_worker.submit(lambda _: release.wait(60))
    with ThreadPoolExecutor(3) as pool:
        sent = [
            pool.submit(client.write, "PATCH", f"cases/{case}/answers", {"answers": change})
            for case, change in zip(ids, changes, strict=True)
        ]
        while len(workspace._edits._waiting) < 3:
            release.wait(0.01)
        release.set()
    assert (sizes, [reply.result().status_code for reply in sent]) == ([3], [200, 200, 422])
    for row in (0, 1):
        expected = model.predict(few.inputs.take(torch.tensor([row])), changes[row]).logits
        classes = sent[row].result().json()["verdicts"][0]["after"]["classes"]
        assert [*classes.values()] == pytest.approx(expected.softmax(1)[0].tolist(), abs=1e-4)


class Notebook:
    """What one person has said, as whole pages: undo and redo turn the pages back and forth."""

    def __init__(self):
        self.pages, self.at = [{}], 0

    @property
    def said(self):
        return self.pages[self.at]

    def write(self, page):
        if page != self.said:
            self.pages[self.at + 1 :], self.at = [page], self.at + 1

    def turn(self, by):
        self.at = min(max(self.at + by, 0), len(self.pages) - 1)


def random_step(draw, notebook, ids):
    """Takes a step in the notebook, and returns it as a request."""
    row, concept, said = draw.randrange(len(ids)), draw.choice([*VALUES]), notebook.said
    match draw.choices(["set", "clear", "class", "reset", "undo", "redo"], [6, 2, 2, 1, 4, 3])[0]:
        case "set":
            value = draw.choice(VALUES[concept])
            notebook.write(said | {(row, concept): value or "?"})
            body = {"answers": {concept: value}}
        case "clear":
            notebook.write({key: value for key, value in said.items() if key != (row, concept)})
            body = {"clear": [concept]}
        case "class":
            notebook.write(said | {(row, CLASS): (name := draw.choice(CLASSES))})
            body = {"given_class": name}
        case "reset":
            notebook.write({key: value for key, value in said.items() if key[0] != row})
            body = {"reset": True}
        case direction:
            notebook.turn(-1 if direction == "undo" else 1)
            return "POST", direction, None
    return "PATCH", f"cases/{ids[row]}/answers", body


def test_random_steps_repeats_and_restarts_lose_nothing(client, connect, made, few, tmp_path):
    """The steps go to two servers, one of which keeps being restarted."""
    draw, notebooks, sent = random.Random(0), defaultdict(Notebook), []
    ids = [case["id"] for case in client.cases(limit=3)]
    for _ in range(4):
        with ExitStack() as stack:
            workspace = Workspace({"model": made("cbm")}, few, tmp_path / "store.sqlite")
            app = make_app(stack.enter_context(closing(workspace)), AccessRules())
            servers = [client, stack.enter_context(connect(app))]
            for _ in range(35):
                person = draw.choice(["Ann", "Bo", "Cy"])
                sent.append((*random_step(draw, notebooks[person], ids), person, f"t:{len(sent)}"))
                repeats = [draw.choice(sent)] if draw.random() < 0.25 else []
                for request in (sent[-1], *repeats):
                    draw.choice(servers).write(*request).raise_for_status()
            expected = {
                (f"row {row}", person, concept): value
                for person, notebook in notebooks.items()
                for (row, concept), value in notebook.said.items()
            }
            for server in servers:
                lines = server.table("answers.csv")
                assert {
                    (r["input"], r["person"], r["concept"]): r["answer"] for r in lines
                } == expected
    assert len(expected) > 10


def test_bad_names_and_classes_are_explained_and_save_nothing(client):
    url, good = f"cases/{client.id()}/answers", {"answers": {"round": "yes"}}
    for body, author, step, words in [
        (good, "x" * 101, None, "up to 100 characters"),
        (good, "a\0b", None, "printable"),
        (good, "", "7", "header.step"),
        (good | {"given_class": "mellon"}, "", None, "'melon'"),
        (good | {"given_class": "melon", "checked_class": "melon"}, "", None, "either given or"),
    ]:
        assert words in client.write("PATCH", url, body, author, step).json()["detail"]
    assert client.ask("status")["revision"] == 0
