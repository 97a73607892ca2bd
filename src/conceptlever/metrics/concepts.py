"""How well a model reads each concept."""

from dataclasses import dataclass

import torch
from torch import Tensor

from conceptlever.core.concepts import ConceptSet
from conceptlever.metrics.classes import auroc_aupr, every_row, masked_sums, per_concept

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
    return concept_qualities(concepts, readings, truth, every_row(truth))[0]


def concept_qualities(
    concepts: ConceptSet, readings: Tensor, truth: Tensor, masks: Tensor
) -> list[Quality]:
    """One for each mask of rows (G x N)."""

    def tallies(read: Tensor, labels: Tensor) -> Tensor:
        true = concepts.to_answers(concepts.rounded(labels)).nan_to_num()
        hit = true * concepts.to_answers(concepts.rounded(read))
        return torch.cat([true, hit, (read - labels).square().nan_to_num(), ~labels.isnan()], dim=1)

    widths = [len(concepts.answers)] * 2 + [concepts.width] * 2
    counts, hits, errors, known = masked_sums(tallies, masks, readings, truth).split(widths, 1)
    rows = concepts.sum_answers(counts)
    recalls = concepts.sum_answers((hits / counts).nan_to_num())
    auroc, aupr = (per_concept(concepts, area) for area in auroc_aupr(readings, truth, masks))
    rare = rows - concepts.best_answers(counts)[0]
    fields = (
        rows.long(),
        concepts.sum_answers(hits) / rows,
        recalls / concepts.sum_answers(counts.sign()),
        auroc,
        aupr,
        per_concept(concepts, errors / known),
        (auroc < READABLE_AUROC) & (rare >= FEWEST_RARE_ROWS),
    )
    return [Quality(*values) for values in zip(*fields, strict=True)]
