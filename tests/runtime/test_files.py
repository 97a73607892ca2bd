import errno
import itertools
import json
import os
import re
import shutil
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path

import pytest

import conceptlever as cl
from conceptlever.auditing.report_files import FILES
from conceptlever.cli.shared.output import write_model, write_report
from conceptlever.cli.shared.run_folder import RunFolder
from conceptlever.runtime.file_set import FileSet
from conceptlever.runtime.files import write_text


def test_a_file_manager_s_files_block_no_saving_but_a_user_s_do(made, tmp_path):
    for overwrite in (False, True):
        for name in (".DS_Store", "Thumbs.db", "desktop.ini", "._model.json"):
            (tmp_path / name).write_text("")
        made("cbm").save(tmp_path, overwrite=overwrite)
    (tmp_path / ".notes").write_text("mine")
    with pytest.raises(cl.LeverError, match=r"more than a model \('.notes'\)"):
        made("cbm").save(tmp_path, overwrite=True)


# An interruption at every file operation.

OPERATIONS = ("rename", "replace", "unlink", "link", "symlink", "mkdir", "rmdir", "fsync")
NAMES = ("first", "second", "third", "fourth")
OLD = {"first": b"old", "second": b"old", "third": b"old"}
NEW = {"first": b"new", "second": b"new", "fourth": b"new"}


@contextmanager
def before_each_operation(act):
    busy = False

    def watched(operation, *args, **kwargs):
        nonlocal busy
        if not busy:
            busy = True
            try:
                act()
            finally:
                busy = False
        return operation(*args, **kwargs)

    with pytest.MonkeyPatch.context() as patch:
        for name in OPERATIONS:
            patch.setattr(os, name, partial(watched, getattr(os, name)))
        yield


def states_after_a_kill(write, root, copies):
    """Copies of `root` as it is before each operation. A killed process leaves one of them."""
    found = []
    with before_each_operation(
        lambda: found.append(shutil.copytree(root, copies / str(len(found)), symlinks=True))
    ):
        write()
    assert len(found) > 3
    return found


def contents(folder, names=NAMES):
    return {name: (folder / name).read_bytes() for name in names if (folder / name).exists()}


def prepared(root, before):
    """None is no folder at all."""
    root.mkdir()
    if before is not None:
        (root / "out").mkdir()
        for name, content in (before | {"mine": b"mine"}).items():
            (root / "out" / name).write_bytes(content)
    return FileSet(root / "out", NAMES)


def refuse(*_, **__):
    raise PermissionError(errno.EPERM, "Not permitted")


@pytest.fixture(params=["links", "no links"])
def has_links(request, monkeypatch):
    """Windows makes no symbolic links, and FAT no links at all."""
    monkeypatch.setattr(os, "fsync", lambda _: None)
    if request.param == "no links":
        monkeypatch.setattr(os, "symlink", refuse)
        monkeypatch.setattr(os, "link", refuse)
    return request.param == "links" and os.name != "nt"


@pytest.mark.parametrize("before", [None, {}, OLD], ids=["no folder", "no files", "old files"])
def test_a_kill_at_any_point_leaves_the_old_or_the_new_files(before, has_links, tmp_path):
    files = prepared(tmp_path / "root", before)
    write = partial(files.write, NEW, lambda: None)
    for root in states_after_a_kill(write, tmp_path / "root", tmp_path / "copies"):
        left = FileSet(root / "out", NAMES)
        seen, readable = contents(left.folder), contents(left.readable_folder)
        assert readable in (before or {}, NEW)
        assert len(set(seen.values())) <= 1
        assert seen in (before or {}, NEW) or not has_links
        left.recover()
        assert contents(left.folder) == readable
        assert not any(path.is_symlink() or path.is_dir() for path in left.folder.glob("*"))
        assert before is None or (left.folder / "mine").read_bytes() == b"mine"
    assert contents(files.folder) == NEW


@pytest.mark.parametrize("stop", [KeyboardInterrupt(), OSError(errno.ENOSPC, "No space left")])
@pytest.mark.parametrize("before", [None, OLD], ids=["no folder", "old files"])
def test_ctrl_c_or_an_error_at_any_point_loses_nothing(before, stop, has_links, tmp_path):
    for at in itertools.count():
        files, calls = prepared(tmp_path / str(at), before), itertools.count()

        def interrupt(at=at, calls=calls):
            if next(calls) == at:
                raise stop

        with suppress(KeyboardInterrupt, cl.LeverError), before_each_operation(interrupt):
            files.write(NEW, lambda: None)
        assert contents(files.folder) in (before or {}, NEW)
        files.write(OLD, lambda: None)
        assert contents(files.folder) == OLD
        assert {path.name for path in files.folder.iterdir()} - {"mine"} == set(OLD)
        if next(calls) <= at:
            break
    assert at > 3


def test_a_killed_save_leaves_a_model_that_opens_and_can_be_replaced(made, has_links, tmp_path):
    old, new = made("cbm"), made("blackbox")
    old.save(tmp_path / "root")
    write = partial(new.save, tmp_path / "root", overwrite=True)
    states = states_after_a_kill(write, tmp_path / "root", tmp_path / "copies")
    assert {cl.load(folder).kind for folder in states} == {old.kind, new.kind}
    old.save(middle := states[len(states) // 2], overwrite=True)
    assert {path.name for path in middle.iterdir()} == {"model.json", "weights.safetensors"}


@pytest.fixture
def report(monkeypatch):
    """Makes a report whose two files both hold a number."""
    monkeypatch.setattr("conceptlever.auditing.report_files.render", json.dumps)
    monkeypatch.setattr(cl.Report, "__repr__", lambda _: "")
    return lambda number: cl.Report({"passed": True, "number": number})


def numbers(folder):
    return [json.loads(text)["number"] for text in contents(folder, FILES).values()]


@pytest.mark.skipif(os.name == "nt", reason="needs symbolic links")
def test_a_killed_save_leaves_a_whole_report(report, tmp_path):
    report(1).save(tmp_path / "root")
    write = partial(report(2).save, tmp_path / "root", overwrite=True)
    states = states_after_a_kill(write, tmp_path / "root", tmp_path / "copies")
    assert {tuple(numbers(folder)) for folder in states} == {(1, 1), (2, 2)}


# Several writers at once.


def race(write, writers=3):
    """Each writer's error, or None."""
    with ThreadPoolExecutor(writers) as pool:
        errors = [job.exception() for job in [pool.submit(write, k) for k in range(writers)]]
    assert errors.count(None) == 1
    return errors


def named_in(error):
    return Path(re.search("is in (.*) instead", str(error))[1])


@pytest.mark.parametrize("exists", [False, True])
def test_one_of_several_audits_wins_and_the_others_keep_their_reports(
    exists, report, tmp_path, monkeypatch
):
    out, together = tmp_path if exists else tmp_path / "out", threading.Barrier(3)
    waited = set()

    def render(content):  # once all have found the place free
        if content["number"] not in waited:
            waited.add(content["number"])
            together.wait()
        return json.dumps(content)

    monkeypatch.setattr("conceptlever.auditing.report_files.render", render)
    for k, error in enumerate(race(lambda k: write_report(report(k), out, overwrite=False))):
        assert numbers(out if error is None else named_in(error)) == [k, k]


def test_one_of_several_tables_wins_and_the_others_are_kept(tmp_path):
    path = tmp_path / "table.csv"
    for k, error in enumerate(race(lambda k: write_text(path, str(k), overwrite=False))):
        assert (path if error is None else named_in(error)).read_text() == str(k)
    assert [path.suffix for path in tmp_path.iterdir()] == [".csv"] * 3


def test_a_model_whose_place_was_taken_during_training_is_kept(made, tmp_path):
    def train():
        made("blackbox").save(tmp_path / "model")
        return made("cbm")

    with pytest.raises(cl.LeverError, match="exists already") as caught:
        write_model(train, tmp_path / "model", overwrite=False)
    assert cl.load(tmp_path / "model").kind == "probed"
    assert cl.load(named_in(caught.value)).kind == "bottleneck"


def test_of_two_runs_into_one_folder_the_second_stops_and_keeps_its_model(made, tmp_path):
    first, second = (RunFolder(tmp_path, ["model"], None, overwrite=False) for _ in range(2))
    first.model("model", lambda: made("blackbox"), {"--seed": 0})
    with pytest.raises(cl.LeverError, match="Another run") as caught:
        second.model("model", lambda: made("cbm"), {"--seed": 1})
    assert json.loads((tmp_path / "run.json").read_text()) == {"model": {"--seed": 0}}
    assert cl.load(tmp_path / "model").kind == "probed"
    assert cl.load(named_in(caught.value)).kind == "bottleneck"


def test_a_run_does_not_replace_a_report_that_an_audit_wrote_meanwhile(report, tmp_path):
    folder = RunFolder(tmp_path, [], None, overwrite=False)
    report(1).save(tmp_path)
    with pytest.raises(cl.LeverError, match="exists already") as caught:
        folder.report(lambda: report(2), {})
    assert (numbers(tmp_path), numbers(named_in(caught.value))) == ([1, 1], [2, 2])
