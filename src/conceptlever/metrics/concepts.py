"""How well a model predicts each concept: accuracy, AUROC, AUPR and Brier score."""

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from conceptlever.core.concepts import ConceptSet
from conceptlever.metrics.classes import auroc_aupr, every_row, masked_sums, per_concept

# Below this AUROC, a concept is predicted little better than by chance.
READABLE_AUROC = 0.6
# With fewer rows than this outside the commonest value, the AUROC is too noisy to judge by.
FEWEST_RARE_ROWS = 5


@dataclass(frozen=True)
class ConceptQuality:
    """One entry for each concept; NaN where it has no labels, or is constant on these rows.

    A categorical concept's AUROC, average precision and Brier score are means over its values.

    Attributes:
        rows: How many rows have a label for the concept.
        rare_rows: How many of those have another value than the commonest.
    """

    rows: Tensor
    accuracy: Tensor
    balanced_accuracy: Tensor
    auroc: Tensor
    aupr: Tensor
    brier: Tensor
    rare_rows: Tensor

    @property
    def unreadable(self) -> Tensor:
        """True where there are enough rows to tell, and AUROC is below 0.6."""
        return (self.auroc < READABLE_AUROC) & (self.rare_rows >= FEWEST_RARE_ROWS)

    @property
    def verdicts(self) -> list[str]:
        """For each concept: "read", "unreadable", "too rare" to judge, or "constant"."""
        cases = {
            "constant": self.auroc.isnan(),
            "too rare": self.rare_rows < FEWEST_RARE_ROWS,
            "unreadable": self.unreadable,
        }
        return np.select([case.cpu().numpy() for case in cases.values()], [*cases], "read").tolist()


def agreement(concepts: ConceptSet, values: Tensor, truth: Tensor) -> Tensor:
    """N x Q: 1 where both have the same likeliest value, else 0; NaN if either is unknown."""
    ours, theirs = (
        concepts.best_answers(concepts.to_value_probabilities(each.nan_to_num()))[1]
        for each in (values, truth)
    )
    return (ours == theirs).float().where(concepts.known(values) & concepts.known(truth), torch.nan)


def concept_quality(concepts: ConceptSet, readings: Tensor, truth: Tensor) -> ConceptQuality:
    """Compare predicted concept probabilities (N x K) with their labels."""
    return concept_qualities(concepts, readings, truth, every_row(truth))[0]


def concept_qualities(
    concepts: ConceptSet, readings: Tensor, truth: Tensor, masks: Tensor
) -> list[ConceptQuality]:
    """`concept_quality` on each of G subsets of the rows, which `masks` (G x N) selects."""

    def tallies(read: Tensor, labels: Tensor) -> Tensor:
        true = concepts.to_value_probabilities(concepts.rounded(labels)).nan_to_num()
        hit = true * concepts.to_value_probabilities(concepts.rounded(read))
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
        rare.long(),
    )
    return [ConceptQuality(*values) for values in zip(*fields, strict=True)]
