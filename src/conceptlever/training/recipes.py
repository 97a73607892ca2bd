"""Recipes for models that are trained from the start: each a loss and a set of trainable parts."""

from collections.abc import Iterator
from contextlib import contextmanager

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from conceptlever.concepts import ConceptSet
from conceptlever.models.base import LeverModel
from conceptlever.models.probed import ProbedModel
from conceptlever.training.feed import Feed
from conceptlever.training.loop import Schedule, fit


def random_corrections(concepts: ConceptSet, truth: Tensor, share: float | None = None) -> Tensor:
    """Reveal each concept with probability `share`; by default each row draws its own."""
    chance = torch.rand(len(truth), 1, device=truth.device) if share is None else share
    return concepts.reveal(truth, truth.new_empty(len(truth), len(concepts)).uniform_() < chance)


@contextmanager
def training(model: LeverModel, feed: Feed) -> Iterator[list[nn.Parameter]]:
    """Training mode, and the parameters to train: all but those of a frozen backbone."""
    model.train()
    model.backbone.train(not feed.frozen)
    fixed = set(model.backbone.parameters()) if feed.frozen else set()
    yield [parameter for parameter in model.parameters() if parameter not in fixed]
    model.eval()


def fit_jointly(
    model: LeverModel, feed: Feed, schedule: Schedule, concept_weight: float, corrections: bool
) -> None:
    """Class and concept loss together, for a model whose state has "concept_logits".

    With `corrections`, half of the class loss is taken after random true concepts are set, so
    that the head learns to read 0 and 1 as an expert means them.
    """
    concepts = model.concept_set
    rows = learning_rows(feed)
    weights = concepts.balancing_weights(feed.concepts[rows])

    def loss(at: Tensor, epoch: float) -> Tensor:
        state, labels, truth = model.lift(feed.features(at)), feed.labels[at], feed.concepts[at]
        total = F.cross_entropy(model.decide(state), labels)
        if corrections:
            edited = model.edit(state, random_corrections(concepts, truth))
            total = (total + F.cross_entropy(model.decide(edited), labels)) / 2
        return total + concept_weight * concepts.loss(state["concept_logits"], truth, weights)

    with training(model, feed) as parameters:
        fit(parameters, loss, rows, schedule)


def learning_rows(feed: Feed) -> Tensor:
    """The training rows; and the validation rows too if only they have concept labels."""
    return feed.train if feed.has_concepts[feed.train].any() else torch.cat([feed.train, feed.val])


def fit_black_box(model: ProbedModel, feed: Feed, schedule: Schedule) -> None:
    """The class loss alone. No concept label is seen."""

    def loss(at: Tensor, epoch: float) -> Tensor:
        return F.cross_entropy(model.decide(feed.features(at)), feed.labels[at])

    backbone = model.backbone
    with training(model, feed):
        parameters = backbone.tail_parameters() if feed.frozen else backbone.parameters()
        fit(parameters, loss, feed.train, schedule)
