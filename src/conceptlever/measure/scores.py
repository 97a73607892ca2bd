"""Scores of predicted probabilities."""

import torch.nn.functional as F
from torch import Tensor


def brier(probabilities: Tensor, labels: Tensor) -> Tensor:
    """Each row's squared error, summed over classes; with two classes, that of the second alone."""
    errors = (probabilities - F.one_hot(labels, probabilities.shape[1])).square()
    return errors[:, 1] if probabilities.shape[1] == 2 else errors.sum(1)
