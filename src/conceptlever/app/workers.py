"""Worker threads with their own copies of the models, so that slow work never delays an edit."""

import asyncio
import threading
from collections.abc import Callable, Mapping
from concurrent.futures import Future, ThreadPoolExecutor
from itertools import chain
from typing import TypeVar

import torch

from conceptlever.core.errors import spelling
from conceptlever.models.base import LeverModel
from conceptlever.runtime.copying import copy_of
from conceptlever.runtime.devices import using_device, work_device

T = TypeVar("T")
Models = Mapping[str, LeverModel]


class JobCancelled(BaseException):
    """Ends a job that nobody awaits. It is a BaseException, so `except Exception` lets it pass."""


class Worker:
    """A thread that runs one job at a time. A job is a function that takes the models by name.

    Workers share the weights, which nothing changes, but each has its own modules. A job is
    cancelled through a forward hook on the backbone, which on a shared module would also cancel
    other workers' jobs.

    Args:
        threads: How many threads torch may use within a job.
    """

    def __init__(self, models: Models, threads: int = 1) -> None:
        self._models = {name: _copy_sharing_weights(model) for name, model in models.items()}
        self._thread = ThreadPoolExecutor(1, initializer=_use_threads, initargs=(threads,))
        # A thread inherits no context variables, so jobs are handed these two. They are not handed
        # the progress bars, which belong to the command's own work.
        self._device, self._spelling = work_device(), spelling.get()
        self._stop, self._closed = threading.Event(), False
        for model in self._models.values():
            model.backbone.register_forward_pre_hook(lambda *_: self._raise_if_cancelled())

    def submit(self, job: Callable[[Models], T], stop: threading.Event | None = None) -> Future[T]:
        @torch.no_grad()
        def work() -> T:
            self._stop = stop or threading.Event()
            spelling.set(self._spelling)
            with using_device(self._device):
                return job(self._models)

        return self._thread.submit(work)

    async def run(self, job: Callable[[Models], T]) -> T:
        """Await a job. If cancelled, the job never starts, or ends at its next forward pass."""
        stop = threading.Event()
        try:
            return await asyncio.wrap_future(self.submit(job, stop))
        finally:
            stop.set()

    def _raise_if_cancelled(self) -> None:
        if self._closed or self._stop.is_set():
            raise JobCancelled

    def close(self) -> None:
        self._closed = True
        self._thread.shutdown(cancel_futures=True)


def _copy_sharing_weights(model: LeverModel) -> LeverModel:
    return copy_of(model, chain(model.parameters(), model.buffers()))


def _use_threads(count: int) -> None:
    # A thread's first use of torch resets its count to the process's. So use torch before setting.
    torch.get_num_threads()
    torch.set_num_threads(count)
