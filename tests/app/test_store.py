import sqlite3
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from dataclasses import replace

import pytest
import torch

import conceptlever as cl
from conceptlever.app.store import Store
from conceptlever.data.inputs.base import TensorInputs


def test_undo_takes_back_ones_own_steps_alone(client):
    case = client.id()
    client.edit(case, {"round": "yes", "large": "no"}, author="ann")
    client.edit(case, {"striped": "yes", "large": "yes"}, author="bo")
    after = client.undo(case, "ann")
    assert (after["answers"], after["can_undo"]) == ({"striped": "yes", "large": "yes"}, False)
    assert client.undo(case, "ann")["answers"] == after["answers"]
    assert client.edit(case, clear=["striped", "large"], author="ann")["answers"] == {}
    assert client.undo(case, "ann")["answers"] == after["answers"]


def test_twenty_clients_on_two_servers_lose_nothing(serve, made, few):
    servers = [serve(made("cbm"), few) for _ in range(2)]
    cases = [servers[0].id(row) for row in range(5)]
    answers = {"round": "yes", "striped": None, "large": "no", "colour": "green"}

    def work(k):
        name = list(answers)[k % 4]
        for value in (None, answers[name]):
            servers[k % 2].edit(cases[k // 4], {name: value}, author=str(k))

    with ThreadPoolExecutor(20) as pool:
        list(pool.map(work, range(20)))
    for server in servers:
        assert [server.ask(f"cases/{case}/answers")["answers"] for case in cases] == [answers] * 5


def test_corrections_follow_names_through_a_change_of_order(serve, squares):
    model, data = cl.load(squares[0]), cl.load_data(squares[1])
    client = serve(model, data)
    client.edit(client.id(1), {"red": "no"})
    turned = replace(data.inputs, paths=data.inputs.paths[::-1], names=data.inputs.names[::-1])
    again = serve(model, turned)
    assert again.ask(f"cases/{again.id(58)}/answers")["answers"] == {"red": "no"}
    assert [case["title"] for case in again.cases(show="corrected")] == ["1.png"]


def test_a_store_for_other_data_is_refused_or_explained(client, serve, made, few, odd):
    for row in (0, 1):
        client.edit(client.id(row), {"round": "yes"})
    x = few.inputs.take(torch.arange(len(few)))
    for model, inputs in [(made("cbm"), x.flip(0)), (odd[0], x)]:
        with pytest.raises(cl.LeverError, match="belongs to other data"):
            serve(model, TensorInputs(inputs))
    x[0, 0] += 1
    changed = serve(made("cbm"), TensorInputs(x))
    assert "1 of the 2 saved answers" in changed.ask("about")["warnings"][0]
    assert changed.get("/api/corrections.csv").text.split()[1:] == ["row", "1,yes"]
    assert client.ask(f"cases/{client.id(0)}/answers")["answers"] == {"round": "yes"}


def test_other_files_are_refused_and_left_alone(tmp_path):
    (tmp_path / "text").write_text("input,round\n" * 20)
    Store(tmp_path / "newer").close()
    for name, statement in [("newer", "PRAGMA user_version = 2"), ("alien", "CREATE TABLE t (x)")]:
        with closing(sqlite3.connect(tmp_path / name)) as db:
            db.execute(statement)
    causes = {"text": "not a database", "newer": "format 2", "alien": "other program"}
    for name, cause in causes.items():
        before = (tmp_path / name).read_bytes()
        with pytest.raises(cl.LeverError, match=cause):
            Store(tmp_path / name)
        assert (tmp_path / name).read_bytes() == before
    with pytest.raises(cl.LeverError, match="Cannot keep corrections"):
        Store(tmp_path / "missing" / "store")
