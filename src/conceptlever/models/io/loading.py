"""Opens saved models, and a user's own network and weights."""

import copy
from pathlib import Path

from torch import nn

from conceptlever.core.errors import LeverError
from conceptlever.core.schema import Schema
from conceptlever.models import (  # noqa: F401
    appended,
    bottleneck,
    embedding,
    probed,
    tuned,
    wrapped,
)
from conceptlever.models.backbones.backbone import Backbone
from conceptlever.models.base import KINDS, LeverModel
from conceptlever.models.io.folder import read_folder
from conceptlever.models.io.weights import set_weights
from conceptlever.runtime.isolation import isolated


def load(folder: str | Path, *, network: nn.Module | None = None) -> LeverModel:
    """Open a model that `save` wrote, on the CPU and in eval mode.

    Args:
        network: For a model attached to a class of your own, an instance of that class. It gives
            only the architecture, and is left as it is: all weights come from the folder.
    """
    description, weights, tokenizer = read_folder(Path(folder))
    with isolated():
        try:
            backbone = Backbone.from_json(
                description["backbone"], copy.deepcopy(network), tokenizer
            )
            schema = Schema.from_json(description["schema"])
            model = KINDS[description["kind"]](schema, backbone, **description["settings"])
            dtype = next(t.dtype for t in weights.values() if t.is_floating_point())
        except LeverError:
            raise
        except Exception as error:  # a foreign description can be wrong in any way
            raise LeverError(f"Cannot rebuild the model in {folder}: {error!r}.") from error
        model.to("cpu", dtype)
        set_weights(model, weights, Path(folder))
    return model.eval()
