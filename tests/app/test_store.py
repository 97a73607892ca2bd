import shutil
import sqlite3
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, suppress
from dataclasses import replace
from pathlib import Path

import pytest
import torch

import conceptlever as cl
from conceptlever.app.log import tables
from conceptlever.app.log.review import Review
from conceptlever.app.log.steps import Action, Key
from conceptlever.app.log.store import Store
from conceptlever.data.inputs.base import TensorInputs

VERSION_1 = Path(__file__).parents[1] / "released/format-1/corrections.sqlite"
KEY = Key("row 3", "digest")
# Runs the statements that it is given in one transaction, and dies before it ends. The tiny cache
# makes SQLite write to the file before that.
DIE_IN_UPGRADE = """
import os, sqlite3, sys
db = sqlite3.connect(sys.argv[1], isolation_level=None)
for statement in ("PRAGMA cache_size = 1", "BEGIN IMMEDIATE", *sys.argv[2:]):
    db.execute(statement)
os._exit(1)
"""


def standing(path):
    with closing(Store(path)) as store, store.history() as history:
        return Review.after(history.standing(KEY))


def test_an_upgrade_that_fails_at_any_point_leaves_version_1_as_it_was(tmp_path, monkeypatch):
    path = Path(shutil.copy(VERSION_1, tmp_path))
    for done in range(len(tables.VERSION_2) + 1):
        broken = (*tables.VERSION_2[:done], "SELECT * FROM missing")
        monkeypatch.setattr(tables, "UPGRADES", (tables.VERSION_1, broken))
        with pytest.raises(cl.LeverError, match="no such table"):
            Store(path)
        assert path.read_bytes() == VERSION_1.read_bytes()


def test_an_upgrade_that_is_killed_is_made_again(tmp_path):
    path = Path(shutil.copy(VERSION_1, tmp_path))
    spill = "CREATE TABLE filler AS SELECT zeroblob(1000000)"
    subprocess.run([sys.executable, "-c", DIE_IN_UPGRADE, path, *tables.VERSION_2, spill])
    assert path.read_bytes() != VERSION_1.read_bytes()
    assert standing(path).answers == {"round": "yes", "large": None}


def test_steps_of_version_1_keep_their_meaning_and_cannot_be_deleted(tmp_path):
    """There the last answer stood, whoever gave it. An old server may still have the file open."""
    path = Path(shutil.copy(VERSION_1, tmp_path))
    with closing(sqlite3.connect(path, isolation_level=None)) as old:
        for at, (author, value) in enumerate([("second", "yes"), ("third", "no")]):
            insert = "INSERT INTO steps (input, digest, author) VALUES (?, ?, ?)"
            step = old.execute(insert, (*KEY, author)).lastrowid
            old.execute("INSERT INTO entries VALUES (?, 'round', ?, 0)", (step, value))
            if at == 0:
                Store(path).close()
        for statement in ("DELETE FROM steps", "UPDATE entries SET value = 'x'"):
            with pytest.raises(sqlite3.IntegrityError, match="only grows"):
                old.execute(statement)
    assert [vote[:2] for vote in standing(path).concepts["round"]] == [("third", "no")]


def test_steps_that_are_rolled_back_are_forgotten(tmp_path):
    with closing(Store(tmp_path / "store")) as store:
        with suppress(ZeroDivisionError), store.writing():
            for value in ("yes", "no"):
                store.record(Action("answer", KEY, {"round": value}), "Ann")
            raise ZeroDivisionError
        store.record(Action("answer", KEY, {"large": "no"}), "Bo")
        with store.history() as history:
            assert Review.after(history.standing(KEY)).answers == {"large": "no"}


def test_uploads_are_renamed_removed_and_brought_back(tmp_path):
    with closing(Store(tmp_path / "store")) as store:
        assert [store.add_upload("a", title, "form", b"x") for title in "12"] == [True, False]
        store.rename_upload("a", "3")
        assert store.uploads("form") == {"a": "3"}
        store.remove_upload("a")
        store.rename_upload("a", "4")
        assert store.uploads("form") == {}
        assert store.add_upload("a", "5", "form", b"x")
        assert store.uploads("form") == {"a": "5"}


def test_a_removed_upload_is_erased_from_the_file(tmp_path):
    path, contents = tmp_path / "store", {"small": b"<patient>", "large": b"<patient>" * 10_000}
    with closing(Store(path)) as store:
        for digest, content in (contents | {"kept": b"<other>"}).items():
            store.add_upload(digest, "", "form", content)
        assert b"<patient>" in path.read_bytes()
        for digest in contents:
            store.remove_upload(digest)
        assert b"<patient>" not in path.read_bytes()
        assert store.content("kept") == b"<other>"
        with pytest.raises(cl.LeverError, match="removed"):
            store.content("small")
    with closing(sqlite3.connect(path)) as db, pytest.raises(sqlite3.Error, match="only grows"):
        db.execute("DELETE FROM uploads")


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


def test_a_store_of_version_1_for_other_data_is_not_upgraded(serve, made, few, tmp_path):
    path = Path(shutil.copy(VERSION_1, tmp_path / "store.sqlite"))
    with pytest.raises(cl.LeverError, match="belongs to other data"):
        serve(made("cbm"), few)
    assert path.read_bytes() == VERSION_1.read_bytes()


def test_other_files_are_refused_and_left_alone(tmp_path):
    (tmp_path / "text").write_text("input,round\n" * 20)
    Store(tmp_path / "newer").close()
    for name, statement in [("newer", "PRAGMA user_version = 3"), ("alien", "CREATE TABLE t (x)")]:
        with closing(sqlite3.connect(tmp_path / name)) as db:
            db.execute(statement)
    causes = {"text": "not a database", "newer": "format 3", "alien": "other program"}
    for name, cause in causes.items():
        before = (tmp_path / name).read_bytes()
        with pytest.raises(cl.LeverError, match=cause):
            Store(tmp_path / name)
        assert (tmp_path / name).read_bytes() == before
    with pytest.raises(cl.LeverError, match="Cannot keep corrections"):
        Store(tmp_path / "missing" / "store")
