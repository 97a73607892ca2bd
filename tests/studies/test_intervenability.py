import pandas as pd
import pytest

import conceptlever as cl
from conceptlever.studies import intervenability
from conceptlever.studies.intervenability_tables import MODELS


def test_the_study_resumes_to_the_same_result(data, tmp_path):
    text = intervenability.reproduce(data, tmp_path, epochs=4, seeds=[3])
    curves = pd.read_csv(tmp_path / "curves.csv").query("policy == 'random'")
    auroc = curves.pivot(index="model", columns="share", values="auroc")
    assert set(auroc.index) == set(MODELS)
    assert auroc.loc["tune", 1.0] > 0.98 > auroc.loc["tune", 0.0]
    assert f"| tune | {auroc.loc['tune', 0.0]:.3f} |" in text
    assert (tmp_path / "calibration.png").read_bytes().startswith(b"\x89PNG")

    kept = (tmp_path / "runs/CBM-3.json").stat().st_mtime_ns
    (tmp_path / "runs/fine-tuned-I-3.json").unlink()
    assert intervenability.reproduce(data, tmp_path, epochs=4, seeds=[3]) == text
    assert (tmp_path / "runs/CBM-3.json").stat().st_mtime_ns == kept
    with pytest.raises(cl.LeverError, match="other data"):
        intervenability.reproduce("bottleneck", tmp_path, quick=True)
