"""`train`'s default: a joint bottleneck that allows for noise in the concept labels.

It differs from the published recipe in three ways:

1. The concept predictor learns denoised targets (`fitting/label_noise.py`), and is kept
   from memorising frozen features.
2. Its readings are calibrated: rare values count for more in the loss, but are not read more often.
3. Answers move the readings only as far as held-out rows show to be useful (`fitting/trust.py`).
"""

import math
from dataclasses import dataclass
from typing import Any, cast

import torch
from torch import Tensor, nn

from conceptlever.fitting.label_noise import LEAST_RELIABILITY, LabelNoise
from conceptlever.fitting.loop import fit_model
from conceptlever.fitting.schedule import Schedule
from conceptlever.fitting.training_set import TrainingBatch, TrainingSet
from conceptlever.fitting.trust import TRUSTS
from conceptlever.methods.losses import calibrated_concept_loss, class_loss
from conceptlever.methods.recipes.standard import JointBottleneck
from conceptlever.models.base import LeverModel
from conceptlever.models.kinds.bottleneck import BottleneckModel
from conceptlever.models.layers import inverse_activation
from conceptlever.models.state import State

# How often the labels' reliability is estimated anew. A run of under 5 epochs believes them all.
ESTIMATES, FEWEST_EPOCHS = 10, 5
# The largest variance of the noise on frozen features.
MOST_JITTER = 2.0
# The new head is scaled so that a class's mean labels lead the other classes by this many logits on
# average. The limits keep its weights small where labels never vary, or say nothing of the class.
FIRST_LEAD, MOST_SCALE, LEAST_VARIANCE = 5.0, 3.0, 0.05


@dataclass(frozen=True, kw_only=True)
class NoiseAwareBottleneck(JointBottleneck):
    """The joint bottleneck model, with a model of the labels' noise.

    Attributes:
        noise_aware: Without it this is "cbm-joint", which is what "cbm" means in a saved dict that
            lacks the setting.
    """

    name = "cbm"
    saved_defaults = (("noise_aware", False),)

    noise_aware: bool = True

    def fit(self, model: LeverModel, training: TrainingSet, schedule: Schedule) -> LeverModel:
        if not self.noise_aware:
            return super().fit(model, training, schedule)
        bottleneck, noise = cast(BottleneckModel, model), LabelNoise(training)
        _start_concept_layer(bottleneck, noise.frequencies, training.frozen)
        if isinstance(bottleneck.head, nn.Linear):
            _start_head(bottleneck.head, noise)
        denoises = len(noise.held_out) > 0 and schedule.epochs >= FEWEST_EPOCHS
        start = torch.full_like(noise.frequencies, LEAST_RELIABILITY if denoises else 1)
        progress: dict[str, Any] = {"reliability": start, "epochs": 0}

        def loss(batch: TrainingBatch) -> Tensor:
            jitters = training.frozen and model.training
            state = model.lift(_jittered(bottleneck, batch) if jitters else batch.features)
            # Validation losses are on the labels as they are, so that epochs can be compared.
            reliability = progress["reliability"]
            targets = noise.targets(batch, reliability) if model.training else batch.concepts
            on_concepts = calibrated_concept_loss(model, state, batch, targets)
            on_class = class_loss(model, state, batch, self.corrections)
            return on_class + self.concept_weight * on_concepts

        def after_epoch() -> None:
            progress["epochs"] += 1
            if denoises and progress["epochs"] % math.ceil(schedule.epochs / ESTIMATES) == 0:
                progress["reliability"] = noise.reliability(model, progress["reliability"])

        fit_model(
            model, training, loss, schedule, self, after_epoch=after_epoch, resume_state=progress
        )
        if len(noise.held_out):
            # Any trust below 1 is chosen anew by `refit`, with which every training run ends.
            model.settings["trust"] = TRUSTS[0]
        return model


def _jittered(model: BottleneckModel, batch: TrainingBatch) -> State:
    """Frozen features with Gaussian noise, which acts as a ridge penalty on the concept layer.

    With about as many features as rows, that layer would fit every label, right or wrong. The head
    would then never see a wrong reading. The variance, in standard units, is features / rows.
    """
    z, rows = batch.features["z"], len(batch.training.train)
    spread = math.sqrt(min(z.shape[1] / max(rows, 1), MOST_JITTER)) * model.probe.standardise.scale
    return {**batch.features, "z": z + spread * torch.randn_like(z)}


@torch.no_grad()
def _start_concept_layer(model: BottleneckModel, frequencies: Tensor, frozen: bool) -> None:
    """Start by reading each value as often as it occurs, which a bias is slow to learn."""
    layer = cast(nn.Linear, model.probe.net)
    layer.bias.copy_(inverse_activation(frequencies[None], model.concept_set)[0])
    if frozen:
        # With few rows, random weights would stay in the directions that no row has.
        layer.weight.zero_()


@torch.no_grad()
def _start_head(head: nn.Linear, noise: LabelNoise) -> None:
    """Start as the classifier by nearest class mean, in which noisy concepts count for less."""
    centre = noise.frequencies
    means = noise.class_means.where(~noise.class_means.isnan(), centre)
    weight = (means - centre) / ((means * (1 - means)).mean(0) + LEAST_VARIANCE)
    bias = -(weight * (means + centre)).sum(1) / 2
    logits = means @ weight.T + bias
    lead = (logits.diag()[:, None] - logits).sum() / (len(means) * (len(means) - 1))
    scale = (FIRST_LEAD / lead.abs()).clamp(max=MOST_SCALE)
    head.weight.copy_(scale * weight)
    head.bias.copy_(scale * bias)
