"""Threads that each have the models to themselves, so that slow work never holds up an edit."""

import asyncio
import copy
import threading
from collections.abc import Callable, Mapping
from concurrent.futures import Future, ThreadPoolExecutor
from itertools import chain
from typing import TypeVar

import torch

from conceptlever.core.errors import spelling
from conceptlever.models.base import LeverModel
from conceptlever.runtime.devices import using_device, work_device

T = TypeVar("T")
Models = Mapping[str, LeverModel]


class Stopped(BaseException):
    """Ends work that nobody waits for. No Exception, so that no handler on the way takes it."""


class Worker:
    """Runs one job at a time. A job is a function of the lane's own copies of the models.

    The copies share their weights, which nothing changes. What they cannot share are modules: a
    lane ends its jobs through a hook on the backbone, which would end another lane's too.

    Args:
        threads: For torch to use within a job.
    """

    def __init__(self, models: Models, threads: int = 1) -> None:
        self._models = {name: _twin(model) for name, model in models.items()}
        self._thread = ThreadPoolExecutor(1, initializer=_use_threads, initargs=(threads,))
        # A thread inherits no context variables, so jobs are handed these two. They are not handed
        # the progress bars, which belong to the command's own work.
        self._device, self._spelling = work_device(), spelling.get()
        self._stop, self._closed = threading.Event(), False
        for model in self._models.values():
            model.backbone.register_forward_pre_hook(lambda *_: self.check())

    def submit(self, job: Callable[[Models], T], stop: threading.Event | None = None) -> Future[T]:
        @torch.no_grad()
        def work() -> T:
            self._stop = stop or threading.Event()
            spelling.set(self._spelling)
            with using_device(self._device):
                return job(self._models)

        return self._thread.submit(work)

    async def run(self, job: Callable[[Models], T]) -> T:
        """If this is cancelled, the job never starts, or ends at its next pass of a backbone."""
        stop = threading.Event()
        try:
            return await asyncio.wrap_future(self.submit(job, stop))
        finally:
            stop.set()

    def check(self) -> None:
        """End the running job here, if it is no longer wanted."""
        if self._closed or self._stop.is_set():
            raise Stopped

    def close(self) -> None:
        self._closed = True
        self._thread.shutdown(cancel_futures=True)


def _twin(model: LeverModel) -> LeverModel:
    return copy.deepcopy(model, {id(t): t for t in chain(model.parameters(), model.buffers())})


def _use_threads(count: int) -> None:
    # A thread takes on the process's count when it first uses torch, so that has to come first.
    torch.get_num_threads()
    torch.set_num_threads(count)
