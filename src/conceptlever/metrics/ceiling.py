"""The ceiling: the accuracy that a perfect use of interventions could be expected to reach.

A new head is fitted on the backbone's representation z together with all the true concepts. Its
accuracy is an estimate, not a bound, because a better head may exist. Where the model itself does
better, that accuracy is known to be within reach, and is the ceiling (`best_logits`).
"""

import hashlib
from collections.abc import Callable, Iterator
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from conceptlever.data.concept_data import ConceptData, any_known
from conceptlever.fitting.loop import fit, minimise
from conceptlever.fitting.probes import FEWEST_ROWS
from conceptlever.fitting.schedule import Schedule, epochs_for
from conceptlever.metrics.classes import brier
from conceptlever.models.backbones.features import Features
from conceptlever.models.base import LeverModel
from conceptlever.models.layers import Standardise, make_head
from conceptlever.models.spilling import spilled
from conceptlever.runtime.isolation import isolated

Scales = tuple[float, float]
# Takes representations and true concepts, and gives logits.
CeilingHead = Callable[[Tensor, Tensor], Tensor]

MOST_ROWS = 10_000
# The pairs of factors (for z, for the concepts) to choose from. All weights share one L2 penalty,
# so an input that is scaled down is used less. z often should be: a network has memorised its
# training rows, and so z looks better on them than it is on new rows.
SCALES = ((0.0, 3.0), (0.03, 3.0), (0.1, 1.0), (0.1, 0.3))


class _Rows(NamedTuple):
    z: Tensor
    concepts: Tensor
    labels: Tensor


class CeilingCache:
    """Keeps fitted heads, so that models with the same backbone need only one fit.

    A fit is found again by a hash of all that it depends on: the rows' tensors and the state of
    the random generator. So the cache changes no result.
    """

    def __init__(self) -> None:
        self._fits: dict[bytes, CeilingHead] = {}

    def head(self, train: _Rows, val: _Rows, classes: int) -> CeilingHead:
        digest = hashlib.sha256(f"{classes} {train.z.shape} {val.z.shape}".encode())
        for tensor in (*train, *val, torch.get_rng_state()):
            digest.update(tensor.cpu().contiguous().numpy().data)
        if (key := digest.digest()) not in self._fits:
            self._fits[key] = _best_head(train, val, classes)
        return self._fits[key]


def ceiling_logits(
    model: LeverModel, data: ConceptData, rows: Tensor, cache: CeilingCache | None = None
) -> Tensor | None:
    """The new head's logits for these rows. None if too few rows have concept labels to fit it.

    The fit depends on the current seed, but not on what has been drawn since it was set.
    """
    with isolated(torch.initial_seed()):
        return _fitted_logits(model, data, rows, cache)


def best_logits(labels: Tensor, *candidates: Tensor) -> Tensor:
    """The most accurate of these logits; of equally accurate ones, the first."""
    return max(candidates, key=lambda logits: int((logits.argmax(1) == labels).sum()))


def _fitted_logits(
    model: LeverModel, data: ConceptData, rows: Tensor, cache: CeilingCache | None
) -> Tensor | None:
    labelled = any_known(data.concepts)
    train, val = (at[labelled[at]] for at in (data.rows("train"), data.rows("val")))
    if min(len(train), len(val)) < FEWEST_ROWS:
        pool = torch.cat([train, val])
        if len(pool) < 2 * FEWEST_ROWS:
            return None
        val, train = pool[torch.randperm(len(pool))].tensor_split([len(pool) // 4])
    train, val = (at[torch.randperm(len(at))[:MOST_ROWS]] for at in (train, val))
    features = Features(model.backbone, data.inputs)

    def blocks(rows: Tensor) -> Iterator[tuple[Tensor, Tensor]]:
        for at, block in features.blocks(rows):
            yield (
                block["z"],
                data.concept_set.to_value_probabilities(data.concepts[at].to(block["z"])),
            )

    def gathered(rows: Tensor) -> _Rows:
        z, concepts = map(torch.cat, zip(*blocks(rows), strict=True))
        return _Rows(z, concepts, data.labels[rows].to(z.device))

    find_head = _best_head if cache is None else cache.head
    head = find_head(gathered(train), gathered(val), len(data.classes))
    return spilled((head(*block) for block in blocks(rows)), len(rows))


def _best_head(train: _Rows, val: _Rows, classes: int) -> CeilingHead:
    """Fit a linear head for each pair of scales, then an MLP for the best pair.

    The one with the lowest Brier score on the validation rows wins.
    """
    standardise, mean = Standardise(train.z.shape[1]).to(train.z), train.concepts.nanmean(0)
    standardise.fit(train.z)

    def head_input(z: Tensor, concepts: Tensor, scales: Scales) -> Tensor:
        parts = standardise(z), (concepts - mean).nan_to_num()
        return torch.cat([part * s for part, s in zip(parts, scales, strict=True) if s], dim=1)

    def candidate(scales: Scales, kind: str) -> tuple[float, nn.Module]:
        x = head_input(train.z, train.concepts, scales)
        head = _fitted_head(x, train.labels, classes, kind)
        probabilities = head(head_input(val.z, val.concepts, scales)).softmax(1)
        return float(brier(probabilities, val.labels).mean()), head

    linear = {scales: candidate(scales, "linear") for scales in SCALES}
    best = min(linear, key=lambda scales: linear[scales][0])
    _, head = min(linear[best], candidate(best, "mlp"), key=lambda scored: scored[0])
    return lambda z, concepts: head(head_input(z, concepts, best))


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
