"""TCAV (Kim et al., 2018): do a class's logits rise along a concept's direction in a layer?

A direction is the ridge regression of a value's labels on the standardised activation, at unit
length. Random directions are fitted in the same way, to labels that are noise. The score is the
share of a class's rows whose logit rises. If only a linear layer follows, it is 0 or 1 for every
direction, random or not. So directions are compared by their mean slope, and not by their score.
"""

import numpy as np
import pandas as pd
import torch
import torch.nn.functional as F
from torch import Tensor

from conceptlever.metrics.evaluation import Evaluation
from conceptlever.models.state import row_blocks, take

COLUMNS = ["tcav", "tcav_value", "tcav_class", "tcav_p"]
RANDOM_DIRECTIONS = 999
RIDGE = 1.0
# A value needs so many labelled rows with it, and so many without, to have a direction.
FEWEST_ROWS = 5


def tcav(test: Evaluation) -> pd.DataFrame:
    """For each concept, the value and the class with the steepest mean slope, and their score.

    `tcav_p` is the share of random directions that are as steep for some class, times the number
    of the concept's values. A concept has NaN unless the model is a probed network with gradients.
    """
    model, concepts = test.model, test.model.concept_set
    names = list(concepts.by_name)
    gradients = _gradients(test) if model.edits_activation else None
    if gradients is None:
        return pd.DataFrame(np.nan, index=names, columns=COLUMNS)
    # An erased concept has no direction left. A fit would find that of the class it goes with.
    truth = model.without_erased(test.truth)
    z, labels = test.state["z"].double(), concepts.to_value_probabilities(truth).double()
    spread = z.std(0, correction=0)
    u = ((z - z.mean(0)) / spread).where(spread > 0, 0)
    noise = torch.randn(len(u), RANDOM_DIRECTIONS).to(u)
    targets = torch.cat([(labels - labels.nanmean(0)).nan_to_num(), noise], dim=1)
    covariance = u.T @ u + RIDGE * len(u) * torch.eye(u.shape[1]).to(u)
    directions = F.normalize(torch.linalg.solve(covariance, u.T) @ targets, dim=0)
    slopes = (gradients * spread) @ directions

    present, position = test.labels.unique(return_inverse=True)
    members = F.one_hot(position).T.to(u)
    sizes = members.sum(1, keepdim=True)
    steepest, best_class = (members @ slopes / sizes).max(0)
    scores = (members @ (slopes > 0).to(u) / sizes).gather(0, best_class[None])[0]
    own, random = steepest.split([labels.shape[1], RANDOM_DIRECTIONS])
    enough = torch.minimum(labels.nansum(0), (1 - labels).nansum(0)) >= FEWEST_ROWS
    top, answer = (part[0] for part in concepts.best_answers(own.where(enough, -torch.inf)[None]))
    as_steep = ((random >= top[:, None]).sum(1) + 1) / (RANDOM_DIRECTIONS + 1)
    parts = (
        scores[answer].tolist(),
        [concepts.answers[a][1] for a in answer.tolist()],
        [model.classes[c] for c in present[best_class[answer]].tolist()],
        [min(1, p * len(c.values)) for p, c in zip(as_steep.tolist(), concepts, strict=True)],
    )
    table = pd.DataFrame(dict(zip(COLUMNS, parts, strict=True)), index=names)
    return table[top.isfinite().tolist()].reindex(names)


@torch.enable_grad()
def _gradients(test: Evaluation) -> Tensor | None:
    """For each row, the gradient at z of its true class's logit, less the mean logit."""
    gradients: list[Tensor] = []
    for at in row_blocks(test.state, copies=4):
        block = take(test.state, at)
        z = block["z"].requires_grad_()
        logits = test.model.decide(block)
        if not logits.requires_grad:
            return None
        own = (logits - logits.mean(1, keepdim=True)).gather(1, test.labels[at, None])
        gradients += torch.autograd.grad(own.sum(), z, materialize_grads=True)
    every = torch.cat(gradients)
    return every if every.isfinite().all() and every.any() else None
