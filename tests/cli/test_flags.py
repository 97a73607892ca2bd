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
