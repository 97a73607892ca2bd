"""The ceiling: what a head can do with a model's representation and all the true concepts."""

from collections.abc import Iterator

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from conceptlever.data.dataset import ConceptData, any_known
from conceptlever.fitting.loop import Schedule, epochs_for, fit, minimise
from conceptlever.fitting.probes import FEWEST_ROWS
from conceptlever.metrics.classes import brier
from conceptlever.models.backbones.features import Features
from conceptlever.models.base import LeverModel
from conceptlever.models.layers import Standardise, make_head
from conceptlever.models.spilling import spilled

Scales = tuple[float, float]

MOST_ROWS = 10_000
# Scales of the representation and of the concepts. Under one penalty on all weights, a block that
# is scaled down counts for less. That matters: a network has memorised its training rows.
SCALES = ((0.0, 3.0), (0.03, 3.0), (0.1, 1.0), (0.1, 0.3))


def ceiling_logits(model: LeverModel, data: ConceptData, rows: Tensor) -> Tensor | None:
    """The logits, for these rows, of the head that does best on validation rows.

    It is an estimate, not a bound: a better head may exist. None if labelled rows are too few.
    """
    labelled = any_known(data.concepts)
    train, val = (at[labelled[at]] for at in (data.rows("train"), data.rows("val")))
    if min(len(train), len(val)) < FEWEST_ROWS:
        pool = torch.cat([train, val])
        if len(pool) < 2 * FEWEST_ROWS:
            return None
        val, train = pool[torch.randperm(len(pool))].tensor_split([len(pool) // 4])
    train, val = (at[torch.randperm(len(at))[:MOST_ROWS]] for at in (train, val))

    def blocks(rows: Tensor) -> Iterator[tuple[Tensor, Tensor]]:
        for at, features in Features(model.backbone, data.inputs).blocks(rows):
            yield features["z"], data.concept_set.to_answers(data.concepts[at].to(features["z"]))

    def raw(rows: Tensor) -> tuple[Tensor, Tensor]:
        z, answers = map(torch.cat, zip(*blocks(rows), strict=True))
        return z, answers

    z, answers = fitting = raw(train)
    judging, standardise, mean = raw(val), Standardise(z.shape[1]).to(z), answers.nanmean(0)
    standardise.fit(z)
    fit_labels, val_labels = (data.labels[at].to(z.device) for at in (train, val))

    def joined(z: Tensor, answers: Tensor, scales: Scales) -> Tensor:
        parts = standardise(z), (answers - mean).nan_to_num()
        return torch.cat([part * s for part, s in zip(parts, scales, strict=True) if s], dim=1)

    def trial(scales: Scales, kind: str) -> tuple[float, nn.Module]:
        head = _fitted_head(joined(*fitting, scales), fit_labels, len(data.classes), kind)
        return float(brier(head(joined(*judging, scales)).softmax(1), val_labels).mean()), head

    linear = {scales: trial(scales, "linear") for scales in SCALES}
    best = min(linear, key=lambda scales: linear[scales][0])
    _, head = min(linear[best], trial(best, "mlp"), key=lambda outcome: outcome[0])
    return spilled((head(joined(*block, best)) for block in blocks(rows)), len(rows))


def _fitted_head(x: Tensor, labels: Tensor, classes: int, kind: str) -> nn.Module:
    head = make_head(x.shape[1], classes, kind).to(x)
    if isinstance(head, nn.Linear):
        weight = nn.init.zeros_(head.weight)
        penalty = 1 / (2 * len(x))
        minimise(
            head.parameters(),
            lambda: F.cross_entropy(head(x), labels) + penalty * weight.square().sum(),
            steps=40,
        )
        return head
    schedule = Schedule(epochs_for(200, len(x), 128, least=12), 5e-3, 128, weight_decay=0.1)
    fit(
        head.parameters(),
        lambda at, _: F.cross_entropy(head(x[at]), labels[at]),
        torch.arange(len(x)),
        schedule,
        title="Fitting the ceiling",
    )
    return head
