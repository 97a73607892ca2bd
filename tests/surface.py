"""The public surface, as lines that must stay true in every later release."""

import dataclasses
import inspect
import typing

import conceptlever as cl
from conceptlever.app.routes import router
from conceptlever.auditing.contents import GLOSSARY
from conceptlever.cli import app

MEMBERS = {
    "ConceptData": "from_tensors from_dataset corrected rows concept_names",
    "LeverModel": "forward encode read edit decide affine_head predict save concept_names classes",
}


def _arguments(name, function):
    yield name
    for place, parameter in enumerate(inspect.signature(function).parameters.values()):
        where = "keyword" if parameter.kind is parameter.KEYWORD_ONLY else place
        default = "" if parameter.default is parameter.empty else f" = {parameter.default!r}"
        yield f"{name}({where}: {parameter.name}{default})"


def _members(kind, names):
    for name in names:
        member = getattr(kind, name, None)
        label = f"{kind.__name__}.{name}"
        yield from _arguments(label, member) if callable(member) else [label]


def _results(function):
    """The fields and methods of the dataclasses that a function returns."""
    returned = typing.get_type_hints(function).get("return")
    for kind in typing.get_args(returned) or [returned]:
        if dataclasses.is_dataclass(kind) and kind is not cl.ConceptData:
            names = {*dir(kind), *(field.name for field in dataclasses.fields(kind))} - {
                "of",
                "none",
            }
            yield from _members(kind, [name for name in names if not name.startswith("_")])


def _flags(command, path):
    for name in (name for name in command if not name.startswith("-")):
        yield from _flags(command[name], f"{path} {name}")
    if command.default_command:
        for argument in command.assemble_argument_collection():
            yield from (f"{path} {flag}" for flag in argument.names if flag.startswith("--"))


def surface():
    lines = {f"figure {key}" for key in GLOSSARY} | set(_flags(app, "conceptlever"))
    lines |= {f"{method} {route.path}" for route in router.routes for method in route.methods}
    lines |= {"LeverError", *_results(cl.LeverModel.predict)}
    for name in set(cl.__all__) - {"LeverError"}:
        thing = getattr(cl, name)
        if name in MEMBERS:
            lines |= set(_members(thing, MEMBERS[name].split()))
        else:
            lines |= {*_arguments(name, thing), *_results(thing)}
    return lines
