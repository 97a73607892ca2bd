import gc
import json
import os
import subprocess
import sys
from datetime import timedelta
from pathlib import Path
from types import SimpleNamespace

import pytest
import torch
from quick import blank_charts, quick_audits
from toys import accuracy, toy_data

import conceptlever as cl
from conceptlever.runtime import blocks, processes
from conceptlever.runtime.devices import work_device


@quick_audits()
@blank_charts()
def audit_and_count_passes(data, folder, name):
    model, seen = cl.load(folder / "cbm"), []
    model.backbone.register_forward_hook(lambda module, x, z: seen.append(len(x[0])))
    with pytest.MonkeyPatch.context() as patch:
        # 180 test rows in batches of 7 make an odd number of batches, and a short last one.
        patch.setattr(blocks, "PASS_ROWS", 7)
        cl.audit(model, data, attack_rows=23).save(folder / name)
    return sum(seen)


@pytest.fixture
def one_thread():
    """As in the processes that are launched, so that sums are taken in the same order."""
    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    yield
    torch.set_num_threads(threads)


def flat(value, path=""):
    if isinstance(value, dict | list):
        items = value.items() if isinstance(value, dict) else enumerate(value)
        return {k: v for key, item in items for k, v in flat(item, f"{path}/{key}").items()}
    return {path: value}


@pytest.mark.skipif(torch.cuda.is_available(), reason="each process would need a GPU of its own")
@pytest.mark.usefixtures("one_thread")
def test_two_processes_share_the_work_and_agree_with_one(made, data, held_out, tmp_path):
    made("cbm").save(tmp_path / "cbm")
    alone = audit_and_count_passes(data, tmp_path, "one")
    environment = os.environ | {"PYTHONPATH": os.pathsep.join(sys.path), "OMP_NUM_THREADS": "1"}
    torchrun = ["-m", "torch.distributed.run", "--nproc-per-node=2", "--standalone"]
    command = [sys.executable, *torchrun, "--local-addr=127.0.0.1", __file__, tmp_path]
    subprocess.run(command, env=environment, check=True, timeout=600)

    one, two = (json.loads((tmp_path / n / "report.json").read_text()) for n in ("one", "two"))
    assert one["models"][0]["figures"]["robust_accuracy"]["n"] == 23
    close = {k: pytest.approx(v, rel=1e-5) if type(v) is float else v for k, v in flat(one).items()}
    assert flat(two) == close
    (first, weights), (second, others) = (torch.load(tmp_path / f"{rank}.pt") for rank in (0, 1))
    assert max(first, second) < 0.9 * alone

    trained = cl.load(tmp_path / "trained")
    for state in (weights, others):
        torch.testing.assert_close(state, trained.state_dict(), atol=0, rtol=0)
    x, labels, _ = held_out
    assert accuracy(trained(x), labels) > accuracy(made("cbm")(x), labels) - 0.05


@pytest.mark.parametrize(("gpus", "own", "backend"), [(2, 1, "cpu:gloo,cuda:nccl"), (1, 0, "gloo")])
def test_each_rank_gets_its_own_gpu_or_does_without_nccl(monkeypatch, caplog, gpus, own, backend):
    for name, value in {"RANK": "1", "WORLD_SIZE": "2", "LOCAL_WORLD_SIZE": "2"}.items():
        monkeypatch.setenv(name, value)
    calls = []
    for name, stand_in in {
        "torch.cuda.is_available": lambda: True,
        "torch.cuda.device_count": lambda: gpus,
        "torch.cuda.set_device": calls.append,
        "torch.distributed.is_nccl_available": lambda: True,
        "torch.distributed.init_process_group": lambda b, timeout: calls.extend([b, timeout]),
        "conceptlever.runtime.processes.atexit": SimpleNamespace(register=lambda _: None),
        "conceptlever.runtime.processes._joined": False,
    }.items():
        monkeypatch.setattr(name, stand_in)
    assert work_device() == torch.device("cuda", own)
    with processes.on_all_ranks():
        assert calls[:2] == [own, backend]
    assert calls[2] > timedelta(days=1)
    assert ("share a GPU" in caplog.text) == (gpus == 1)


if __name__ == "__main__":
    gc.disable()  # in a process this short, collecting takes seconds and frees little
    folder, data = Path(sys.argv[1]), toy_data()
    passes = audit_and_count_passes(data, folder, "two")
    trained = cl.train(data, epochs=30)
    trained.save(folder / "trained")
    torch.save((passes, trained.state_dict()), folder / f"{os.environ['RANK']}.pt")
    gc.freeze()
