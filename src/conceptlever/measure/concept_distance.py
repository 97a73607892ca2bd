"""The smallest change of a model's concepts that flips its class."""

import torch

from conceptlever.models.base import LeverModel
from conceptlever.models.state import State
from conceptlever.solvers.flip import Flip, smallest_flip


@torch.no_grad()
def concept_distance(model: LeverModel, state: State) -> Flip | None:
    """The exact flip within [0, 1], in L2. None if the model's head does not take concepts."""
    head = model.affine_head(state)
    if head is None:
        return None
    return smallest_flip(*head, model.read(state), groups=model.concept_set.groups)
