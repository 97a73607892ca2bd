"""Divides each batch of a training run between several processes."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass

import torch
from torch import Tensor, nn

from conceptlever.runtime import processes
from conceptlever.runtime.isolation import isolated


@dataclass(frozen=True)
class DataParallel:
    """This process's part of each batch. The whole batch is as large as in a single process.

    Attributes:
        rank: This process's number, of `count` processes.
        statistics: Batch norm's running means, which each process takes from its own rows.
    """

    rank: int = 0
    count: int = 1
    statistics: Sequence[Tensor] = ()

    @classmethod
    def of(cls, model: nn.Module) -> "DataParallel":
        running = [buffer for name, buffer in model.named_buffers() if ".running_" in name]
        return cls(*processes.rank_and_world_size(), running)

    @contextmanager
    def epoch(self) -> Iterator[None]:
        """Each process draws its own crops and dropout. Their statistics are averaged after."""
        if self.count == 1:
            yield
            return
        with isolated(int(torch.randint(2**30, ())) + self.rank):
            yield
        if self.statistics:
            processes.weighted_all_reduce(self.statistics, 1 / self.count)

    def backward(
        self,
        loss: Callable[[Tensor, float], Tensor],
        batch: Tensor,
        now: float,
        parameters: Sequence[Tensor],
    ) -> Tensor:
        """Set the gradients of the batch's mean loss, and return that loss."""
        if self.count == 1:
            (value := loss(batch, now)).backward()
            return value.detach()
        # Batch norm needs two rows, so a batch too small to divide is done whole by everyone.
        divisible = len(batch) >= 2 * self.count
        part = batch.tensor_split(self.count)[self.rank] if divisible else batch
        (value := loss(part, now)).backward()
        tensors = [value.detach(), *(p.grad for p in parameters if p.grad is not None)]
        processes.weighted_all_reduce(
            tensors, len(part) / len(batch) if divisible else 1 / self.count
        )
        return tensors[0]


SINGLE_PROCESS = DataParallel()
