"""What all commands have in common: the flag --device, and how messages name a flag."""

import pytest
import torch

import conceptlever as cl
from conceptlever.cli import app, main
from conceptlever.runtime import devices


def flags_by_command(command=app, path=()):
    found = {}
    for name in (name for name in command if not name.startswith("-")):
        found |= flags_by_command(command[name], (*path, name))
    if command.default_command:
        arguments = command.assemble_argument_collection()
        found[" ".join(path)] = {flag for argument in arguments for flag in argument.names}
    return found


FLAGS = flags_by_command()


def test_every_command_that_runs_a_network_has_the_device_flag():
    assert [name for name, flags in FLAGS.items() if "--device" not in flags] == ["inspect"]


def test_a_command_works_on_the_device_that_it_is_given(monkeypatch, tmp_path):
    def train(*arguments, **keywords):
        raise cl.LeverError(f"working on {devices.work_device()}")

    monkeypatch.setattr(cl, "train", train)
    monkeypatch.setattr(devices, "checked_device", torch.device)
    with pytest.raises(cl.LeverError, match="working on meta"):
        app(["train", "digits", "--out", str(tmp_path / "m"), "--device", "meta"])
    assert devices.work_device().type != "meta"


@pytest.mark.parametrize("device", ["gpu", "cuda:99", "meta"])
@pytest.mark.parametrize("command", ["train missing.csv", "reproduce spectra missing.csv"])
def test_a_wrong_device_is_refused_before_anything_is_read(command, device, capsys, tmp_path):
    assert main([*command.split(), "--out", str(tmp_path / "out"), "--device", device]) == 2
    assert f"--device {device}" in capsys.readouterr().err
    assert not (tmp_path / "out").exists()
