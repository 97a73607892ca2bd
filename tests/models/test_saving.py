import json

import pytest
import torch
from torch import nn
from toys import blank_network

import conceptlever as cl
from conceptlever.models.io.checkpoint_files import read_checkpoint


@pytest.fixture
def folder(made, tmp_path):
    made("cbm").save(tmp_path / "model")
    return tmp_path / "model"


def rewrite(folder, change):
    description = json.loads((folder / "model.json").read_text())
    change(description)
    (folder / "model.json").write_text(json.dumps(description))


def test_a_model_is_replaced_only_when_asked(made, folder):
    with pytest.raises(cl.LeverError, match="overwrite=True"):
        made("blackbox").save(folder)
    assert cl.load(folder).kind == "bottleneck"
    made("blackbox").save(folder, overwrite=True)
    assert cl.load(folder).kind == "probed"
    assert [path.name for path in folder.parent.iterdir()] == ["model"]


def test_other_files_are_never_replaced(made, folder):
    (folder / "thesis.tex").write_text("years of work")
    with pytest.raises(cl.LeverError, match=r"thesis\.tex"):
        made("cbm").save(folder, overwrite=True)


def test_a_failed_save_keeps_the_old_model(made, folder, monkeypatch):
    def full_disk(descriptor):
        raise OSError(28, "No space left on device")

    monkeypatch.setattr("os.fsync", full_disk)
    with pytest.raises(cl.LeverError, match="No space left"):
        made("blackbox").save(folder, overwrite=True)
    assert cl.load(folder).kind == "bottleneck"
    assert [path.name for path in folder.parent.iterdir()] == ["model"]


@pytest.mark.parametrize("name", ["model.json", "weights.safetensors"])
def test_a_cut_off_file_is_named_as_such(folder, name):
    (folder / name).write_bytes((folder / name).read_bytes()[:-50])
    with pytest.raises(cl.LeverError, match="cut off"):
        cl.load(folder)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda d: d.update(version=99), "Upgrade"),
        (lambda d: d.pop("format"), "did not save"),
        (lambda d: d.update(kind="os.system"), "not built in"),
        (lambda d: d.update(backbone=[]), "damaged: backbone"),
        (lambda d: d.pop("schema"), "damaged: schema"),
        (lambda d: d["backbone"].update(width=-1), "backbone.width is -1"),
        (lambda d: d["backbone"].update(width=5), "do not fit"),
        (lambda d: d["backbone"]["blueprint"].update(name="torchvision:os"), "Unknown torchvision"),
        (
            lambda d: d["backbone"]["blueprint"].update(
                name="plain layers", config={"kind": "DataParallel"}
            ),
            "Cannot rebuild",
        ),
        (lambda d: d["backbone"]["blueprint"].update(name="hf-hub:a/b"), "Unknown backbone"),
    ],
)
def test_a_foreign_description_is_refused(folder, change, message):
    rewrite(folder, change)
    with pytest.raises(cl.LeverError, match=message):
        cl.load(folder)


def test_a_users_class_needs_its_architecture_and_keeps_its_weights(made, tmp_path):
    made("attached").save(tmp_path / "model")
    with pytest.raises(cl.LeverError, match="network="):
        cl.load(tmp_path / "model")
    other = nn.Sequential(nn.Linear(8, 5), nn.ReLU(), nn.Linear(5, 3))
    with pytest.raises(cl.LeverError, match="do not fit"):
        cl.load(tmp_path / "model", network=other)
    network = blank_network()
    before = network[0].weight.clone()
    cl.load(tmp_path / "model", network=network)
    assert torch.equal(network[0].weight, before)


@pytest.mark.parametrize("content", [b"", b"hello", b"a,b\n1,2\n"])
def test_a_file_that_holds_no_weights_is_refused(tmp_path, content):
    (tmp_path / "net.pt").write_bytes(content)
    with pytest.raises(cl.LeverError, match="is damaged"):
        read_checkpoint(tmp_path / "net.pt")


@pytest.mark.parametrize(
    ("normalise", "cause"), [(([0] * 3, [1] * 3), "3 means"), (([0], [-1]), "negative")]
)
def test_statistics_that_do_not_fit_are_not_replaced(data, normalise, cause):
    with pytest.raises(cl.LeverError, match=cause):
        cl.attach(blank_network(), "1", data, normalise=normalise)
