"""Trains the later layers of any kind of model further, on weighted rows."""

from collections.abc import Callable
from dataclasses import replace

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from conceptlever.fitting.loop import fit_model
from conceptlever.fitting.schedule import Schedule
from conceptlever.fitting.training_set import TrainingBatch, TrainingSet
from conceptlever.methods.losses import calibrated_concept_loss, random_corrections
from conceptlever.methods.method import Method
from conceptlever.models.backbones.backbone import LARGE
from conceptlever.models.base import LeverModel
from conceptlever.runtime.isolation import without_cudnn_for_rnns

ModelLoss = Callable[[LeverModel, TrainingBatch], Tensor]

# An epoch is this many batches of drawn rows, so that the work does not grow with the data.
EPOCH_STEPS = 50
SCHEDULE = Schedule(epochs=8, learning_rate=2e-3, warmup=0.5)
# The backbone's last block is its last layers with a weight matrix, and all that follows them.
# Two such layers are the last block of a ResNet-18, or the last MLP of a transformer.
BLOCK_LAYERS = 2
# Large layers of a backbone are taken to be pretrained, and learn this many times as slowly.
GENTLER = 10.0


def further_loss(
    model: LeverModel, batch: TrainingBatch, class_weights: Tensor | None = None
) -> Tensor:
    """The joint loss of class and concepts, for a model of any kind.

    Args:
        class_weights: For each position in the training set, how much its class counts.
    """
    states = [model.lift(batch.features)]
    # An intervention through a probe is slow to solve, and the probe is refitted anyway.
    if not model.edits_activation:
        states.append(model.edit(states[0], random_corrections(model.concept_set, batch.concepts)))
    losses = [F.cross_entropy(model.decide(s), batch.labels, reduction="none") for s in states]
    on_class = torch.stack(losses) * (1 if class_weights is None else class_weights[batch.at])
    on_concepts = calibrated_concept_loss(model, states[0], batch, batch.concepts)
    return on_class.mean() + Method.concept_weight * on_concepts


def train_further(
    model: LeverModel,
    training: TrainingSet,
    weights: Tensor | None = None,
    *,
    loss: ModelLoss = further_loss,
    schedule: Schedule = SCHEDULE,
) -> None:
    """Train a working copy in place. Follow it with `refit`, for its probe or its tuning.

    All that follows the features is trained; and the backbone's last block too, unless `training`
    is frozen. Batch norm keeps its statistics.

    Args:
        weights: One for each position in `training`. Rows are drawn in proportion to them.
        loss: It is given the untuned model.
    """
    base, positions = model.untuned, training.fit_positions
    chances = torch.ones(len(positions)) if weights is None else weights.cpu()[positions].double()
    drawn = positions.new_zeros(EPOCH_STEPS * schedule.batch_size)

    def begin_epoch() -> None:
        drawn.copy_(positions[torch.multinomial(chances, len(drawn), replacement=True)])
        base.eval()

    front = set(base.backbone.parameters()) - set(base.backbone.tail_parameters())
    trained = [] if training.frozen else last_block(training, front)
    trained += [p for p in base.parameters() if p not in front]
    in_backbone = set(base.backbone.parameters()).intersection(trained)
    if sum(parameter.numel() for parameter in in_backbone) > LARGE:
        gentle = schedule.learning_rate / GENTLER
        schedule = replace(
            schedule, learning_rate=gentle, new_layers_factor=GENTLER * schedule.new_layers_factor
        )
    if trained:
        with without_cudnn_for_rnns(base):
            fit_model(
                base,
                training,
                lambda batch: loss(base, batch),
                schedule,
                loss,
                rows=drawn,
                parameters=trained,
                before_epoch=begin_epoch,
            )


def last_block(training: TrainingSet, front: set[nn.Parameter]) -> list[nn.Parameter]:
    """Of the parameters in `front` that the features depend on, the last ones."""
    candidates = [p for p in training.backbone.parameters() if p in front and p.is_floating_point()]
    for parameter in candidates:
        parameter.requires_grad_()
    with without_cudnn_for_rnns(training.backbone):
        z = training.backbone(training.inputs(training.fit_positions[:2]))["z"]
        slopes = torch.autograd.grad(z.sum(), candidates, allow_unused=True) if z.grad_fn else ()
    for parameter in candidates:
        parameter.requires_grad_(False)
    used = [p for p, slope in zip(candidates, slopes, strict=False) if slope is not None]
    matrices = [at for at, parameter in enumerate(used) if parameter.ndim > 1]
    return used[min(matrices[-BLOCK_LAYERS:], default=0) :]
