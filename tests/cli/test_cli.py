import copy
import io
import json
import re
import subprocess
import sys

import pandas as pd
import pytest
import torch
from quick import blank_charts, quick_audits
from toys import toy_network, toy_tensors, write_image_table

import conceptlever as cl
from conceptlever.cli import main

INPUTS = [f"x{i}" for i in range(8)]


@pytest.fixture
def run(capsys, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def run(command, status=0):
        assert main(command.split()) == status, capsys.readouterr().err
        return capsys.readouterr()

    return run


@pytest.fixture
def fruit(tmp_path):
    x, labels, concepts = toy_tensors(300)
    table = pd.DataFrame(x.numpy(), columns=INPUTS).assign(
        kind=labels.numpy(),
        round=concepts[:, 0].numpy(),
        striped=concepts[:, 1].numpy(),
        colour=[("red", "green", "blue")[c] for c in concepts[:, 3:].argmax(1)],
    )
    table.to_csv(tmp_path / "fruit.csv", index=False)
    torch.save(toy_network().state_dict(), tmp_path / "net.pt")
    return table


ATTACH = "attach fruit.csv --label kind --network toys:blank_network --weights net.pt --out m"


def test_help_imports_no_torch():
    code = (
        "import sys; from conceptlever.cli import COMMANDS, main; main(['--help']);"
        "[main([c.__name__, '--help']) for c in COMMANDS]; sys.exit('torch' in sys.modules)"
    )
    done = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True)
    assert "--split-by" in done.stdout


@pytest.mark.usefixtures("full_tuning")
@quick_audits()
def test_the_demo_compares_models_that_corrections_improve(run, tmp_path):
    assert "report.html" in run("demo --out demo").out
    models = json.loads((tmp_path / "demo/report.json").read_text())["models"]
    assert {"bottleneck", "probed"} <= {model["kind"] for model in models}
    *plain, hardened = models
    for model in plain:
        assert model["corrected_accuracy"] > model["accuracy"] > 0.9
    # Digits differ in several concepts, so a thorough expert can overrule even a sure network.
    (tuned,) = (model for model in plain if model["kind"] == "tuned")
    assert tuned["flippable_share"] > 0.8
    assert hardened["corrected_accuracy"] >= hardened["accuracy"] > 0.9
    assert hardened["input_distance_median"] > 1.2 * plain[-1]["input_distance_median"]


@quick_audits()
def test_images_from_inspect_to_predict(run, tmp_path):
    write_image_table(tmp_path)
    assert json.loads(run("inspect squares.csv --json").out)["classes"] == {"cold": 30, "hot": 30}
    run("train squares.csv --image-size 16 --epochs 80 --out m")
    assert "Corrected accuracy" in run("audit m --data squares.csv --out report").out
    table = pd.read_csv(io.StringIO(run("predict m squares.csv --set light=yes").out))
    assert list(table["prediction"]) == ["cold", "hot"] * 30
    assert set(table["light"]) == {1}
    (tmp_path / "edits.csv").write_text("path,light\n3.png,no\n")
    run("predict m squares.csv --set light=yes --edits edits.csv --out p.csv")
    assert list(pd.read_csv(tmp_path / "p.csv").query("light == 0")["input"]) == ["3.png"]


@quick_audits()
@blank_charts()
def test_a_users_network_from_attach_to_predict(run, fruit):
    run(f"{ATTACH} --layer 1")
    run("audit m --data fruit.csv --network toys:blank_network --out report")
    table = pd.read_csv(io.StringIO(run("predict m fruit.csv --network toys:blank_network").out))
    expected = toy_network()(torch.tensor(fruit[INPUTS].to_numpy())).softmax(1).detach()
    assert table[["p(0)", "p(1)", "p(2)"]].to_numpy() == pytest.approx(expected.numpy(), abs=1e-4)


@pytest.fixture
def aged(run, tmp_path):
    rows = (f"{k * 1.5},{k % 2},{('<=30', '>30')[k % 2]}" for k in range(20))
    (tmp_path / "aged.csv").write_text("\n".join(["x,label,age", *rows]))
    run("train aged.csv --epochs 1 --out m")


def test_a_value_that_is_set_may_hold_an_equals_sign(run, aged):
    table = pd.read_csv(io.StringIO(run("predict m aged.csv --set age=<=30").out))
    assert set(table["age=>30"]) == {0}


def test_inputs_alone_can_be_read_with_options(run, aged, tmp_path):
    (tmp_path / "new.csv").write_text("x,remark\n1.5,a\n3,b\n")
    assert run("predict m new.csv --ignore remark").out == run("predict m new.csv").out
    assert "does not apply" in run("predict m new.csv --species 3", status=2).err


def test_trains_flags_reach_it_and_the_losses_printed_are_of_the_kept_epoch(run, made, monkeypatch):
    model, given = copy.deepcopy(made("cbm")), {}
    losses = {"epoch": [1, 2, 3], "loss": [0.9, 0.7, 0.5], "val_loss": [0.8, 0.25, 0.6]}
    model.history = pd.DataFrame({"stage": "model", **losses})
    monkeypatch.setattr(cl, "train", lambda *_, **keywords: given.update(keywords) or model)
    assert "epoch 3 of 3: loss 0.5, validation loss 0.6" in run("train digits --out a").out
    flags = "--learning-rate 0.1 --optimiser sgd --batch-size 7 --concept-weight 2 --no-augment"
    out = run(f"train digits --out b {flags} --patience 1").out
    assert "epoch 2 of 3: loss 0.7, validation loss 0.25" in out
    names = ("learning_rate", "optimiser", "batch_size", "concept_weight", "augment", "patience")
    assert [given[name] for name in names] == [0.1, "sgd", 7, 2, False, 1]


def test_compare_prints_and_writes_what_the_function_gives(run, fruit, tmp_path):
    out = run("compare fruit.csv --label kind --methods cbm --seeds 4 5 --epochs 1 --out t.csv").out
    data = cl.load_data("fruit.csv", label="kind")
    mean, sd = cl.compare(data, ["cbm"], seeds=[4, 5], epochs=1).loc["cbm", "brier"]
    assert re.search(rf"^brier +{mean:.3f} ± {sd:.3f}$", out, re.M)
    written = pd.read_csv(tmp_path / "t.csv", index_col="method")
    assert list(written.loc["cbm", ["brier_mean", "brier_sd"]]) == pytest.approx([mean, sd])


def test_a_model_may_be_called_digits(run):
    run("train digits --backbone mlp --epochs 1 --out digits")
    assert len(run("predict digits digits").out.splitlines()) == 1 + 1797


def test_of_several_processes_only_the_first_writes(run, aged, tmp_path, monkeypatch):
    (tmp_path / "p.csv").write_text("kept")
    monkeypatch.setenv("WORLD_SIZE", "2")
    for rank, status in (("0", 2), ("1", 0)):
        monkeypatch.setenv("RANK", rank)
        run("predict m aged.csv --out p.csv", status)
    assert (tmp_path / "p.csv").read_text() == "kept"


def script(code):
    return lambda folder: (folder / "net.py").write_text(code)


def spoil_image(folder):
    (folder / "7.png").write_bytes(b"not an image")


def spoil_number(folder):
    table = pd.read_csv(folder / "fruit.csv")
    table["x2"] = table["x2"].astype(str).mask(table.index == 4, "1.5x")
    table.to_csv(folder / "fruit.csv", index=False)


@pytest.mark.parametrize(
    ("command", "spoil", "cause"),
    [
        ("train nowhere.csv --out m", None, "nowhere.csv"),
        ("train squares.csv --image-size 16 --out m", lambda f: (f / "7.png").unlink(), "7.png"),
        ("train squares.csv --image-size 16 --out m", spoil_image, "7.png"),
        ("train fruit.csv --label kind --out m", spoil_number, "x2"),
        ("train fruit.csv --label kind --concepts rund --out m", None, "'round'"),
        ("train fruit.csv --label kind --out fruit.csv", None, "exists already"),
        ("train fruit.csv --epochs many --out m", None, "many"),
        (f"{ATTACH} --layer body", None, "Unknown layer 'body'"),
        (f"{ATTACH} --layer 1", lambda f: (f / "net.pt").unlink(), "net.pt"),
        (f"{ATTACH} --layer 1 --mean 0.5", None, "--std"),
        ("attach digits --network toys:nothing --layer 1 --out m", None, "nothing"),
        ("attach digits --network timm:resnet18 --layer 1 --out m", None, "--weights"),
        (f"{ATTACH} --mean 0 --std 0", None, "above 0"),
        ("train fruit.csv --label kind --out fruit.csv/m", None, "not a folder that you may write"),
        (f"train digits --out {'m' * 300}", None, "too long"),
        ("attach digits --network net.py --out m", None, "file.py:factory"),
        ("attach digits --network net.py:bild --out m", script("build = 1"), "Nearest: 'build'"),
        ("attach digits --network net.py:build --out m", script("raise SystemExit"), "SystemExit"),
        ("audit nowhere --data digits --out report", None, "nowhere"),
        ("predict cbm fruit.csv --set rund=yes --out p.csv", None, "'round'"),
        ("predict cbm fruit.csv --set round --out p.csv", None, "concept=value"),
        ("predict cbm fruit.csv --edits nowhere.csv --out p.csv", None, "nowhere.csv"),
    ],
)
def test_a_mistake_gives_one_message_and_no_output(command, spoil, cause, run, fruit, tmp_path):
    write_image_table(tmp_path, rows=20)
    if "cbm" in command:
        run("train fruit.csv --label kind --epochs 1 --out cbm")
    if spoil:
        spoil(tmp_path)
    before = set(tmp_path.iterdir())
    out, err = run(command, status=2)
    (message,) = [line for line in err.splitlines() if line.startswith("error: ")]
    assert cause in message
    assert not out
    assert set(tmp_path.iterdir()) == before
