import asyncio
import threading
from contextlib import closing
from contextvars import copy_context

import torch

from conceptlever.app.workers import Worker
from conceptlever.cli.shared.flags import as_flag
from conceptlever.core import errors
from conceptlever.runtime import devices


def test_a_job_that_is_given_up_frees_its_worker(made):
    worker, started, ended = Worker({"model": made("cbm")}), threading.Event(), threading.Event()

    def endless(models):
        started.set()
        while not ended.is_set():
            models["model"](torch.zeros(1, 8))

    async def give_up_and_ask_again():
        task = asyncio.create_task(worker.run(endless))
        await asyncio.to_thread(started.wait)
        task.cancel()
        return await asyncio.wait_for(worker.run(lambda m: m["model"](torch.zeros(1, 8))), 30)

    try:
        assert torch.allclose(asyncio.run(give_up_and_ask_again()), made("cbm")(torch.zeros(1, 8)))
    finally:
        ended.set()
        worker.close()


def test_jobs_have_the_device_and_the_flags_of_the_command_that_made_the_worker(monkeypatch):
    def command():
        errors.spelling.set(as_flag)
        with devices.using_device("meta"):
            return Worker({})

    monkeypatch.setattr(devices, "checked_device", torch.device)
    with closing(copy_context().run(command)) as worker:
        job = worker.submit(lambda _: (devices.work_device().type, errors.argument("image_size")))
        assert job.result() == ("meta", "--image-size")
