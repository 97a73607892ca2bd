"""`train`: makes a model that has a lever from the start."""

from pathlib import Path
from typing import cast

import torch
from torch import Tensor

from conceptlever.core.errors import LeverError, unknown_name
from conceptlever.data.dataset import ConceptData
from conceptlever.data.inputs.base import Inputs
from conceptlever.fitting.checkpoints import kept_until_done
from conceptlever.fitting.loop import Schedule, epochs_for
from conceptlever.fitting.probes import fit_lever
from conceptlever.fitting.training_set import Feed
from conceptlever.methods.recipes.spectra import PAPER_SCHEDULE, Spectra, fit_spectra
from conceptlever.methods.recipes.standard import (
    CONCEPT_WEIGHT,
    fit_black_box,
    fit_in_stages,
    fit_jointly,
)
from conceptlever.models.backbones import huggingface as hub
from conceptlever.models.backbones.architectures import TIMM, Blueprint, timm_normalisation
from conceptlever.models.backbones.backbone import Backbone, make_backbone
from conceptlever.models.base import LeverModel
from conceptlever.models.bottleneck import BottleneckModel
from conceptlever.models.embedding import EmbeddingModel
from conceptlever.models.layers import Standardise
from conceptlever.models.probed import ProbedModel
from conceptlever.runtime.devices import isolated, work_device
from conceptlever.runtime.processes import together

METHODS = ("cbm", "cbm-sequential", "cbm-independent", "cem", "blackbox", "spectra")
PRETRAINED = "resnet18.a1_in1k"
SENTENCE_ENCODER = "hf:sentence-transformers/all-MiniLM-L6-v2"


@together()
@kept_until_done()
def train(
    data: ConceptData,
    method: str | Spectra = "cbm",
    *,
    backbone: str | None = None,
    train_backbone: bool | None = None,
    head: str = "linear",
    hard: bool = False,
    corrections: bool = True,
    epochs: int | None = None,
    seed: int = 0,
) -> LeverModel:
    """Train a model on the training rows. It comes back on the CPU, in eval mode.

    Args:
        method: "cbm", a concept bottleneck model trained jointly; "cbm-sequential", whose head
            learns afterwards from the predicted concepts; "cbm-independent", whose head learns
            from the true ones; "cem", a concept embedding model; "blackbox", a plain classifier
            that is probed afterwards; or "spectra", a bottleneck model trained as that paper says,
            for which a `Spectra` gives other settings.
        backbone: "small" or "mlp"; or the name of a timm model, "hf:NAME" or a Hugging Face
            folder, which start from their pretrained weights. By default ResNet-18 for images of
            64 pixels or more, the sentence encoder MiniLM for text, and else "small".
        train_backbone: By default a pretrained backbone is frozen and its features are cached.
        head: "linear" or "mlp".
        hard: For a bottleneck, round each concept, so that nothing else reaches the head.
        corrections: Set random concepts to the truth in training, as an expert will later. Only
            "cbm", "cbm-sequential" and "cem" do so; it has no effect on the other methods.
        epochs: By default enough for 600 steps, or 750 if a pretrained backbone is trained, or
            1,500 if the backbone is frozen; but at least 5. For "spectra", the paper's 50.
    """
    spectra = method if isinstance(method, Spectra) else Spectra()
    method = "spectra" if isinstance(method, Spectra) else method
    if method not in METHODS:
        raise unknown_name("method", method, METHODS)
    if hard and not method.startswith("cbm"):
        raise LeverError(f"Hard concepts need a bottleneck model, which {method!r} does not make.")
    if len(data.classes) < 2:
        raise LeverError("Training needs at least two classes.")
    with isolated(seed):
        body = new_backbone(data, backbone, head if method == "blackbox" else None)
        pretrained = body.blueprint is not None and not body.blueprint.is_built_in
        frozen = pretrained if train_backbone is None else not train_backbone
        feed = Feed(data, body, frozen)
        schedule = default_schedule(len(feed.train), pretrained, frozen, epochs)
        if method == "blackbox":
            return _black_box(feed, schedule).cpu()
        model: BottleneckModel | EmbeddingModel
        if method == "cem":
            model = EmbeddingModel(data.schema, body, head)
        else:
            model = BottleneckModel(data.schema, body, head, hard=hard)
        model.to(work_device()).requires_grad_(False)
        if method == "spectra":
            fit_spectra(model, feed, PAPER_SCHEDULE.lasting(epochs), spectra)
            return model.cpu()
        _standardise(model.probe.standardise, feed)
        if method.startswith("cbm-"):
            fit_in_stages(model, feed, schedule, method == "cbm-independent", corrections)
        else:
            fit_jointly(model, feed, schedule, CONCEPT_WEIGHT, corrections)
        return model.cpu()


def _black_box(feed: Feed, schedule: Schedule) -> ProbedModel:
    model = ProbedModel(feed.data.schema, feed.backbone).to(work_device()).requires_grad_(False)
    _standardise(cast(Standardise, feed.backbone.network.get_submodule("head.0")), feed)
    fit_black_box(model, feed, schedule)
    feed.freeze()
    fit_lever(model, feed)
    return model


def new_backbone(data: ConceptData, name: str | None, head: str | None = None) -> Backbone:
    """A backbone by name, on the working device. With a `head` it is a whole classifier."""
    inputs, rows = data.inputs, data.rows("train")
    if not len(rows):
        raise LeverError("The data has no training rows with a class.")
    name = _default_backbone(inputs) if name is None else name.removeprefix(TIMM)
    source = name.removeprefix(hub.HF) if name.startswith(hub.HF) or Path(name).is_dir() else ""
    source = "" if name in ("small", "mlp") else source
    config = hub.read_config(source) if source else {}
    classes = len(data.classes) if head else 0
    blueprint = Blueprint(hub.HF + source if source else name, inputs.shape, classes, head, config)
    network = blueprint.build(pretrained=True).to(work_device())
    example, layer = inputs.take(rows[:2]), "features" if head else None
    if inputs.are_text:
        tokeniser = hub.tokeniser_of(hub.read_tokenizer(source), config)
        return make_backbone(network, example, layer, None, blueprint, tokeniser)
    published = hub.read_image_steps(source)[1] if source else timm_normalisation(network)
    return make_backbone(
        network, example.float(), layer, published or _statistics(data, rows), blueprint
    )


def _default_backbone(inputs: Inputs) -> str:
    if inputs.are_text:
        return SENTENCE_ENCODER
    return PRETRAINED if inputs.are_photographs else "small"


def _statistics(data: ConceptData, rows: Tensor) -> tuple[Tensor, Tensor]:
    """Mean and deviation along the inputs' first axis, from a sample of these rows."""
    most = min(2**14, max(64, 2**24 // torch.Size(data.inputs.shape).numel()))
    x = data.inputs.take(rows[torch.randperm(len(rows))[:most]]).float().transpose(0, 1).flatten(1)
    return x.mean(1), x.std(1, correction=0)


def _standardise(layer: Standardise, feed: Feed) -> None:
    """Fit the layer to a frozen backbone's features. Those of a trained one keep moving."""
    if feed.frozen:
        feed = feed.sample()
        layer.fit(feed.features(feed.train)["z"])


def default_schedule(rows: int, pretrained: bool, frozen: bool, epochs: int | None) -> Schedule:
    boost = 1.0
    if frozen:
        steps, rate, batch_size, decay = 1500, 3e-3, 64, 0.3
    elif pretrained:
        steps, rate, batch_size, decay = 750, 5e-4, 32, 0.05
        # At a rate that suits pretrained weights, the head is slow to learn the concepts' meaning.
        boost = 10.0
    else:
        steps, rate, batch_size, decay = 600, 8e-3, 64, 0.05
    epochs = epochs_for(steps, rows, batch_size) if epochs is None else epochs
    return Schedule(epochs, rate, batch_size, decay, warmup=epochs / 10, boost=boost)
