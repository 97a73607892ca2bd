"""The one training loop, and its full-batch sibling for small convex fits."""

import math
from collections.abc import Callable, Container, Iterable
from dataclasses import dataclass, replace
from typing import Any

import torch
from torch import Tensor, nn

from conceptlever.core.errors import LeverError
from conceptlever.fitting.checkpoints import Checkpoint
from conceptlever.fitting.data_parallel import SINGLE_PROCESS, DataParallel
from conceptlever.fitting.training_set import TrainingSet
from conceptlever.models.base import LeverModel
from conceptlever.runtime.progress import track

# Takes a batch of row indices, and the number of epochs done so far (with its fraction).
Loss = Callable[[Tensor, float], Tensor]


@dataclass(frozen=True)
class Schedule:
    """How long and how fast to train.

    Attributes:
        optimiser: "adamw", "adam" or "sgd".
        warmup: The epochs over which the rate rises from 0.
        cosine: Whether the rate then falls to 0 along a cosine.
        boost: How many times faster the new layers learn, which follow a backbone.
    """

    epochs: int
    rate: float = 1e-3
    batch_size: int = 64
    weight_decay: float = 0.0
    optimiser: str = "adamw"
    warmup: float = 0.0
    cosine: bool = True
    boost: float = 1.0

    def __post_init__(self) -> None:
        if self.epochs < 1:
            raise LeverError(f"Training needs at least one epoch, not {self.epochs}.")

    def lasting(self, epochs: int | None) -> "Schedule":
        """The same shape over another number of epochs, if one is given."""
        if epochs is None:
            return self
        return replace(self, epochs=epochs, warmup=self.warmup * epochs / self.epochs)

    def rate_at(self, epoch: float) -> float:
        if epoch < self.warmup:
            return self.rate * epoch / self.warmup
        done = (epoch - self.warmup) / (self.epochs - self.warmup)
        return self.rate * ((1 + math.cos(math.pi * done)) / 2 if self.cosine else 1)


def epochs_for(steps: int, rows: int, batch_size: int = 64, least: int = 5) -> int:
    """The epochs that take about so many steps."""
    return max(least, round(steps / math.ceil(rows / batch_size)))


def fit(
    parameters: Iterable[nn.Parameter],
    loss: Loss,
    rows: Tensor,
    schedule: Schedule,
    after_epoch: Callable[[int], None] | None = None,
    title: str = "Training",
    checkpoint: Checkpoint | None = None,
    parallel: DataParallel = SINGLE_PROCESS,
    new: Container[nn.Parameter] = frozenset(),
) -> None:
    """Minimise `loss` over shuffled batches of `rows`, changing only `parameters`.

    The parameters require gradients only while this runs. The `new` ones get the schedule's boost.
    """
    trained = [parameter.requires_grad_() for parameter in parameters]
    groups = [
        {"params": [p for p in trained if p not in new], "boost": 1.0},
        {"params": [p for p in trained if p in new], "boost": schedule.boost},
    ]
    kind = {"adamw": torch.optim.AdamW, "adam": torch.optim.Adam, "sgd": torch.optim.SGD}
    optimiser = kind[schedule.optimiser](
        groups, lr=schedule.rate, weight_decay=schedule.weight_decay, fused=True
    )
    done = checkpoint.restore(optimiser) if checkpoint else 0
    if done and after_epoch is not None:
        after_epoch(done - 1)
    for epoch in track(range(done, schedule.epochs), title):
        # On the device, so that no step has to wait for its indices.
        order = rows[torch.randperm(len(rows))].to(trained[0].device)
        # Batches of nearly equal size, as a last batch of one row would break batch norm.
        batches = order.tensor_split(math.ceil(len(rows) / schedule.batch_size))
        with parallel.epoch():
            for step, batch in enumerate(batches):
                now = epoch + (step + 0.5) / len(batches)
                for group in optimiser.param_groups:
                    group["lr"] = group["boost"] * schedule.rate_at(now)
                # Autocast keeps its copies of the weights until the outermost block ends, and
                # `isolated` is such a block. No step would see what the last one learnt.
                torch.clear_autocast_cache()
                value = parallel.backward(loss, batch, now, trained)
                optimiser.step()
                optimiser.zero_grad()
        if not value.isfinite():
            raise LeverError(f"Training diverged in epoch {epoch + 1}: the loss is {value.item()}.")
        if checkpoint is not None:
            checkpoint.save(optimiser, epoch + 1, last=epoch + 1 == schedule.epochs)
        if after_epoch is not None:
            after_epoch(epoch)
    for parameter in trained:
        parameter.requires_grad_(False)


def minimise(
    parameters: Iterable[nn.Parameter], loss: Callable[[], Tensor], steps: int = 100
) -> None:
    """Minimise a smooth loss over all its rows at once, by L-BFGS."""
    trained = [parameter.requires_grad_() for parameter in parameters]
    optimiser = torch.optim.LBFGS(
        trained,
        max_iter=steps,
        history_size=10,
        tolerance_change=1e-7,
        line_search_fn="strong_wolfe",
    )

    def closure() -> Tensor:
        optimiser.zero_grad()
        value = loss()
        value.backward()
        return value.detach()

    with torch.enable_grad():
        optimiser.step(closure)
    optimiser.zero_grad()
    for parameter in trained:
        parameter.requires_grad_(False)


def fit_model(
    model: LeverModel,
    training: TrainingSet,
    loss: Loss,
    rows: Tensor,
    schedule: Schedule,
    recipe: object,
    *,
    parameters: Iterable[nn.Parameter] | None = None,
    after_epoch: Callable[[int], None] | None = None,
    memory: dict[str, Any] | None = None,
    title: str = "Training",
) -> None:
    """`fit` for a whole model: in training mode, with checkpoints, and across processes.

    Args:
        recipe: Plain values that tell this loss from any other; `memory` as for `Checkpoint`.
        parameters: By default all but those of a frozen backbone.
    """
    new = set(model.parameters()) - set(model.backbone.parameters())
    if parameters is None:
        parameters = [p for p in model.parameters() if p in new or not training.frozen]
    described = (recipe, schedule, model.kind, model.settings)
    checkpoint = Checkpoint(model, training, described, {} if memory is None else memory)
    # On cached features a step is quicker than an exchange of gradients.
    parallel = SINGLE_PROCESS if training.frozen else DataParallel.of(model)
    model.train()
    model.backbone.train(not training.frozen)
    fit(parameters, loss, rows, schedule, after_epoch, title, checkpoint, parallel, new)
    model.eval()
    checkpoint.finish()
