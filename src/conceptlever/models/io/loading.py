"""`load`: opens a model folder."""

from pathlib import Path
from typing import Any

from torch import Tensor, nn

from conceptlever.core.errors import LeverError
from conceptlever.core.schema import Schema
from conceptlever.models.backbones.backbone import Backbone
from conceptlever.models.base import LeverModel
from conceptlever.models.io.checks.checksums import alteration
from conceptlever.models.io.checks.size_limit import SizeLimit
from conceptlever.models.io.checks.trial import check_runs
from conceptlever.models.io.folder import read_folder
from conceptlever.models.io.weights import set_weights
from conceptlever.models.kinds import (  # noqa: F401  (each registers its kind)
    appended,
    bottleneck,
    bounded,
    embedding,
    erased,
    probed,
    tuned,
    wrapped,
)
from conceptlever.models.registry import build_model
from conceptlever.runtime.copying import WRAPPERS, copy_of, innermost, unwrapped
from conceptlever.runtime.devices import Device, checked_device
from conceptlever.runtime.isolation import isolated


def load(
    folder: str | Path, *, network: nn.Module | None = None, device: Device = None
) -> LeverModel:
    """Open a model that `save` wrote, in eval mode.

    If it is of your own subclass of `LeverModel`, import that first. No code in the folder is run.

    Args:
        network: For a model whose network or backbone is your own class, an instance of it. It
            gives only the architecture, and is left as it is: all weights come from the folder.
            It is not used if the folder describes the architecture itself.
        device: Where to put the model; by default the CPU.
    """
    folder = Path(folder)
    description, weights, tokenizer = saved = read_folder(folder)
    altered = alteration(*saved)
    with isolated():
        # An altered model is built too, as the error from that says more exactly what is wrong.
        try:
            model = _rebuilt(description, weights, tokenizer, folder, network)
        except LeverError as error:
            if altered:
                raise LeverError(f"{error} The model in {folder} is damaged. {altered}") from error
            raise
        if altered:
            raise LeverError(f"The model in {folder} is damaged. {altered}")
        if description.get("checksums") is None:
            check_runs(model.eval(), folder)
    model.method = description.get("method")
    return model.to(checked_device(device or "cpu")).eval()


def _rebuilt(
    description: dict[str, Any],
    weights: dict[str, Tensor],
    tokenizer: str | None,
    folder: Path,
    network: nn.Module | None,
) -> LeverModel:
    def around(own: nn.Module | None) -> LeverModel:
        try:
            with SizeLimit(weights, folder):
                backbone = Backbone.from_json(description["backbone"], own, tokenizer)
                schema = Schema.from_json(description["schema"])
                model = build_model(description["kind"], schema, backbone, description["settings"])
            for name in backbone.cut.tail if backbone.cut else ():
                backbone.network.get_submodule(name)  # raises if there is no such layer
            dtype = next(t.dtype for t in weights.values() if t.is_floating_point())
        except LeverError:
            raise
        except Exception as error:  # a foreign description can be wrong in any way
            raise LeverError(f"Cannot rebuild the model in {folder}: {error!r}.") from error
        set_weights(model.to("cpu", dtype), weights, folder)
        return model

    if not isinstance(network, nn.Module):
        return around(network)
    try:
        return around(unwrapped(copy_of(innermost(network))))
    except LeverError:  # earlier releases saved a network together with its wrappers
        if not any(name.rpartition(".")[2] in WRAPPERS for name, _ in network.named_modules()):
            raise
        return around(copy_of(network))
