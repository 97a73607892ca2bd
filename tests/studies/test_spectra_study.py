import json

import pandas as pd
import pytest
from PIL import Image
from toys import toy_data

from conceptlever.cli import main
from conceptlever.studies.spectra import study as spectra
from conceptlever.studies.spectra import transfer as spectra_transfer


def test_the_tables_hold_the_runs_figures(tmp_path, monkeypatch):
    monkeypatch.setattr(spectra, "QUICK_STEPS", 34)
    monkeypatch.setattr(spectra_transfer, "NONLINEAR_ROWS", 10)
    options = {"quick": True, "strengths": [0, 0.083], "variants": ["predicted"]}
    spectra.reproduce(toy_data(), tmp_path, seeds=[1], transfer=False, **options)
    text = spectra.reproduce(toy_data(), tmp_path, **options)
    assert text == (tmp_path / "results.md").read_text(encoding="utf-8")
    runs = [json.loads(p.read_text()) for p in tmp_path.glob("runs/run-predicted-*.json")]
    row = pd.read_csv(tmp_path / "table1.csv").iloc[1]
    assert (row["λ_s"], row["seeds"], row["paper: norm"]) == (0.083, 2, 14.3)
    assert row["boxed distance"] == pytest.approx(sum(r["test"]["boxed_median"] for r in runs) / 2)
    attacks = pd.read_csv(tmp_path / "attacks.csv").set_index(["head", "aim", "attack"])
    assert attacks.loc["linear", "any class", "exact"]["in range"] == 1
    assert pd.read_csv(tmp_path / "transfer.csv")["to"].nunique() == 2
    with Image.open(tmp_path / "figure1.png") as figure:
        assert figure.width > 1000


def test_the_command_runs_on_its_default_data(tmp_path, capsys):
    command = "reproduce spectra --quick --epochs 1 --strengths 0 --no-transfer --out"
    assert main([*command.split(), str(tmp_path)]) == 0
    assert "Data: `digits`, 10 classes, inputs of shape (1, 8, 8)" in capsys.readouterr().out


@pytest.fixture
def cub(tmp_path):
    """Twenty species of five images, and one attribute that every other species has."""
    (tmp_path / "attributes").mkdir()
    (tmp_path / "images").mkdir()
    (tmp_path / "images" / "bird.jpg").touch()
    for name, values in {
        "classes": [f"bird{k}" for k in range(20)],
        "attributes": ["red"],
        "images": ["bird.jpg"] * 100,
        "image_class_labels": [1 + k // 5 for k in range(100)],
        "train_test_split": [int(k % 5 > 0) for k in range(100)],
        "attributes/image_attribute_labels": [f"1 {k // 5 % 2}" for k in range(100)],
    }.items():
        lines = (f"{k} {value}\n" for k, value in enumerate(values, 1))
        (tmp_path / f"{name}.txt").write_text("".join(lines))
    return tmp_path


@pytest.mark.parametrize(
    ("options", "species", "side"),
    [
        ("", 15, 224),
        ("--quick --class-level", 15, 64),
        ("--quick --species 18", 18, 64),
        ("--quick --image-size 96", 15, 96),
    ],
)
def test_data_options_lie_over_the_defaults(options, species, side, cub, monkeypatch):
    seen = []
    monkeypatch.setattr(spectra, "sweep", lambda trainer, *_: seen.append(trainer.data))
    monkeypatch.setattr(spectra, "write_results", lambda *_: "")
    assert main(["reproduce", "spectra", str(cub), "--no-transfer", *options.split()]) == 0
    assert (len(seen[0].classes), seen[0].inputs.shape) == (species, (3, side, side))
    assert ("majority vote" in " ".join(seen[0].notes)) == ("--class-level" in options)
