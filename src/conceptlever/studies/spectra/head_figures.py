"""The SPECTRA paper's metrics of a linear head, beside the key figures of our own audit."""

from dataclasses import asdict
from typing import Any

import torch

from conceptlever.auditing.key_figures import outcome_of
from conceptlever.auditing.measurements import Measurements
from conceptlever.core.errors import LeverError
from conceptlever.metrics import robustness
from conceptlever.metrics.robustness import attackability, nearest, norm_figures, spread_of


@torch.no_grad()
def head_figures(measurements: Measurements) -> dict[str, Any]:
    """The numbers that a run's file stores, by name. None stands where there is no finite value.

    "single" and "pinv" are the paper's two attacks. As in the paper, their norms are over all
    rows, are measured from the true class, and let the concepts leave [0, 1]. "boxed" is our
    concept distance: exact, within [0, 1], over the correct predictions that can be flipped.
    """
    head, separation = measurements.affine_head, measurements.class_separation
    if head is None or separation is None:
        raise LeverError("These figures are for a model with a linear head on its concepts.")
    evaluation, outcome = measurements.evaluation, outcome_of(measurements, attack_rows=0)
    key_figures, labels, truth = outcome.key_figures(), evaluation.labels, evaluation.truth
    concepts = evaluation.model.read(evaluation.state)
    true = torch.where(truth.isnan(), concepts, truth)
    norms = robustness.single_constraint_norms(*head, concepts, labels)
    spread = asdict(spread_of(attackability(nearest(norms))))
    by_attack = {
        "single": norm_figures(norms, concepts),
        "single_at_truth": norm_figures(
            robustness.single_constraint_norms(*head, true, labels), true
        ),
        "pinv": norm_figures(robustness.pinv_norms(*head, concepts, labels), concepts),
    }
    figures = {f"{name}_{k}": v for name, part in by_attack.items() for k, v in part.items()}
    mean = figures["single_nearest"]
    return {
        "rows": len(labels),
        "accuracy": key_figures.accuracy.value,
        "accuracy_true_concepts": key_figures.corrected_accuracy.value,
        "concept_mse": spread_of(robustness.concept_mse(concepts, truth)).mean,
        **{f"attackability_{key}": value for key, value in spread.items() if key != "n"},
        "inverse_mean_norm": None if mean is None else 1 / (mean + robustness.STABILISER),
        **figures,
        "single_all_targets_median": spread_of(norms).median,
        "single_all_targets_unmerged": spread_of(norms[~separation.merged[labels]]).mean,
        "single_largest": float(norms.nan_to_num(0, 0).max()),
        "boxed_median": key_figures.concept_distance_median.value,
        "boxed_unflippable": int(outcome.concept_distance.isinf().sum()),
        **robustness.sparsity(head[0], concepts),
        "least_class_gap": separation.least,
        "median_class_gap": separation.median,
        "merged_pairs": int(separation.merged.sum()) // 2,
        "classes_predicted": len(evaluation.logits.argmax(1).unique()),
    }
