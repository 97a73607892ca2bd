"""The schedule and the epsilon that `harden` chooses for a network and its data."""

import math
import statistics

from torch import nn

from conceptlever.core.errors import LeverError, argument
from conceptlever.data.inputs.base import Inputs
from conceptlever.fitting.schedule import Schedule, epochs_for
from conceptlever.fitting.training_set import TrainingSet
from conceptlever.models.backbones.backbone import Backbone

# The default epsilon, as a multiple of the median input distance before hardening.
EPSILON_MULTIPLE = 1.5
# A pretrained network relies on faint detail in photographs, which it can give up at little cost.
# So it gets a larger multiple, up to a change of each pixel; in L2, as a root mean square.
PHOTOGRAPH_LIMITS = 7.0, {2: 2 / 255, math.inf: 4 / 255}
# A replayed attack is weaker than PGD and leaves half of the rows clean, so it can be larger.
REPLAY_LIMITS = 10.0, {2: 6 / 255, math.inf: 4 / 255}
# The learning rate of a pretrained image network, as a share of its weights' typical size. Batch
# norm makes up for large steps, which ruin a network without it, such as a transformer.
RELATIVE_RATE, RELATIVE_RATE_WITH_BATCH_NORM = 0.0015, 0.012
# The learning rate of the layers after it, and the most for the network itself.
HEAD_RATE = 3e-3
# Such a network gets so many epochs, if they come to more than the usual steps, up to a limit.
PRETRAINED_EPOCHS, MOST_STEPS = 24, 3000


def is_pretrained(backbone: Backbone, inputs: Inputs) -> bool:
    """A large network on photographs is assumed to be."""
    return backbone.is_large and inputs.are_photographs


def default_schedule(training: TrainingSet, epochs: int | None) -> Schedule:
    steps, rate, batch_size = (300, 6e-4, 32) if training.backbone.is_large else (350, 5e-3, 64)
    length, factor = epochs_for(steps, len(training.train), batch_size), 1.0
    if is_pretrained(training.backbone, training.data.inputs):
        longest = epochs_for(MOST_STEPS, len(training.train), batch_size)
        length = max(length, min(PRETRAINED_EPOCHS, longest))
        rate = pretrained_rate(training.backbone)
        factor = HEAD_RATE / rate
    usual = Schedule(length, rate, batch_size, 0.05, warmup=length / 10, new_layers_factor=factor)
    return usual.lasting(epochs)


def pretrained_rate(network: nn.Module) -> float:
    sizes = [float(p.detach().square().mean().sqrt()) for p in network.parameters() if p.ndim > 1]
    has_batch_norm = any(isinstance(layer, nn.BatchNorm2d) for layer in network.modules())
    share = RELATIVE_RATE_WITH_BATCH_NORM if has_batch_norm else RELATIVE_RATE
    return min(share * statistics.median(sizes), HEAD_RATE)


def default_epsilon(
    backbone: Backbone, inputs: Inputs, median: float | None, norm: float, replay: bool
) -> float:
    """From the model's `median` input distance before hardening."""
    if median is None:
        raise LeverError(
            f"Too few validation rows could be flipped, so give {argument('epsilon')}."
        )
    epsilon = EPSILON_MULTIPLE * median
    if is_pretrained(backbone, inputs):
        multiple, per_pixel = REPLAY_LIMITS if replay else PHOTOGRAPH_LIMITS
        most = per_pixel[norm] * math.prod(inputs.shape) ** (1 / norm)
        epsilon = max(epsilon, min(multiple * median, most))
    return float(f"{epsilon:.2g}")
