"""A certificate for inputs from the concept distance, by Proposition 1 of SPECTRA.

If the class depends on the input only through the concepts, and these are L-Lipschitz in the input,
then no change of the input with an L2 norm below (concept distance) / L flips the class.
"""

import torch
from torch import Tensor

from conceptlever.certificates.lipschitz import jacobian_norms, lipschitz_bound
from conceptlever.models.base import LeverModel
from conceptlever.models.state import State
from conceptlever.runtime.blocks import rows_per_pass
from conceptlever.runtime.devices import reference_tensor
from conceptlever.runtime.isolation import without_cudnn_for_rnns


def decides_by_concepts(model: LeverModel, state: State) -> bool:
    """Whether one affine head, the same for all inputs, turns the concepts into logits."""
    head = model.affine_head(state)
    return head is not None and head[0].ndim == 2 and head[1].ndim == 1


def concept_lipschitz(
    model: LeverModel, x: Tensor, state: State, scale: Tensor | float = 1.0
) -> float | None:
    """A proven L for inputs shaped like `x`, whose `state` is given. None if there is no proof.

    Args:
        scale: The unit in which each entry's change is measured; 0 for one that cannot change.
    """
    readings = model.read(state)
    # Rounded concepts jump, however smooth their logits are.
    if ((readings == 0) | (readings == 1)).all():
        return None
    # The proof is about the concept logits and the affine head. It holds for the model only if
    # nothing else, such as a hook or a temperature, acts between them or after them.
    head = model.affine_head(state)
    activated = model.concept_set.activate(model.concept_logits(state))
    if head is None or not _agree(activated, readings):
        return None
    if not _agree(readings @ head[0].T + head[1], model.decide(state)):
        return None
    one = x[:1].to(reference_tensor(model))
    bound = lipschitz_bound(lambda inputs: model.concept_logits(model.encode(inputs)), one, scale)
    # The Lipschitz constant of a softmax is 1/2, and that of a sigmoid 1/4.
    return bound and bound * (0.5 if model.concept_set.groups else 0.25)


def _agree(ours: Tensor, theirs: Tensor) -> bool:
    return bool((ours - theirs).abs().max() <= 1e-4 * ours.abs().max())


def local_concept_lipschitz(model: LeverModel, x: Tensor, scale: Tensor | float = 1.0) -> float:
    """An estimate of L from below: the largest norm of the concepts' Jacobian at these inputs."""
    like = reference_tensor(model)
    scale = torch.as_tensor(scale).to(like)

    def norms_at(batch: Tensor) -> Tensor:
        start = batch / scale.where(scale > 0, torch.inf)
        return jacobian_norms(
            lambda u: model.read(model.encode(batch + (u - start) * scale)), start
        )

    with without_cudnn_for_rnns(model):
        norms = [norms_at(b.to(like)) for b in x.split(rows_per_pass(x.shape[1:], like.device))]
    return float(torch.cat(norms).max())
