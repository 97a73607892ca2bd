"""Checkpoints as training scripts write them."""

import argparse
import enum
import pickle
from collections import defaultdict, deque
from pathlib import Path

import numpy as np
import pytest
import torch
from torch import nn

import conceptlever as cl
from conceptlever.models.io.checkpoint_files import read_checkpoint
from conceptlever.models.io.heads import open_head
from conceptlever.models.io.networks import open_network
from conceptlever.models.io.weights import load_checkpoint


def network(seed=0):
    torch.manual_seed(seed)
    return nn.Sequential(nn.Sequential(nn.Linear(3, 4), nn.BatchNorm1d(4)), nn.Linear(4, 2))


def weights(prefix="", seed=1):
    return {prefix + key: tensor for key, tensor in network(seed).state_dict().items()}


def loads_as(source, seed=1):
    load_checkpoint(net := network(), read_checkpoint(source))
    return all(torch.equal(t, net.state_dict()[key]) for key, t in weights(seed=seed).items())


class AttributeDict(dict):
    """As Lightning keeps hyper-parameters."""


class Stage(enum.Enum):
    FIT = 1


class Trap:
    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return open, (str(self.path), "w")


OBJECTS = {
    "args": argparse.Namespace(lr=0.1, out=Path("runs")),
    "best": np.float64(0.9),
    "history": [np.arange(3), deque([1.0]), defaultdict(list, a=[1]), {Stage.FIT: {1, 2}}],
    "hyper_parameters": AttributeDict(backbone=network(), device=torch.device("cpu")),
}
LAYOUTS = {
    "data parallel": weights("module."),
    "nested wrappers": {"net": weights("module._orig_mod.")},
    "a wrapped part": {k.replace("0.", "0.module.", k[0] == "0"): t for k, t in weights().items()},
    "lightning": {
        "state_dict": weights("model._orig_mod.") | {"criterion.weight": torch.ones(2)},
        "callbacks": {"ModelCheckpoint": {"best_model_score": torch.tensor(0.5)}},
        **OBJECTS,
    },
    "a loss among the layers": weights() | {"loss_fn.pos_weight": torch.ones(1)},
    "a tuple": (weights(), {"state": {0: {"exp_avg": torch.ones(2)}}, "param_groups": []}, 3),
    "no counters": {k: t for k, t in weights().items() if "tracked" not in k},
    "the same set twice": {"model": weights(), "copy": weights()},
    "in a dict of another class": AttributeDict(anything=weights()),
}


@pytest.mark.parametrize("layout", LAYOUTS)
def test_the_weights_are_found_without_a_note(layout, tmp_path, caplog):
    torch.save(LAYOUTS[layout], tmp_path / "last.ckpt")
    assert loads_as(tmp_path / "last.ckpt")
    assert not caplog.text


@pytest.mark.parametrize(
    "options", [{}, {"pickle_protocol": 5}, {"_use_new_zipfile_serialization": False}]
)
def test_nothing_that_a_file_names_is_run(options, tmp_path):
    file, trap = tmp_path / "last.ckpt", Trap(tmp_path / "ran")
    torch.save({"net": weights(), "extra": trap, **OBJECTS}, file, **options)
    assert loads_as(file)
    for saved in ({"weight": trap}, network()):
        torch.save(saved, file, **options)
        with pytest.raises(cl.LeverError, match="unsafe"):
            read_checkpoint(file)
    file.write_bytes(pickle.dumps(trap))
    with pytest.raises(cl.LeverError, match="no checkpoint"):
        read_checkpoint(file)
    assert not trap.path.exists()


@pytest.mark.filterwarnings("ignore:.*torch.jit")
def test_a_torchscript_file_is_not_loaded(tmp_path):
    torch.jit.script(nn.Linear(2, 2)).save(tmp_path / "net.pt")
    with pytest.raises(cl.LeverError, match="TorchScript"):
        read_checkpoint(tmp_path / "net.pt")


@pytest.mark.parametrize(
    ("saved", "average"),
    [
        ({"state_dict_ema": weights(seed=2), "state_dict": weights()}, "state_dict_ema"),
        ({"state_dict": weights("ema.module.", 2) | weights("net.")}, "state_dict.ema.module"),
        (weights() | weights("ema.", 2), "ema"),
    ],
)
def test_of_several_sets_the_plain_one_is_taken_and_another_can_be(
    saved, average, tmp_path, caplog
):
    torch.save(saved, file := tmp_path / "last.ckpt")
    assert loads_as(file)
    assert f"{file}:{average}." in caplog.text
    assert loads_as(f"{file}:{average}", seed=2)
    with pytest.raises(cl.LeverError, match="Unknown key"):
        read_checkpoint(f"{file}:emma")


def test_layers_that_the_network_lacks_are_never_dropped_silently(tmp_path, caplog):
    file = tmp_path / "last.ckpt"
    for extra in ("0.2.weight", "2.weight"):
        torch.save(weights("model.") | {f"model.{extra}": torch.ones(2)}, file)
        with pytest.raises(cl.LeverError, match=f"Left over: '{extra}'"):
            loads_as(file)
    torch.save(weights("model.") | {"temperature": torch.ones(1)}, file)
    assert loads_as(file)
    assert "'temperature'" in caplog.text


def test_a_named_network_gets_the_head_of_its_checkpoint(tmp_path):
    import timm

    theirs = timm.create_model("test_resnet", num_classes=1)
    torch.save({"model": theirs.state_dict()}, tmp_path / "last.pt")
    labels = torch.arange(8) % 2
    data = cl.ConceptData.from_tensors(torch.rand(8, 3, 8, 8), labels, labels[:, None])
    opened = open_network("timm:test_resnet", data, 2, tmp_path / "last.pt")
    assert torch.equal(opened.module.fc.weight, theirs.fc.weight)
    assert opened.blueprint.classes == 1


def test_a_head_comes_from_bare_tensors_or_from_a_checkpoint(tmp_path, caplog):
    head = network()[1]
    torch.save(head.weight, weight := tmp_path / "W_g.pt")
    assert not open_head(weight).module.bias.any()
    assert "no bias" in caplog.text
    torch.save(head.bias, bias := tmp_path / "b_g.pt")
    torch.save({"net": network().state_dict()}, whole := tmp_path / "last.pt")
    for source in (weight, (weight, bias), f"{weight},{bias}", f"{whole}:net.1"):
        assert torch.equal(open_head(source).module(torch.eye(4)), head(torch.eye(4)))
    assert str(bias) in caplog.text


@pytest.mark.parametrize(
    ("table", "message"),
    [
        ("class,wing,beak\ncrow,1,2\njay,3,-4\nTotal,4,-2", "'Total', is the sum of the others"),
        ("wing,beak,class\n1,2,crow\n3,-4,jay", "'crow' in row 2 .* first column of classes"),
    ],
)
def test_a_head_table_with_totals_or_misplaced_classes_is_refused(tmp_path, table, message):
    path = tmp_path / "head.csv"
    path.write_text(table)
    with pytest.raises(cl.LeverError, match=message):
        open_head(path)
    path.write_text("class,wing,beak\nnone,1,2\npartial,3,-4\ntotal,5,1")
    assert open_head(path).classes == ("none", "partial", "total")
