"""Finds where a concept shows at a fixed place in the inputs: a stamp, a border, a table's column.

Such a mark can be put on any row and taken off it. A network that is trained on rows so altered
cannot use the mark, and has to learn the class from the rest of the input.
"""

import math
from dataclasses import dataclass

import torch
import torch.nn.functional as F
from torch import Tensor

from conceptlever.core.concepts import Concept
from conceptlever.fitting.erasure import concept_residuals, indicators, value_indices
from conceptlever.fitting.training_set import TrainingSet
from conceptlever.runtime.blocks import rows_per_pass

# The least shift of an entry that belongs to a mark, in standard deviations within the groups.
SMALLEST_SHIFT = 1.0


@dataclass(frozen=True)
class Mark:
    """How a concept shows in the inputs.

    Attributes:
        shifts: For each value but the first, what it adds to the flattened input (V - 1 x D).
        values: The values that occur.
    """

    concept: Concept
    shifts: Tensor
    values: Tensor

    def dealt_at_random(self, x: Tensor, truth: Tensor) -> tuple[Tensor, Tensor]:
        """The inputs and their concept labels, after each row has been given a random value."""
        concept, dealt = self.concept, truth.clone()
        drawn = self.values[torch.randint(len(self.values), (len(x),))]
        own = F.one_hot(drawn, len(concept.values))[:, -len(concept.columns) :]
        dealt[:, list(concept.columns)] = own.to(truth)
        change = indicators(concept, dealt) - indicators(concept, truth)
        return x + (change.to(x) @ self.shifts.to(x)).view_as(x), dealt


def find_mark(concept: Concept, training: TrainingSet) -> Mark | None:
    """Regress each entry of the inputs on the concept, within classes, and keep the clear shifts.

    A shift is clear if it is large, and if its t-statistic is above what the largest of D entries
    reaches by chance, √(2 ln D), plus 1.
    """
    inputs, at = training.data.inputs, training.fit_positions
    if not inputs.are_continuous:
        return None
    values = value_indices(concept, training.concepts(at)).cpu()
    at, values = at[values >= 0], values[values >= 0]
    labels = training.labels[at].cpu()
    residuals = concept_residuals(concept, training.concepts(at).cpu(), labels)
    counts, size = labels.bincount(), math.prod(inputs.shape)
    products, sums, squares = (
        residuals.new_zeros(rows, size) for rows in (residuals.shape[1], len(counts), 1)
    )
    for part in torch.arange(len(at)).split(rows_per_pass(inputs.shape, torch.device("cpu"))):
        x = inputs.take(training.rows[at[part]]).flatten(1).to(residuals)
        products += residuals[part].T @ x
        sums.index_add_(0, labels[part], x)
        squares += x.square().sum(0)
    inverse = torch.linalg.pinv(residuals.T @ residuals, rtol=1e-9, hermitian=True)
    shifts = inverse @ products
    explained = (sums.square() / counts.clamp(min=1)[:, None]).sum(0) + (shifts * products).sum(0)
    freedom = max(1, len(at) - int((counts > 0).sum()) - len(shifts))
    # The floor keeps rounding errors in a constant entry from counting as a shift.
    spread = ((squares - explained).maximum(1e-10 * squares) / freedom).sqrt()
    by_chance = (math.sqrt(2 * math.log(size)) + 1) * inverse.diagonal().sqrt()[:, None]
    clear = shifts.abs() > spread * by_chance.clamp(min=SMALLEST_SHIFT)
    if not clear.any():
        return None
    return Mark(concept, (shifts * clear).to(training.concepts(at[:1])), values.unique())
