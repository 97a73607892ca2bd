"""Fits a concept probe: logistic regression by L-BFGS, with a cross-validated L2 penalty.

Rare values get no extra weight, which would leave their probabilities too high.
"""

import copy
from dataclasses import dataclass

import torch
from torch import Tensor, nn

from conceptlever.core.concepts import ConceptSet
from conceptlever.core.errors import LeverError
from conceptlever.fitting.loop import minimise
from conceptlever.fitting.training_set import TrainingSet
from conceptlever.models.layers import Probe
from conceptlever.runtime.progress import track

FEWEST_ROWS = 30  # a split with fewer concept-labelled rows cannot serve alone
FOLDS = 3
PENALTIES = (1e-1, 1e-2, 1e-3, 1e-4)
STEPS = 50  # of L-BFGS, in each fit


@dataclass(frozen=True)
class Fold:
    """Positions in a training set: rows to fit to, and held-out rows to check the fit on."""

    fit: Tensor
    check: Tensor


def concept_folds(training: TrainingSet) -> list[Fold]:
    """One fold, training against validation rows, if both have enough labels; else `FOLDS`."""
    train, val = (
        training.with_concept_labels(training.train),
        training.with_concept_labels(training.val),
    )
    if min(len(train), len(val)) >= FEWEST_ROWS and not training.pools_concept_labels:
        return [Fold(train, val)]
    rows = torch.cat([train, val])
    if len(rows) < 2 * FOLDS:
        raise LeverError(
            f"Only {len(rows)} training and validation rows have concept labels; "
            f"a probe needs at least {2 * FOLDS}."
        )
    parts = rows[torch.randperm(len(rows))].tensor_split(FOLDS)
    return [Fold(torch.cat(parts[:i] + parts[i + 1 :]), part) for i, part in enumerate(parts)]


def fit_probe(probe: Probe, training: TrainingSet, folds: list[Fold]) -> list[Probe]:
    """Fit `probe` in place. Also returns each fold's probe, which has not seen its check rows."""
    concepts = training.data.concept_set
    z = training.features(torch.arange(len(training.rows)))["z"]
    probe.standardise.fit(z)
    u, truth = probe.standardise(z), training.concepts()
    linear = isinstance(probe.net, nn.Linear)
    if linear:
        nn.init.zeros_(probe.net.get_parameter("weight"))
    best, least = [], torch.inf
    candidates = [copy.deepcopy(probe) for _ in folds]
    for penalty in track(PENALTIES, "Fitting the probe"):
        loss = 0.0
        # A linear probe starts from the last fit. A nonlinear one starts afresh, because hidden
        # units that a strong penalty has switched off would stay off.
        candidates = candidates if linear else [copy.deepcopy(probe) for _ in folds]
        for candidate, fold in zip(candidates, folds, strict=True):
            _fit(candidate.net, u[fold.fit], truth[fold.fit], concepts, penalty)
            loss += float(concepts.loss(candidate.net(u[fold.check]), truth[fold.check]))
        if loss < least:
            best, least, chosen = copy.deepcopy(candidates), loss, penalty
        elif linear:
            break
    probe.load_state_dict(best[0].state_dict())
    if len(folds) > 1:
        rows = torch.cat([fold.check for fold in folds])
        _fit(probe.net, u[rows], truth[rows], concepts, chosen)
    return best


def _fit(net: nn.Module, u: Tensor, truth: Tensor, concepts: ConceptSet, penalty: float) -> None:
    def loss() -> Tensor:
        size = sum(p.square().sum() for p in net.parameters() if p.ndim == 2)
        return len(concepts) * concepts.loss(net(u), truth) + penalty * size

    minimise(net.parameters(), loss, STEPS)
