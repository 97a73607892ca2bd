import os
import signal
import subprocess
import sys

import pytest
import torch
from torch import nn

import conceptlever as cl
from conceptlever.fitting import checkpoints
from conceptlever.fitting.schedule import Schedule
from conceptlever.runtime.cache import cache_folder

KILLED_IN_EPOCH_3 = """
import gc, os, conceptlever as cl
gc.disable()  # in a process this short, collecting takes seconds and frees little
from conceptlever.fitting import checkpoints
from conceptlever.fitting.schedule import Schedule
from toys import toy_data
checkpoints.SECONDS_BETWEEN, rate_at = 0, Schedule.rate_at
Schedule.rate_at = lambda s, at: os.kill(os.getpid(), 9) if at > 2.5 else rate_at(s, at)
cl.train(toy_data(), epochs=5)
"""

REPLAYED = {"name": "combined", "replay": True, "anchor": 1.0}


def stored():
    return list(cache_folder().glob("checkpoints/*"))


def assert_same(first, second):
    torch.testing.assert_close(first.state_dict(), second.state_dict(), atol=0, rtol=0)


@pytest.fixture
def cut_off(monkeypatch):
    """Runs a job that saves after every epoch, and stops it in the third."""

    def run(job):
        def rate_at(schedule, at, usual=Schedule.rate_at):
            if at > 2.5:
                raise KeyboardInterrupt
            return usual(schedule, at)

        with monkeypatch.context() as patch:
            patch.setattr(checkpoints, "SECONDS_BETWEEN", 0)
            patch.setattr(Schedule, "rate_at", rate_at)
            with pytest.raises(KeyboardInterrupt):
                job()

    return run


@pytest.mark.skipif(torch.cuda.is_available(), reason="only the CPU repeats bit for bit")
class TestOnTheCpu:
    def test_training_goes_on_after_kill_9_to_the_same_weights(self, data, caplog):
        whole = cl.train(data, epochs=5)
        environment = os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)}
        killed = subprocess.run([sys.executable, "-c", KILLED_IN_EPOCH_3], env=environment)
        assert killed.returncode == -signal.SIGKILL
        resumed = cl.train(data, epochs=5)
        assert_same(resumed, whole)
        assert resumed.history.equals(whole.history)
        assert "Going on after epoch 2" in caplog.text
        assert not stored()

    @pytest.mark.parametrize(
        "recipe", ["spectra", "finetune-i", "finetune-a", "posthoc-cbm-residual", "harden"]
    )
    def test_every_recipe_goes_on_to_the_same_weights(self, recipe, made, data, cut_off, caplog):
        cbm, probed = made("cbm"), made("attached")
        job = {
            "spectra": lambda: cl.train(data, cl.Spectra(1.0, accuracy_budget=0), epochs=4),
            "harden": lambda: cl.harden(cbm, data, 0.3, REPLAYED, epochs=4, show=False),
        }.get(recipe, lambda: cl.tune(probed, data, recipe, epochs=4))
        whole = job()
        cut_off(job)
        assert_same(job(), whole)
        assert "Going on after epoch 2" in caplog.text

    def test_another_recipe_or_a_damaged_checkpoint_starts_afresh(self, data, cut_off, caplog):
        whole = cl.train(data, epochs=4)
        cut_off(lambda: cl.train(data, epochs=4))
        cl.train(data, epochs=4, corrections=False)
        (path,) = stored()
        path.write_bytes(path.read_bytes()[:1000])
        assert_same(cl.train(data, epochs=4), whole)
        assert "Going on" not in caplog.text

    @pytest.mark.parametrize("own", [{"loss": cl.Method().loss}, {"backbone": nn.Linear(8, 4)}])
    def test_a_run_with_the_users_own_code_starts_afresh(self, own, data, cut_off):
        """The code may have been edited since, and nothing would show it."""
        cut_off(lambda: cl.train(data, epochs=4, **own))
        assert not stored()
