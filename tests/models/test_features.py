import copy
import multiprocessing
import os
import signal

import numpy as np
import pytest
import torch
from PIL import Image
from torch import nn
from toys import write_image_table

import conceptlever as cl
from conceptlever.data.inputs.images import ImageFiles
from conceptlever.models.backbones.backbone import Backbone
from conceptlever.models.backbones.features import Features
from conceptlever.runtime.cache import cache_folder

ROWS = torch.arange(12)


@pytest.fixture
def table(tmp_path):
    return write_image_table(tmp_path, rows=12)


@pytest.fixture
def backbone():
    torch.manual_seed(0)
    layers = nn.Conv2d(3, 4, 3), nn.ReLU(), nn.AdaptiveAvgPool2d(1), nn.Flatten()
    return Backbone(nn.Sequential(*layers)).requires_grad_(False)


def check(backbone, table, size=16):
    inputs = cl.load_data(table, image_size=size).inputs
    expected = backbone(inputs.take(ROWS))["z"]
    torch.testing.assert_close(Features(backbone, inputs).of(ROWS)["z"], expected)


def test_cached_rows_are_not_read_again(backbone, table, monkeypatch):
    inputs = cl.load_data(table, image_size=16).inputs
    first = Features(backbone, inputs).of(ROWS[:8])
    read, take = [], ImageFiles.take
    monkeypatch.setattr(ImageFiles, "take", lambda s, r: read.extend(r.tolist()) or take(s, r))
    again = Features(backbone, inputs).of(ROWS)
    assert read == [0, 8, 9, 10, 11]  # row 0 proves that the cache is this backbone's
    assert torch.equal(again["z"][:8], first["z"])


def test_a_cache_of_other_weights_code_size_or_files_is_not_used(backbone, table):
    check(backbone, table)
    reweighted, recoded = copy.deepcopy(backbone), copy.deepcopy(backbone)
    reweighted.network[0].bias += 1
    recoded.network[1] = nn.Tanh()
    check(reweighted, table)
    check(recoded, table)
    check(backbone, table, size=8)
    Image.new("RGB", (16, 16), "green").save(table.parent / "5.png")
    check(backbone, table)


@pytest.fixture
def inputs(table, monkeypatch):
    """Read three at a time."""
    monkeypatch.setattr("conceptlever.runtime.blocks.PASS_FLOATS", {"cpu": 3 * 3 * 16 * 16})
    return cl.load_data(table, image_size=16).inputs


def in_another_process(work):
    def alone():
        torch.set_num_threads(1)  # a pool of threads does not survive a fork
        work()

    process = multiprocessing.get_context("fork").Process(target=alone, daemon=True)
    process.start()
    process.join(60)
    return process.exitcode


forks = pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")


@forks
def test_a_killed_run_goes_on_to_the_same_result(backbone, inputs, monkeypatch, tmp_path):
    passes = []
    backbone.register_forward_pre_hook(lambda _, args: passes.append(len(args[0])))

    def killed():
        backbone.register_forward_hook(
            lambda *_: os.kill(os.getpid(), signal.SIGKILL) if len(passes) == 4 else None
        )
        Features(backbone, inputs).of(ROWS)

    assert in_another_process(killed) == -signal.SIGKILL
    resumed = Features(backbone, inputs).of(ROWS)["z"]
    assert passes == [1, 3, 2]  # row 0 as proof, then rows 7 to 11
    monkeypatch.setenv("CONCEPTLEVER_CACHE", str(tmp_path / "fresh"))
    assert torch.equal(resumed, Features(backbone, inputs).of(ROWS)["z"])


@forks
@pytest.mark.parametrize("during", ["creation", "filling"])
def test_a_second_run_on_the_same_cache_damages_nothing(during, backbone, inputs, monkeypatch):
    expected, first, met = backbone(inputs.take(ROWS))["z"], os.getpid(), []

    def second():
        torch.testing.assert_close(Features(backbone, inputs).of(ROWS)["z"], expected)

    def meet(*_):
        if os.getpid() == first and not met and any(cache_folder().glob("*")):
            met.append(in_another_process(second))

    if during == "creation":
        save = np.save
        monkeypatch.setattr(np, "save", lambda *args: meet() or save(*args))
    else:
        backbone.register_forward_hook(meet)
    second()
    second()
    assert met == [0]
    assert len(list(cache_folder().iterdir())) == 1


def test_a_full_disk_leaves_nothing_behind_and_the_result_right(
    backbone, table, monkeypatch, caplog
):
    def full_disk(path, array):
        path.write_bytes(b"half")
        raise OSError(28, "No space left on device")

    monkeypatch.setattr(np, "save", full_disk)
    check(backbone, table)
    assert "No space left" in caplog.text
    assert not list(cache_folder().iterdir())


@pytest.mark.parametrize("keep", [0, 20, -6])
def test_a_cut_off_cache_is_made_again(keep, backbone, table):
    check(backbone, table)
    (path,) = cache_folder().iterdir()
    whole = path.read_bytes()
    path.write_bytes(whole[:keep])
    check(backbone, table)
    assert len(path.read_bytes()) == len(whole)


def test_an_unreadable_image_is_named(backbone, inputs, table):
    (table.parent / "7.png").write_bytes(b"not a picture")
    with pytest.raises(cl.LeverError, match=r"7\.png"):
        Features(backbone, inputs).of(ROWS)
