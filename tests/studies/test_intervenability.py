import json
import math
from dataclasses import replace

import pandas as pd
import pytest
from quick import quick_audits

import conceptlever as cl
from conceptlever.cli import main
from conceptlever.data.inputs.base import TensorInputs
from conceptlever.studies.intervenability import study as intervenability
from conceptlever.studies.intervenability.tables import MODELS


@quick_audits()
def test_the_study_resumes_to_the_same_result(data, tmp_path):
    text = intervenability.reproduce(data, tmp_path, epochs=4, seeds=[3])
    curves = pd.read_csv(tmp_path / "curves.csv").query("policy == 'random'")
    auroc = curves.pivot(index="model", columns="share", values="auroc")
    assert set(auroc.index) == set(MODELS)
    assert auroc.loc["tune", 1.0] > 0.98 > auroc.loc["tune", 0.0]
    assert f"| tune | {auroc.loc['tune', 0.0]:.3f} |" in text
    black_box = json.loads((tmp_path / "runs/black-box-3.json").read_text())
    assert black_box["regression_auroc"] > black_box["concepts"]["auroc"] + 0.1
    assert f"| {black_box['regression_auroc']:.3f} |" in text
    assert (tmp_path / "calibration.png").read_bytes().startswith(b"\x89PNG")

    kept = (tmp_path / "runs/CBM-3.json").stat().st_mtime_ns
    (tmp_path / "runs/fine-tuned-I-3.json").unlink()
    assert intervenability.reproduce(data, tmp_path, epochs=4, seeds=[3]) == text
    assert (tmp_path / "runs/CBM-3.json").stat().st_mtime_ns == kept
    with pytest.raises(cl.LeverError, match="differ in data"):
        intervenability.reproduce("bottleneck", tmp_path, quick=True)
    for other, key in [
        (replace(data, labels=data.labels.roll(1)), "labels"),
        (replace(data, concepts=data.concepts.roll(1, 0)), "labels"),
        (replace(data, split=data.split[::-1]), "labels"),
        (replace(data, inputs=TensorInputs(data.inputs.values[:, :4])), "input_shape"),
    ]:
        with pytest.raises(cl.LeverError, match=f"differ in {key}"):
            intervenability.reproduce(other, tmp_path, epochs=4, seeds=[3])


def test_fits_to_few_rows_get_more_epochs_unless_told_how_many(data, tmp_path, monkeypatch):
    steps = []

    def count(parameters, loss, rows, schedule, **_):
        steps.append(schedule.epochs * math.ceil(len(rows) / schedule.batch_size))

    monkeypatch.setattr("conceptlever.fitting.loop.fit", count)
    monkeypatch.setattr(intervenability, "MODELS", ("fine-tuned A", "CBM"))
    monkeypatch.setattr("conceptlever.studies.intervenability.tables._save", lambda *_: None)
    assert "3,700 steps" in intervenability.reproduce(data, tmp_path, seeds=[0])
    # The black box, its probe, the new head, and the bottleneck model.
    assert steps == pytest.approx([3700, 3700, 3700, 5550], rel=0.01)
    with pytest.raises(cl.LeverError, match="differ in fewest_steps"):
        intervenability.reproduce(data, tmp_path, epochs=100, seeds=[0])


@pytest.mark.parametrize(
    ("options", "message"), [("--species 3", "--species does not apply"), ("--epochs 0", "not 0")]
)
def test_an_option_is_never_passed_over(options, message, tmp_path, capsys):
    command = ["reproduce", "intervenability", "--quick", "--out", str(tmp_path), *options.split()]
    assert main(command) == 2
    assert message in capsys.readouterr().err
