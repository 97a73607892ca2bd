"""`train`: makes a model that has a lever from the start."""

from typing import cast

from conceptlever.core.errors import LeverError, unknown_name
from conceptlever.data.dataset import ConceptData
from conceptlever.fitting.checkpoints import kept_until_done
from conceptlever.fitting.loop import Schedule, epochs_for
from conceptlever.fitting.training_set import TrainingSet
from conceptlever.methods.recipes.edit_strength import fit_probe_and_strength
from conceptlever.methods.recipes.spectra import PAPER_SCHEDULE, Spectra, fit_spectra
from conceptlever.methods.recipes.standard import (
    CONCEPT_WEIGHT,
    fit_black_box,
    fit_in_stages,
    fit_jointly,
)
from conceptlever.models.backbones.named import new_backbone
from conceptlever.models.base import LeverModel
from conceptlever.models.bottleneck import BottleneckModel
from conceptlever.models.embedding import EmbeddingModel
from conceptlever.models.layers import Standardise
from conceptlever.models.probed import ProbedModel
from conceptlever.runtime.devices import work_device
from conceptlever.runtime.isolation import isolated
from conceptlever.runtime.processes import together

METHODS = ("cbm", "cbm-sequential", "cbm-independent", "cem", "blackbox", "spectra")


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
        training = TrainingSet(data, body, frozen)
        schedule = default_schedule(len(training.train), pretrained, frozen, epochs)
        if method == "blackbox":
            return _black_box(training, schedule).cpu()
        model: BottleneckModel | EmbeddingModel
        if method == "cem":
            model = EmbeddingModel(data.schema, body, head)
        else:
            model = BottleneckModel(data.schema, body, head, hard=hard)
        model.to(work_device()).requires_grad_(False)
        if method == "spectra":
            fit_spectra(model, training, PAPER_SCHEDULE.lasting(epochs), spectra)
            return model.cpu()
        _standardise(model.probe.standardise, training)
        if method.startswith("cbm-"):
            fit_in_stages(model, training, schedule, method == "cbm-independent", corrections)
        else:
            fit_jointly(model, training, schedule, CONCEPT_WEIGHT, corrections)
        return model.cpu()


def _black_box(training: TrainingSet, schedule: Schedule) -> ProbedModel:
    model = (
        ProbedModel(training.data.schema, training.backbone).to(work_device()).requires_grad_(False)
    )
    _standardise(cast(Standardise, training.backbone.network.get_submodule("head.0")), training)
    fit_black_box(model, training, schedule)
    training.freeze()
    fit_probe_and_strength(model, training)
    return model


def _standardise(layer: Standardise, training: TrainingSet) -> None:
    """Fit the layer to a frozen backbone's features. Those of a trained one keep moving."""
    if training.frozen:
        training = training.sample()
        layer.fit(training.features(training.train)["z"])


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
