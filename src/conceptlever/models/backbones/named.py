"""Builds the backbone that `train` is given by name, or chooses one for the data."""

from pathlib import Path

import torch
from torch import Tensor

from conceptlever.core.errors import LeverError
from conceptlever.data.concept_data import ConceptData
from conceptlever.data.inputs.base import Inputs
from conceptlever.models.backbones import huggingface
from conceptlever.models.backbones.architectures import TIMM, Blueprint, timm_normalisation
from conceptlever.models.backbones.backbone import Backbone, make_backbone
from conceptlever.runtime.blocks import rows_per_block
from conceptlever.runtime.devices import work_device

PRETRAINED = "resnet18.a1_in1k"
SENTENCE_ENCODER = "hf:sentence-transformers/all-MiniLM-L6-v2"


def new_backbone(data: ConceptData, name: str | None, head: str | None = None) -> Backbone:
    """A backbone by name, on the working device. With a `head` it is a whole classifier."""
    inputs, rows = data.inputs, data.rows("train")
    if not len(rows):
        raise LeverError("The data has no training rows with a class.")
    if not isinstance(name, str | Path | None):
        raise LeverError(f"The backbone must be a name or an instance of nn.Module, not {name!r}.")
    name = _default_backbone(inputs) if name is None else str(name).removeprefix(TIMM)
    source = (
        name.removeprefix(huggingface.HF)
        if name.startswith(huggingface.HF) or Path(name).is_dir()
        else ""
    )
    source = "" if name in ("small", "mlp") else source
    config = huggingface.read_config(source) if source else {}
    classes = len(data.classes) if head else 0
    blueprint = Blueprint(
        huggingface.HF + source if source else name, inputs.shape, classes, head, config
    )
    network = blueprint.build(pretrained=True).to(work_device())
    example, layer = inputs.take(rows[:2]), "features" if head else None
    if inputs.are_text:
        tokeniser = huggingface.tokeniser_of(huggingface.read_tokenizer(source), config)
        return make_backbone(network, example, layer, None, blueprint, tokeniser)
    published = huggingface.read_image_steps(source)[1] if source else timm_normalisation(network)
    return make_backbone(
        network, example.float(), layer, published or _statistics(data, rows), blueprint
    )


def _default_backbone(inputs: Inputs) -> str:
    if inputs.are_text:
        return SENTENCE_ENCODER
    return PRETRAINED if inputs.are_photographs else "small"


def _statistics(data: ConceptData, rows: Tensor) -> tuple[Tensor, Tensor]:
    """Mean and deviation along the inputs' first axis, from a sample of these rows.

    A column or channel that is the same in all rows gets an infinite deviation, and so always
    reaches the network as 0. Training leaves its weights random, which an attack would use.
    """

    def by_column(rows: Tensor) -> Tensor:
        return data.inputs.take(rows).float().transpose(0, 1).flatten(1)

    floats = torch.Size(data.inputs.shape).numel()
    x = by_column(rows[torch.randperm(len(rows))[: min(2**14, max(64, 2**24 // floats))]])
    constant_in_sample = constant = (x == x[:, :1]).all(1)
    for block in rows.split(rows_per_block(floats)):
        if constant.any():
            constant = constant & (by_column(block) == x[:, :1]).all(1)
    deviation = x.std(1, correction=0).masked_fill(constant_in_sample, 1)
    return x.mean(1), deviation.masked_fill(constant, torch.inf)
