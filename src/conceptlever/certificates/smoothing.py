"""Randomised smoothing (Cohen et al., 2019): a certificate in L2 for any network."""

import math
from dataclasses import dataclass

import numpy as np
import torch
import torch.nn.functional as F
from scipy import stats
from torch import Tensor, nn

from conceptlever.attacks.inputs.preparation import (
    checked_inputs,
    ready_for_attack,
    working_like,
)
from conceptlever.attacks.inputs.smallest_change import batched_logits, outputs_of
from conceptlever.core.errors import LeverError, argument
from conceptlever.core.status import Status
from conceptlever.core.tabular import Tabular
from conceptlever.models.backbones.outputs import Outputs
from conceptlever.runtime.blocks import rows_per_pass
from conceptlever.runtime.devices import Device
from conceptlever.runtime.progress import track

# A smoothed model is nearly constant if it gives one class to this share of the others' rows.
CONSTANT_SHARE = 0.75


@dataclass(frozen=True)
class Smoothed(Tabular):
    """Certificates for the *smoothed* model, which gives the class likeliest under noise.

    They say nothing about the network without noise.

    Attributes:
        prediction: N. The smoothed model's class; -1 where it abstains.
        radius: N. No shorter change (L2) alters that class; 0 where it abstains.
        status: N `Status` strings: "solved", or "not_found" where it abstains.
    """

    prediction: Tensor
    radius: Tensor
    status: np.ndarray


def certify_smoothed(
    net: nn.Module,
    x: Tensor | np.ndarray,
    sigma: float,
    *,
    samples: int = 1000,
    alpha: float = 0.001,
    seed: int = 0,
    device: Device = None,
    gives: str | None = None,
) -> Smoothed:
    """Certify an L2 radius for each input by randomised smoothing (Cohen et al., 2019).

    The smoothed model predicts the class that the network gives most often under Gaussian noise.
    If p is a lower confidence bound on that class's probability, the radius is sigma · Φ⁻¹(p).
    Where p is not above a half, the model abstains. The noise is not clipped to any bounds.

    Args:
        sigma: The standard deviation of the noise, in the inputs' units.
        samples: How many noisy copies of each row give p. A further tenth as many choose the class.
        alpha: The probability that a row's certificate is wrong.
        device: Where to compute; by default where the network is. The result is on the device of
            `x` either way.
        gives: "logits" or "probabilities". By default a final softmax or sigmoid is detected.
    """
    if not (0 < sigma < math.inf and samples >= 10 and 0 < alpha < 1):
        raise LeverError(
            f"Smoothing needs {argument('sigma')} above 0, {argument('samples')} of at least 10, "
            f"and {argument('alpha')} between 0 and 1, not {sigma}, {samples} and {alpha}."
        )
    with ready_for_attack(net, seed, device) as net:
        x = checked_inputs(net, x)
        outputs = outputs_of(net, x, batched_logits(net, x), gives)
        chosen = _votes(net, outputs, x, sigma, samples // 10).argmax(1, keepdim=True)
        hits = _votes(net, outputs, x, sigma, samples).gather(1, chosen)[:, 0].numpy()
    # The Clopper-Pearson lower bound, which SciPy leaves undefined for no hits.
    p_lower = np.nan_to_num(stats.beta.ppf(alpha, hits, samples - hits + 1))
    certified = p_lower > 0.5
    return Smoothed(
        chosen[:, 0].where(torch.from_numpy(certified), -1).to(x.device),
        torch.from_numpy(sigma * stats.norm.ppf(p_lower.clip(min=0.5))).to(x),
        np.where(certified, Status.SOLVED, Status.NOT_FOUND),
    )


def constant_class(prediction: Tensor, labels: Tensor) -> int | None:
    """The class that a smoothed model gives to most rows of other classes too, if there is one.

    Noise that drowns the input leaves a constant classifier, whose radii are the largest possible.
    Rows that all have the one class cannot rule that out, so they count as constant too.
    """
    if not (prediction >= 0).any():
        return None
    commonest = int(prediction[prediction >= 0].bincount().argmax())
    others = prediction[labels != commonest]
    drowned = (others == commonest).sum() >= CONSTANT_SHARE * len(others)
    return commonest if drowned else None


def _votes(net: nn.Module, outputs: Outputs, x: Tensor, sigma: float, samples: int) -> Tensor:
    """How often each class wins among noisy copies of each row (N x C, on the CPU)."""
    like = working_like(net, x)
    size = rows_per_pass(x.shape[1:], like.device)
    counts = []
    for part in track(x.split(max(1, size // samples)), "Sampling noise"):
        part, votes = part.to(like), []
        for done in range(0, samples, size):
            copies = part.repeat_interleave(min(size, samples - done), dim=0)
            logits = batched_logits(net, copies + sigma * torch.randn_like(copies), outputs)
            winners = F.one_hot(logits.argmax(1), logits.shape[1])
            votes.append(winners.unflatten(0, (len(part), -1)).sum(1))
        counts.append(torch.stack(votes).sum(0))
    return torch.cat(counts).cpu()
