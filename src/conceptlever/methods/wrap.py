"""`wrap`: takes in a concept bottleneck model that was trained elsewhere."""

import logging
from collections.abc import Sequence
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from conceptlever.core.arguments import as_list
from conceptlever.core.concepts import ConceptSet
from conceptlever.core.errors import LeverError, argument, listed
from conceptlever.core.groups import sums_to_one
from conceptlever.data.concept_data import ConceptData
from conceptlever.data.inputs.transforms import Transform
from conceptlever.models.backbones.architectures.blueprint import PAIR, Blueprint
from conceptlever.models.backbones.architectures.pair import Pair
from conceptlever.models.backbones.backbone import make_backbone
from conceptlever.models.backbones.features import Features
from conceptlever.models.backbones.squashing import SAMPLE_ROWS, find_outputs
from conceptlever.models.base import LeverModel
from conceptlever.models.io.heads import Head, open_head
from conceptlever.models.io.networks import Normalisation, open_network, plain_blueprint
from conceptlever.models.kinds.wrapped import WrappedModel
from conceptlever.models.state import State
from conceptlever.runtime.devices import Device, reference_tensor, using_device
from conceptlever.runtime.isolation import isolated, working_copy

# The rows on which the predictor's outputs are checked, and their percentiles taken.
MOST_ROWS = 2000


def wrap(
    predictor: nn.Module | str | Path | None,
    head: Head,
    data: ConceptData,
    *,
    gives: str = "logits",
    takes: str = "probabilities",
    concept_names: Sequence[str] | None = None,
    weights: str | Path | None = None,
    normalise: Normalisation | None = None,
    transform: Transform | None = None,
    tokenizer: Any = None,
    device: Device = None,
) -> WrappedModel:
    """Make one model of copies of a concept predictor and a head. Nothing is trained.

    Args:
        predictor: Maps inputs to concepts; anything that `attach` takes as a network. None if the
            data's inputs are the concept activations themselves.
        head: Maps concepts to class logits, in the order of `data.classes`: a module; a weight
            (C x K) and a bias; one file with both, or a file for each; or a table, which has names.
            If it ends in a softmax or a sigmoid, the logits that go into that are used.
        gives: What the predictor gives: "logits" or "probabilities". Logits go through a sigmoid,
            or a softmax within a categorical concept.
        takes: What the head takes, likewise. A linear head on probabilities is solved exactly.
        concept_names: The predictor's outputs in order, if not as `data.concept_names`.
        weights: The predictor's, as for `attach`; `normalise`, `transform` and
            `tokenizer` likewise.
        device: Where to work. The result comes back on the device of the predictor.
    """
    with using_device(device), isolated():
        tail = open_head(head)
        columns = [] if concept_names is None else as_list(concept_names)
        columns = columns or list(tail.concepts) or _default_columns(data.concept_set, tail.module)
        if tail.concepts:
            tail = tail.in_order(columns)
        schema = replace(
            data.schema,
            concepts=_in_order(data.concept_set, columns),
            classes=tail.classes or data.classes,
        )
        data, source = data.aligned_to(schema), nn.Identity() if predictor is None else predictor
        front = open_network(
            source, data, schema.concepts.width, weights, normalise, tokenizer, transform
        )
        like = front.like if front.like.numel() else reference_tensor(tail.module)
        pair = working_copy(Pair(front.module, tail.module))
        parts = [front.blueprint or plain_blueprint(front.module), plain_blueprint(tail.module)]
        config = {"parts": [part and asdict(part) for part in parts]}
        blueprint = Blueprint(PAIR, front.data.inputs.shape, len(schema.classes), config=config)
        backbone = make_backbone(
            pair, front.example, pair.cut, front.normalise, blueprint, front.tokeniser
        )
        model = WrappedModel(front.data.schema, backbone, gives, takes).to(reference_tensor(pair))
        with torch.no_grad():
            _fit(model.eval(), front.data)
        return model.to(like)


def _default_columns(concepts: ConceptSet, head: nn.Module) -> list[str]:
    """The data's columns: as the user gave them, unless the head takes the compact ones."""
    widths = (layer.in_features for layer in head.modules() if isinstance(layer, nn.Linear))
    if concepts.given_columns and next(widths, None) != concepts.width:
        return list(concepts.given_columns)
    return concepts.column_names


def _in_order(concepts: ConceptSet, names: list[str]) -> ConceptSet:
    """The concepts, laid out as `names`. A two-valued one may have either column, or both."""
    items = []
    for concept in concepts:
        turned = replace(concept, values=concept.values[::-1])
        named = turned if not concept.is_group and turned.column_names[0] in names else concept
        if {f"{concept.name}={value}" for value in concept.values} <= set(names):
            named = replace(concept, columns=tuple(range(len(concept.values))))
        if set(named.column_names) <= set(names):
            items.append(replace(named, columns=tuple(map(names.index, named.column_names))))
    found = ConceptSet(tuple(sorted(items, key=lambda concept: min(concept.columns))))
    if len(found) < len(concepts) or found.width != len(names):
        ours = set(concepts.column_names)
        raise LeverError(
            "The model and the data have different concepts. Only in the model: "
            f"{listed(sorted(set(names) - ours - set(found.column_names))) or 'none'}. Only in the "
            f"data: {listed(sorted(ours - set(names))) or 'none'}. No name may stand twice."
        )
    return found


def _fit(model: WrappedModel, data: ConceptData) -> None:
    """Check the parts on real rows, and find the logits that stand for yes and no."""
    names = model.concept_set
    if model.backbone.width != names.width:
        raise LeverError(
            f"There are {model.backbone.width} concept activations, but the data has "
            f"{names.width} concept columns: {listed(names.column_names)}."
        )
    features = _sampled_features(model, data)
    _check_form(features["z"], names, model.settings)
    state = model.lift(features)
    head, sample = model.backbone.network.get_submodule("head"), state["head_input"][:SAMPLE_ROWS]
    try:
        model.backbone.outputs = find_outputs(lambda: head(sample.clone()), what="head")
        count = model.decide(state).shape[1]
    except (RuntimeError, TypeError) as error:
        raise LeverError(f"The head fails on {names.width} concepts: {error}") from error
    if count != len(data.classes):
        raise LeverError(
            f"The head gives {count} logits, but the data has {len(data.classes)} classes: "
            f"{listed(data.classes)}. List the head's classes in order with {argument('classes')}."
        )
    model.fit_extremes(features)


def _sampled_features(model: LeverModel, data: ConceptData) -> State:
    """The backbone's outputs for some training and validation rows; if there are none, for any."""
    rows = data.rows("train", "val")
    rows = rows if len(rows) else torch.arange(len(data))
    rows = rows[torch.randperm(len(rows))[:MOST_ROWS]].sort().values
    return Features(model.backbone, data.inputs).of(rows)


def _check_form(z: Tensor, names: ConceptSet, settings: dict[str, str]) -> None:
    """Logits that are taken for probabilities, or the reverse, would silently change the model."""
    within = bool(z.min() >= 0 and z.max() <= 1)
    if within != (settings["gives"] == "probabilities"):
        form = "probabilities" if within else "logits"
        raise LeverError(
            f"The concept activations run from {z.min():.3g} to {z.max():.3g}, so they are not "
            f"{settings['gives']}. If they are {form}, say {argument('gives', form)}."
        )
    groups = [concept for concept in names if concept.is_group]
    if within:
        for concept in (c for c in groups if not sums_to_one(z[:, c.columns].sum(1)).all()):
            raise LeverError(
                f"The probabilities of the values of {concept.name!r} do not sum to 1. If the "
                "model treats them as independent, give each a yes/no column in the data."
            )
    elif groups and settings["takes"] == "probabilities":
        logging.getLogger(__name__).warning(
            "The head is given a softmax over the values of %s. If it was trained on a sigmoid "
            "of each, give each value a yes/no column in the data.",
            listed(concept.name for concept in groups),
        )
