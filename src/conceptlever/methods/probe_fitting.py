"""Fits a probed model's probe, and chooses the strength of its edits on held-out rows."""

import torch

from conceptlever.fitting.probes import Fold, concept_folds, fit_probe
from conceptlever.fitting.training_set import TrainingSet
from conceptlever.interventions.corrections import (
    corrected_logits,
    random_order,
    true_edits_at_share,
)
from conceptlever.metrics.classes import brier
from conceptlever.models.kinds.probed import ProbedModel
from conceptlever.models.layers import Probe
from conceptlever.runtime.progress import track

STRENGTHS = (0.3, 1.0, 3.0, 10.0, 30.0, 100.0, 1000.0)
STRENGTH_ROWS = 400


@torch.no_grad()
def choose_strength(
    model: ProbedModel, training: TrainingSet, folds: list[Fold], probes: list[Probe]
) -> None:
    """Keep the strength whose interventions give the best Brier score on held-out rows.

    Each strength is scored with a random half of the concepts set, and with all of them.
    """
    # A shift of length s turns a standardised activation by a cosine distance of about s² / 2d.
    unit = 1.0 if model.settings["distance"] == "euclidean" else 1 / model.backbone.width
    strengths = [strength * unit for strength in STRENGTHS]
    final, scores = model.probe, dict.fromkeys(strengths, 0.0)
    for fold, probe in zip(folds, probes, strict=True):
        rows = fold.check[torch.randperm(len(fold.check))[: STRENGTH_ROWS // len(folds)]]
        state, truth = training.features(rows), training.concepts(rows)
        half = true_edits_at_share(
            model.concept_set, truth, random_order(model.concept_set, truth), 0.5
        )
        model.probe = probe
        for strength in track(strengths, "Choosing the strength"):
            model.settings["strength"] = strength
            for edits in (half, truth):
                logits = corrected_logits(model, state, edits)
                scores[strength] += float(brier(logits.softmax(1), training.labels[rows]).mean())
    model.probe = final
    model.settings["strength"] = min(scores, key=scores.__getitem__)


def fit_probe_and_strength(model: ProbedModel, training: TrainingSet) -> None:
    training = training.sample()
    folds = concept_folds(training)
    choose_strength(model, training, folds, fit_probe(model.probe, training, folds))
