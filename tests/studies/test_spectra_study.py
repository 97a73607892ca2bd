import json

import pandas as pd
import pytest
from PIL import Image
from toys import toy_data

from conceptlever.studies import spectra, spectra_transfer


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
