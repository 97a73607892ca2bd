"""What all commands have in common: the flag --device, and how messages name a flag."""

import ast
import re
from pathlib import Path

import pytest
import torch

import conceptlever as cl
from conceptlever.cli import app, main
from conceptlever.cli.shared.flags import PYTHON_ONLY, as_flag
from conceptlever.runtime import devices


def flags_by_command(command=app, path=()):
    found = {}
    for name in (name for name in command if not name.startswith("-")):
        found |= flags_by_command(command[name], (*path, name))
    if command.default_command:
        arguments = command.assemble_argument_collection()
        found[" ".join(path)] = {flag for argument in arguments for flag in argument.names}
    return found


FLAGS = flags_by_command()
ALL_FLAGS = set().union(*FLAGS.values())
FLAG = re.compile(r"(?<![\w-])--[a-z][a-z-]*")
PACKAGE = Path(cl.__file__).parent


def nodes(kind, containing):
    """The syntax nodes of one kind, in the source files whose text matches a pattern."""
    for path in PACKAGE.rglob("*.py"):
        if re.search(containing, text := path.read_text("utf-8")):
            found = (node for node in ast.walk(ast.parse(text)) if isinstance(node, kind))
            yield from ((path.relative_to(PACKAGE), node) for node in found)


@pytest.mark.parametrize(
    ("given", "flag"),
    [
        (["image_size"], "--image-size"),
        (["rule", "negation"], "--rule negation"),
        (["attack_rows", 0], "--attack-rows 0"),
        (["overwrite", True], "--overwrite"),
        (["corrections", False], "--no-corrections"),
        (["train_backbone", False], "--freeze-backbone"),
        (["normalise"], "--mean and --std"),
    ],
)
def test_an_argument_is_spelled_as_its_flag(given, flag):
    assert as_flag(*given) == flag


def test_every_argument_that_a_message_names_has_a_flag_or_is_listed_as_python_only():
    named = {
        call.args[0].value
        for _, call in nodes(ast.Call, containing=r"\bargument\(")
        if ast.unparse(call.func) == "argument" and isinstance(call.args[0], ast.Constant)
    }
    assert "overwrite" in named
    spelled = {flag for name in named for flag in FLAG.findall(as_flag(name))}
    assert spelled - ALL_FLAGS == set(), "add these to OTHER_FLAGS or PYTHON_ONLY"
    assert {f"--{name.replace('_', '-')}" for name in PYTHON_ONLY} & ALL_FLAGS == set()


def test_only_the_command_line_spells_flags():
    """Other code may quote a whole command, as `conceptlever attach --network ...`."""
    spelled = [
        f"{path}:{node.lineno} {flag}"
        for path, node in nodes(ast.Constant, containing=FLAG)
        if isinstance(node.value, str) and path.parts[0] != "cli"
        for flag in FLAG.findall(re.sub(r"`conceptlever [^`]*", "", node.value))
    ]
    assert spelled == [], "name the Python argument with core.errors.argument"


def test_every_command_that_runs_a_network_has_the_device_flag():
    assert [name for name, flags in FLAGS.items() if "--device" not in flags] == ["inspect"]


def test_a_command_works_on_the_device_that_it_is_given(monkeypatch, tmp_path):
    def train(*arguments, **keywords):
        raise cl.LeverError(f"working on {devices.work_device()}")

    monkeypatch.setattr(cl, "train", train)
    monkeypatch.setattr(devices, "checked_device", torch.device)
    with pytest.raises(cl.LeverError, match="working on meta"):
        app(["train", "digits", "--out", str(tmp_path / "m"), "--device", "meta"])
    assert devices.work_device().type != "meta"


@pytest.mark.parametrize("device", ["gpu", "cuda:99", "meta"])
@pytest.mark.parametrize("command", ["train missing.csv", "reproduce spectra missing.csv"])
def test_a_wrong_device_is_refused_before_anything_is_read(command, device, capsys, tmp_path):
    assert main([*command.split(), "--out", str(tmp_path / "out"), "--device", device]) == 2
    assert f"--device {device}" in capsys.readouterr().err
    assert not (tmp_path / "out").exists()
