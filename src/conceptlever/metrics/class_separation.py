"""Finds classes that a linear head no longer tells apart by their concepts.

The distance to the boundary between two such classes is huge. That looks like robustness, but it
is a collapsed head.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from conceptlever.solvers.flip.closed_forms import weight_distances

# Two classes have merged if their weights differ by less than this share of the median pair's.
MERGED = 0.05


@dataclass(frozen=True)
class Separation:
    """The L2 distances between the classes' weight vectors: the `least` and the `median`.

    Attributes:
        closest: The two classes that are `least` apart.
        merged: C x C. True for pairs whose weights have merged, or between which the bias decides
            whatever the concepts are.
    """

    least: float
    median: float
    closest: tuple[int, int]
    merged: Tensor

    @property
    def collapsed(self) -> bool:
        return bool(self.merged.any())


def separation(weight: Tensor, bias: Tensor, groups: Sequence[Sequence[int]] = ()) -> Separation:
    """For a weight of C x K and a bias of C or N x C. Scaling the logits merges no other pairs."""
    weight, classes = weight.detach().double().clone(), len(weight)
    middle = weight.new_full(weight.shape[1:], 0.5)
    for group in map(list, groups):
        middle[group] = 1 / len(group)
    logits = (weight @ middle + bias.detach().double()).reshape(-1, classes)
    reach = torch.full_like(middle, 0.5)
    for group in map(list, groups):  # a group sums to 1, so its mean weight acts as a bias
        weight[:, group] -= weight[:, group].mean(1, keepdim=True)
        reach[group] = 1 - 1 / len(group)
    own = torch.eye(classes, dtype=torch.bool, device=weight.device)
    gaps = weight_distances(weight).masked_fill(own, math.inf)
    median = float(gaps[~own].median())
    # No change of the concepts, from the middle of [0, 1], moves two logits further apart.
    swing = torch.cdist(weight * reach, weight * reach, p=1)
    settled = logits.amin(0)[:, None] - logits.amax(0) > swing
    merged = (gaps <= MERGED * median) | settled | settled.T
    first, second = divmod(int(gaps.argmin()), classes)
    return Separation(float(gaps.min()), median, (first, second), merged)
