import asyncio
import threading

import torch

from conceptlever.app.workers import Worker


def test_a_job_that_is_given_up_frees_its_lane(made):
    lane, started, ended = Worker({"model": made("cbm")}), threading.Event(), threading.Event()

    def endless(models):
        started.set()
        while not ended.is_set():
            models["model"](torch.zeros(1, 8))

    async def give_up_and_ask_again():
        task = asyncio.create_task(lane.run(endless))
        await asyncio.to_thread(started.wait)
        task.cancel()
        return await asyncio.wait_for(lane.run(lambda m: m["model"](torch.zeros(1, 8))), 30)

    try:
        assert torch.allclose(asyncio.run(give_up_and_ask_again()), made("cbm")(torch.zeros(1, 8)))
    finally:
        ended.set()
        lane.close()
