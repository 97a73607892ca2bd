"""Divides work between the processes that `torchrun` or `accelerate launch` started.

Every process runs the whole program with the same seeds. Only the passes through a backbone are
divided, and their results are gathered, so all processes end with the same model or report. Rank 0
writes it. torch is imported late, as the command line needs `is_first` without it.
"""

import atexit
import logging
import os
import sys
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from datetime import timedelta
from functools import cache
from typing import Any, TypeVar

from conceptlever.runtime.progress import track

T = TypeVar("T")
R = TypeVar("R")

# A rank may wait for hours, while rank 0 works alone or another has slower rows. By default torch
# gives up after 30 minutes, or 10 on GPUs. A rank that has died is noticed without any timeout.
PATIENCE = timedelta(days=7)
SHARED_GPU = "Several processes share a GPU, which is slower than one process for each."

log = logging.getLogger(__name__)

_sharing: ContextVar[bool] = ContextVar("sharing", default=False)
_joined = False


def _launched() -> bool:
    """Whether we run under a launcher, with several processes.

    False if the caller has its own process group, as it may call us on one rank only.
    """
    if int(os.environ.get("WORLD_SIZE", 1)) < 2 or "RANK" not in os.environ:
        return False
    distributed = sys.modules.get("torch.distributed")
    return _joined or distributed is None or not distributed.is_initialized()


def is_first() -> bool:
    """Whether this is rank 0, or the only process. That one writes the results."""
    return not _launched() or os.environ["RANK"] == "0"


def rank_and_world_size() -> tuple[int, int]:
    """This process's rank, and the world size. Outside `on_all_ranks`, (0, 1)."""
    return (int(os.environ["RANK"]), int(os.environ["WORLD_SIZE"])) if _sharing.get() else (0, 1)


@contextmanager
def on_all_ranks() -> Iterator[None]:
    """Marks code that all ranks run, so that work in it may be divided. Also a decorator."""
    if _launched() and not _joined:
        _join()
    token = _sharing.set(_launched())
    try:
        yield
    finally:
        _sharing.reset(token)


def own_gpu(count: int) -> int | None:
    """Which of this machine's `count` GPUs is this rank's; None outside a launcher."""
    if not _launched():
        return None
    # Where a launcher does not say the local rank, a machine's ranks are taken to be consecutive.
    return int(os.environ.get("LOCAL_RANK", os.environ["RANK"])) % count


def _join() -> None:
    import torch

    global _joined
    backend = "gloo"
    if torch.cuda.is_available():
        torch.cuda.set_device(own_gpu(count := torch.cuda.device_count()))
        if int(os.environ.get("LOCAL_WORLD_SIZE", 1)) > count:
            log.warning("%s This machine has %d.", SHARED_GPU, count)
        elif torch.distributed.is_nccl_available():
            backend = "cpu:gloo,cuda:nccl"
    torch.distributed.init_process_group(backend, timeout=PATIENCE)
    atexit.register(_leave)
    _joined = True


def _leave() -> None:
    import torch

    # Gloo's threads need the GIL to free the last exchange's tensors, and abort the process if
    # Python has begun to shut down. A barrier would hang if another rank had failed.
    time.sleep(0.5)
    torch.distributed.destroy_process_group()


@cache
def _share_a_gpu(device: Any) -> bool:
    """Whether any two ranks work on one GPU, as when all were given "cuda:1". NCCL refuses that."""
    import torch

    gpus: list[Any] = [None] * torch.distributed.get_world_size()
    torch.distributed.all_gather_object(gpus, str(torch.cuda.get_device_properties(device).uuid))
    if shared := len(set(gpus)) < len(gpus):
        log.warning("%s Their gradients go through the CPU.", SHARED_GPU)
    return shared


def map_across_ranks(work: Callable[[T], R], items: Sequence[T], title: str = "") -> list[R]:
    """`[work(item) for item in items]`, with the items divided between the ranks.

    Every rank gets all results. Tensors in them must be on the CPU.
    """
    rank, count = rank_and_world_size()
    token = _sharing.set(False)
    try:
        own = [work(item) for item in track(items[rank::count], title)]
    finally:
        _sharing.reset(token)
    if count == 1:
        return own
    from torch import distributed

    parts: list[Any] = [None] * count
    distributed.all_gather_object(parts, own)
    return [parts[i % count][i // count] for i in range(len(items))]


def on_rank_zero(work: Callable[[], R]) -> R:
    """Do `work` on rank 0 alone. The other ranks wait for it, and get its result."""
    with on_all_ranks():
        return map_across_ranks(lambda _: work(), [None])[0]


def weighted_all_reduce(tensors: Sequence[Any], share: float) -> None:
    """A weighted all-reduce, in place: each tensor becomes Σ over ranks of `share` · tensor."""
    import torch

    flat = torch.cat([tensor.reshape(-1) for tensor in tensors]) * share
    flat = flat.cpu() if flat.is_cuda and _share_a_gpu(flat.device) else flat
    torch.distributed.all_reduce(flat)
    for tensor, total in zip(tensors, flat.split([t.numel() for t in tensors]), strict=True):
        tensor.copy_(total.view(tensor.shape))
