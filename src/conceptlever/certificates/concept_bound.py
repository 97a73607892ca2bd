"""From concepts to inputs, by Proposition 1 of SPECTRA.

If the class depends on the input through the concepts alone, and these change at most L times as
fast as the input, then no change shorter than (concept distance) / L flips the class.
"""

import torch
from torch import Tensor

from conceptlever.certificates.lipschitz import local_norms, proven_bound
from conceptlever.models.base import LeverModel
from conceptlever.models.state import State
from conceptlever.runtime.blocks import rows_per_pass
from conceptlever.runtime.devices import reference_tensor


def decides_by_concepts(model: LeverModel, state: State) -> bool:
    """Whether one affine head, the same for all inputs, turns the concepts into logits."""
    head = model.affine_head(state)
    return head is not None and head[0].ndim == 2 and head[1].ndim == 1


def concept_lipschitz(model: LeverModel, x: Tensor, state: State) -> float | None:
    """A proven bound on how fast the concepts follow inputs like `x`, whose state is given."""
    readings = model.read(state)
    # Rounded concepts jump, however smooth their logits are.
    if ((readings == 0) | (readings == 1)).all():
        return None
    one = x[:1].to(reference_tensor(model))
    bound = proven_bound(lambda inputs: model.concept_logits(model.encode(inputs)), one)
    # The steepest slopes of a softmax and of a sigmoid.
    return bound and bound * (0.5 if model.concept_set.groups else 0.25)


def steepest_seen(model: LeverModel, x: Tensor) -> float:
    """The largest norm of the concepts' Jacobian at these inputs: an estimate of L from below."""
    like = reference_tensor(model)
    parts = x.split(rows_per_pass(x.shape[1:], like.device))
    norms = [local_norms(lambda at: model.read(model.encode(at)), part.to(like)) for part in parts]
    return float(torch.cat(norms).max())
