"""How well a model reads each concept."""

from dataclasses import dataclass

import torch
from torch import Tensor

from conceptlever.concepts import ConceptSet
from conceptlever.measure.scores import Ranking, per_concept

# Below this AUROC a concept is read little better than by a coin, so editing it means little.
READABLE_AUROC = 0.6
# With fewer rows than this outside the commonest value, AUROC is mostly chance itself.
FEWEST_RARE_ROWS = 5


@dataclass(frozen=True)
class Quality:
    """One entry for each concept; NaN where it has no labels, or is constant on these rows.

    A categorical concept's AUROC, average precision and Brier score are means over its values.

    Attributes:
        unreadable: True where there are enough rows to tell, and AUROC is below 0.6.
    """

    rows: Tensor
    accuracy: Tensor
    balanced_accuracy: Tensor
    auroc: Tensor
    aupr: Tensor
    brier: Tensor
    unreadable: Tensor


def concept_quality(concepts: ConceptSet, readings: Tensor, truth: Tensor) -> Quality:
    true = concepts.to_answers(concepts.harden(truth)).nan_to_num()
    counts = true.sum(0, keepdim=True)
    hits = (true * concepts.to_answers(concepts.harden(readings))).sum(0, keepdim=True)
    rows = concepts.sum_answers(counts)[0]
    recalls = concepts.sum_answers((hits / counts).nan_to_num())[0]
    auroc, aupr = (per_concept(concepts, area) for area in Ranking(readings, truth).areas())
    rare = rows - concepts.best_answers(counts)[0][0]
    return Quality(
        rows.long(),
        concepts.sum_answers(hits)[0] / rows,
        recalls / concepts.sum_answers(torch.sign(counts))[0],
        auroc,
        aupr,
        per_concept(concepts, (readings - truth).square().nanmean(0)),
        (auroc < READABLE_AUROC) & (rare >= FEWEST_RARE_ROWS),
    )
