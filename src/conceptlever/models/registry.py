"""Finds the class of a model or a method by the name under which it was saved."""

from typing import TYPE_CHECKING, Any

from conceptlever.core.errors import LeverError
from conceptlever.core.schema import Schema
from conceptlever.models.backbones.backbone import Backbone

if TYPE_CHECKING:
    from conceptlever.models.base import LeverModel

# Each model class by its `kind`. A class enters when it is defined.
KINDS: dict[str, type["LeverModel"]] = {}


def is_built_in(thing: object) -> bool:
    """Whether this class, or this object's class, is conceptlever's and not a user's."""
    return getattr(thing, "__module__", "").startswith("conceptlever.")


def register(registry: dict[str, Any], name: str, kind: type) -> None:
    """A user's class replaces an earlier one of its name, as when a notebook cell is run again."""
    if is_built_in(registry.get(name)) and not is_built_in(kind):
        raise LeverError(f"The name {name!r} is taken by conceptlever. Choose another.")
    registry[name] = kind


def build_model(
    kind: str, schema: Schema, backbone: Backbone, settings: dict[str, Any]
) -> "LeverModel":
    """An untrained model of a saved kind."""
    if kind not in KINDS:
        raise LeverError(
            f"The model is of the kind {kind!r}, which is not built in. If that is your own "
            "subclass of LeverModel, import the module that defines it first. On the command line, "
            "give the network as file.py:Class, which imports that file."
        )
    try:
        return KINDS[kind](schema, backbone, **settings)
    except TypeError as error:
        raise LeverError(
            f"Cannot rebuild the {kind} model from its settings {settings}: {error}. A subclass "
            "must pass all its arguments on to LeverModel.__init__."
        ) from error
