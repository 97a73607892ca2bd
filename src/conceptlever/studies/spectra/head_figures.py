"""All that the SPECTRA paper reports of a linear head, with the figures that put it in context."""

from dataclasses import asdict
from typing import Any

import torch
from torch import Tensor

from conceptlever.core.errors import LeverError
from conceptlever.interventions.corrections import corrected_logits
from conceptlever.metrics import robustness
from conceptlever.metrics.class_separation import separation
from conceptlever.metrics.robustness import attackability, nearest, norm_figures, spread_of
from conceptlever.models.base import LeverModel
from conceptlever.models.state import State
from conceptlever.solvers.flip.smallest_flip import smallest_flip


@torch.no_grad()
def head_figures(model: LeverModel, state: State, labels: Tensor, truth: Tensor) -> dict[str, Any]:
    """Plain numbers by name; None where there is no finite value.

    The paper's norms are over all rows, from the label, and without the box. The boxed distance
    is the exact one, over the rows that the model gets right and that can be flipped.
    """
    if (head := model.affine_head(state)) is None:
        raise LeverError("These figures are for a model with a linear head on its concepts.")
    concepts, groups = model.read(state), model.concept_set.groups
    predicted = model.decide(state).argmax(1)
    right = predicted == labels
    boxed = smallest_flip(*head, concepts, groups=groups).distance[right]
    norms = robustness.single_norms(*head, concepts, labels)
    rho, apart = nearest(norms), separation(*head, groups)
    true = torch.where(truth.isnan(), concepts, truth)
    corrected = corrected_logits(model, state, truth).argmax(1)
    spread = asdict(spread_of(attackability(rho)))
    by_attack = {
        "single": norm_figures(norms, concepts),
        "single_at_truth": norm_figures(robustness.single_norms(*head, true, labels), true),
        "pinv": norm_figures(robustness.pinv_norms(*head, concepts, labels), concepts),
    }
    figures = {f"{name}_{k}": v for name, part in by_attack.items() for k, v in part.items()}
    mean = figures["single_nearest"]
    return {
        "rows": len(labels),
        "accuracy": float(right.double().mean()),
        "accuracy_true_concepts": float((corrected == labels).double().mean()),
        "concept_mse": spread_of(robustness.concept_mse(concepts, truth)).mean,
        **{f"attackability_{key}": value for key, value in spread.items() if key != "n"},
        "inverse_mean_norm": None if mean is None else 1 / (mean + robustness.STABILISER),
        **figures,
        "single_all_targets_median": spread_of(norms).median,
        "single_all_targets_unmerged": spread_of(norms[~apart.merged[labels]]).mean,
        "single_largest": float(norms.nan_to_num(0, 0).max()),
        "boxed_median": spread_of(boxed).median,
        "boxed_unflippable": int(boxed.isinf().sum()),
        **robustness.sparsity(head[0], concepts),
        "least_class_gap": apart.least,
        "median_class_gap": apart.median,
        "merged_pairs": int(apart.merged.sum()) // 2,
        "classes_predicted": len(predicted.unique()),
    }
