"""Chooses how far a bottleneck's concepts move towards an expert's answers.

Only held-out rows can tell, as the readings of training rows are memorised. Their labels stand for
the expert, all given at once, so errors that go together within a row are not counted many times.
"""

import logging

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from conceptlever.fitting.label_noise import held_out_rows
from conceptlever.fitting.training_set import TrainingSet
from conceptlever.models.kinds.bottleneck import BottleneckModel

TRUSTS = tuple(step / 20 for step in range(1, 21))
# Answers overwrite, as users expect, unless less trust lowers the loss by this many nats a row.
WORTH_DOUBTING = 0.05
# Factors on the logits, from 1/4 to 8. Trusts are compared each at its best one.
SCALES = tuple(2 ** (step / 4) for step in range(-8, 13))


@torch.no_grad()
def fit_trust(model: BottleneckModel, training: TrainingSet, fixed: Tensor | None = None) -> None:
    """Set the model's `trust`. Without held-out concept labels it stays as it is.

    Args:
        fixed: K. The constants that the head gets for erased concepts, and NaN for the others.
    """
    at = held_out_rows(training)
    if not len(at):
        return
    readings = torch.cat(
        [model.read(model.lift(training.features(b))) for b in training.blocks(at)]
    )
    labels, departures = training.labels[at], (training.concepts(at) - readings).nan_to_num()
    if fixed is not None:
        readings, departures = readings.where(fixed.isnan(), fixed), departures * fixed.isnan()
    unedited = model.head(readings)
    trust = best_trust(unedited, [model.head(readings + t * departures) for t in TRUSTS], labels)
    model.settings["trust"] = trust
    if trust < 1:
        logging.getLogger(__name__).warning(
            "On validation rows the model does better if the concept labels do not overwrite its "
            "readings, as happens when labels are noisy or concepts are missing. So an answer "
            "moves a reading %.0f%% of the way.",
            100 * trust,
        )
        # A mean of two opinions is less sure than either, though it is right more often.
        both = torch.cat([unedited, model.head(readings + trust * departures)])
        scale = SCALES[int(_losses(both, labels.repeat(2)).argmin())]
        last = [layer for layer in model.head.modules() if isinstance(layer, nn.Linear)][-1]
        for parameter in last.parameters():
            parameter.mul_(scale)


def best_trust(unedited: Tensor, corrected: list[Tensor], labels: Tensor) -> float:
    """Of the `TRUSTS` whose `corrected` logits cost no accuracy, that with the lowest loss.

    If all cost accuracy, it is the least one.
    """
    right = torch.stack([(logits.argmax(1) == labels).sum() for logits in (unedited, *corrected)])
    losses = torch.stack([_losses(logits, labels).min() for logits in corrected])
    losses[-1] -= WORTH_DOUBTING
    return TRUSTS[int(losses.where(right[1:] >= right[0], torch.inf).argmin())]


def _losses(logits: Tensor, labels: Tensor) -> Tensor:
    return torch.stack([F.cross_entropy(scale * logits, labels) for scale in SCALES])
