"""`conceptlever run`: what it makes, what it keeps when it is repeated, and what it refuses."""

import json
import shlex
from pathlib import Path

import pandas as pd
import pytest
import torch
from quick import blank_charts, quick_audits
from toys import accuracy, toy_network, toy_tensors

import conceptlever as cl
from conceptlever.cli import app, main

RUN = "run fruit.csv --network toys:blank_network --weights net.pt --out out --attack-rows 0"


@pytest.fixture
def run(capsys, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    x, labels, concepts = toy_tensors(100)
    table = pd.DataFrame(x.numpy()).add_prefix("x")
    table.assign(label=labels.numpy(), round=concepts[:, 0].numpy()).to_csv(
        "fruit.csv", index=False
    )
    torch.save(toy_network().state_dict(), "net.pt")

    def run(command, status=0):
        assert main(command.split()) == status, capsys.readouterr().err
        return capsys.readouterr()

    return run


@pytest.fixture
def calls(monkeypatch, made):
    """The steps that ran. Ready-made models and an empty report stand in for their slow results."""
    seen, report = [], cl.Report({"passed": True})
    results = {"attach": made("attached"), "tune": made("tuned"), "harden": made("cbm")}
    for name, result in (results | {"audit": report}).items():
        step = lambda *_, name=name, result=result, **__: seen.append(name) or result  # noqa: E731
        monkeypatch.setitem(vars(cl), name, step)
    monkeypatch.setattr("conceptlever.auditing.report_files.render", lambda _: "")
    monkeypatch.setattr(cl.Report, "__repr__", lambda _: "")

    def taken():
        steps, seen[:] = seen.copy(), []
        return steps

    return taken


@quick_audits()
@blank_charts()
def test_a_checkpoint_and_a_table_become_a_report_of_the_users_network(run):
    printed = run(f"{RUN} --require accuracy>=1.5", status=3).out
    attached, tuned = json.loads(Path("out/report.json").read_text())["models"]
    data = cl.load_data("fruit.csv")
    rows = data.rows("test")
    own = accuracy(toy_network()(data.inputs.take(rows)), data.labels[rows])
    assert (attached["name"], tuned["name"]) == ("attached", "tuned")
    assert attached["accuracy"] == tuned["accuracy"] == pytest.approx(own)
    suggested = [
        shlex.split(line)[1:] for line in printed.splitlines() if "  conceptlever " in line
    ]
    assert [words[0] for words in suggested] == ["serve", "predict", "export"]
    for words in suggested:
        app.parse_args(words, exit_on_error=False, print_error=False)
    assert run(f"{RUN} --require accuracy>=1.5", status=3).out.endswith(printed.split("\n\n", 1)[1])


def test_a_repeated_run_does_only_what_is_missing(run, calls):
    run(RUN)
    assert calls() == ["attach", "tune", "audit"]
    run(RUN)
    assert calls() == []
    run(f"{RUN} --harden")
    assert calls() == ["harden", "audit"]
    Path("out/report.html").unlink()
    run(f"{RUN} --harden")
    assert calls() == ["audit"]


def test_a_run_that_was_stopped_goes_on(run, calls, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setitem(vars(cl), "tune", lambda *_, **__: signal_interrupt())
        with pytest.raises((KeyboardInterrupt, SystemExit)):
            run(RUN)
    run(RUN)
    assert calls() == ["attach", "tune", "audit"]


def signal_interrupt():
    raise KeyboardInterrupt


def test_a_model_of_other_weights_or_data_is_never_kept(run, calls):
    run(RUN)
    calls()
    torch.save({k: 2 * v for k, v in toy_network().state_dict().items()}, "net.pt")
    assert "--weights changed" in run(RUN, status=2).err
    pd.read_csv("fruit.csv").iloc[1:].to_csv("fruit.csv", index=False)
    assert "the data and --weights changed" in run(RUN, status=2).err
    assert calls() == []
    run(f"{RUN} --overwrite")
    assert calls() == ["attach", "tune", "audit"]


def test_a_factory_that_loads_other_weights_is_noticed(run, calls):
    Path("mine.py").write_text(
        "import torch, toys\n"
        "def make():\n"
        "    net = toys.blank_network()\n"
        "    net.load_state_dict(torch.load('net.pt'))\n"
        "    return net\n"
    )
    command = "run fruit.csv --network mine.py:make --out out"
    run(command)
    assert "Kept the attached model" in run(command).out
    torch.save({k: 2 * v for k, v in toy_network().state_dict().items()}, "net.pt")
    assert "--network changed" in run(command, status=2).err


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("run fruit.csv --weights net.pt --out out", "need --network"),
        (f"{RUN} --epochs 3", "--epochs is for training"),
        (RUN.replace("--out out", "--out taken"), "exists already"),
    ],
)
def test_mistakes_are_refused_before_any_work(command, message, run, calls):
    Path("taken").mkdir()
    Path("taken/report.html").write_text("of an earlier audit")
    assert message in run(command, status=2).err
    assert calls() == []
