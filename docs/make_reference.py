"""Write docs/reference.md from the docstrings and the commands' help.

Run it after changing either, or the public names: python docs/make_reference.py
"""

import inspect
import re
import textwrap
from collections.abc import Iterator
from functools import cached_property
from pathlib import Path
from typing import Any

from cyclopts import App

import conceptlever as cl
from conceptlever.auditing.contents import GLOSSARY
from conceptlever.cli import app

PAGE = Path(__file__).with_name("reference.md")
# A class shows only the members that are pinned as public. The others are for the package's use.
PINNED = (PAGE.parents[1] / "tests/released/surface.txt").read_text(encoding="utf-8").splitlines()
SHARED_FLAGS = "Data options"

INTRODUCTION = """\
# Reference

<!-- Made by docs/make_reference.py. Edit the docstrings, and run that script. -->

These are the public names, which [later releases keep](architecture.md#what-later-releases-keep).
The [glossary](glossary.md) explains the terms.
In shapes, N counts rows, C classes, K concept columns and Q concepts. A mistake in the input raises
`LeverError`, which is a `ValueError`.

[Functions](#functions) · [Classes](#classes) · [Commands](#commands) ·
[The figures of a report](#the-figures-of-a-report)"""

COMMANDS = """\
## Commands

Results go to standard output, and progress to standard error. No file is replaced without
`--overwrite`. The exit status is 0 when done, 2 for a mistake in the input, and 3 when a model
misses a threshold of `audit --require`."""


def one_line(text: str) -> str:
    return " ".join(text.split())


def as_markdown(docstring: str) -> Iterator[str]:
    """The paragraphs of a Google-style docstring, with sections such as `Args:` as lists."""
    for part in re.split(r"\n\n(?=\S)", docstring):
        title, _, body = part.partition("\n")
        if title in ("Args:", "Attributes:", "Raises:"):
            items = re.split(r"\n(?=\S)", textwrap.dedent(body))
            pairs = (one_line(item).split(": ", 1) for item in items)
            yield "" if title == "Args:" else title
            yield "\n".join(f"- `{name}`: {text}" for name, text in pairs)
        elif title == "Returns:":
            yield one_line(part)
        else:
            yield part


def signature(function: Any) -> str:
    """Without the annotations, whose spelling depends on the libraries' versions."""
    parameters = inspect.signature(function).parameters.values()
    bare = [p.replace(annotation=p.empty) for p in parameters if p.name != "self"]
    return str(inspect.Signature(bare))


def call(name: str, function: Any) -> str:
    text = textwrap.fill(name + signature(function), 100, subsequent_indent="    ")
    return f"```text\n{text}\n```"


def documented_members(kind: type) -> Iterator[tuple[str, Any]]:
    ours = [base for base in kind.__mro__ if base.__module__.startswith("conceptlever")]
    for name in dict.fromkeys(name for base in ours for name in vars(base)):
        member = getattr(kind, name, None)
        is_code = inspect.isroutine(member) or isinstance(member, property | cached_property)
        if f"{kind.__name__}.{name}" in PINNED and is_code and member.__doc__:
            yield name, member


def class_entry(kind: type) -> Iterator[str]:
    name, docstring = kind.__name__, inspect.getdoc(kind) or ""
    if any(line.startswith(f"{name}(") for line in PINNED):
        yield call(name, kind)
    yield from as_markdown(docstring)
    members = dict(documented_members(kind))
    pinned = re.findall(rf"^{name}\.(\w+)$", "\n".join(PINNED), re.M)
    others = [m for m in pinned if m not in members and f"    {m}: " not in docstring]
    if others:
        yield "It also has " + ", ".join(f"`{member}`" for member in others) + "."
    for member_name, member in members.items():
        arguments = signature(member) if callable(member) else ""
        yield f"**`{name}.{member_name}{arguments}`**"
        yield from as_markdown(inspect.getdoc(member) or "")


def python_entry(name: str) -> Iterator[str]:
    thing = getattr(cl, name)
    yield f"### cl.{name}"
    if inspect.isclass(thing):
        yield from class_entry(thing)
    else:
        yield call(name, thing)
        yield from as_markdown(inspect.getdoc(thing) or "")


def flags(command: App) -> list[Any]:
    arguments = command.assemble_argument_collection(
        default_parameter=app.default_parameter, parse_docstring=True
    )
    return [argument for argument in arguments if argument.show]


def is_shared(flag: Any) -> bool:
    return any(group.name == SHARED_FLAGS for group in flag.parameter.group)


def is_positional(flag: Any) -> bool:
    return flag.field_info.kind is not flag.field_info.KEYWORD_ONLY


def flag_line(flag: Any) -> str:
    names = [flag.field_info.name.upper()] if is_positional(flag) else flag.names
    line = "- " + ", ".join(f"`{name}`" for name in names)
    default = flag.field_info.default
    if flag.required:
        line += " (required)"
    elif isinstance(default, str | int | float | Path) and not isinstance(default, bool):
        line += f" (default `{default}`)"
    return f"{line}: {one_line(flag.parameter.help)}" if flag.parameter.help else line


def command_entries(command: App, path: str) -> Iterator[str]:
    for name in (name for name in command if not name.startswith("-")):
        yield from command_entries(command[name], f"{path} {name}")
    if command.default_command:
        yield f"### {path}"
        yield from as_markdown((inspect.getdoc(command.default_command) or "").split("Args:")[0])
        lines = [flag_line(flag) for flag in flags(command) if not is_shared(flag)]
        if any(map(is_shared, flags(command))):
            lines.append("- The [data options](#data-options).")
        yield "\n".join(lines)


def figures_table() -> str:
    rows = [
        f"| `{key}` | {term.unit} | {term.bound} | **{term.label}.** {term.meaning} |"
        for key, term in GLOSSARY.items()
    ]
    return "\n".join(["| figure | unit | kind | meaning |", "|---|---|---|---|", *rows])


def reference() -> str:
    functions = sorted(name for name in cl.__all__ if inspect.isfunction(getattr(cl, name)))
    classes = sorted(name for name in cl.__all__ if inspect.isclass(getattr(cl, name)))
    parts = [INTRODUCTION]
    for title, names in (("Functions", functions), ("Classes", classes)):
        parts += [f"## {title}", ", ".join(f"[`{name}`](#cl{name.lower()})" for name in names)]
        parts += [paragraph for name in names for paragraph in python_entry(name)]
    parts += [COMMANDS, *command_entries(app, "conceptlever"), f"### {SHARED_FLAGS}"]
    parts.append("\n".join(flag_line(flag) for flag in flags(app["train"]) if is_shared(flag)))
    parts += ["## The figures of a report", figures_table()]
    return "\n\n".join(part.strip() for part in parts if part) + "\n"


if __name__ == "__main__":
    PAGE.write_text(reference(), encoding="utf-8", newline="\n")
