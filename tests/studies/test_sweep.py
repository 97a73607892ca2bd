import json
from dataclasses import replace

import pytest

from conceptlever.core.errors import LeverError
from conceptlever.fitting.schedule import Schedule
from conceptlever.studies.spectra.operating_point import points, recommend, transition
from conceptlever.studies.spectra.sweep import Run, sweep
from conceptlever.studies.spectra.trainer import SpectraTrainer

SHORT = Schedule(6, 1e-2, 128, optimiser="adam", warmup=1)


def test_a_sweep_resumes_and_refuses_other_runs(data, tmp_path):
    trainer = SpectraTrainer(data, "small", schedule=replace(SHORT, epochs=2))
    first = sweep(trainer, tmp_path, [0, 1])
    assert [run.variant for run in first] == [None, "predicted", "true"]
    (tmp_path / "run-true-1.0-0.json").unlink()
    kept = tmp_path / "run-plain-0.0-0.json"
    kept.write_text(json.dumps(json.loads(kept.read_text()) | {"seconds": -1}))
    again = sweep(trainer, tmp_path, [0, 1])
    assert (again[0].seconds, again[2].test) == (-1, first[2].test)
    with pytest.raises(LeverError, match="differ in schedule"):
        sweep(SpectraTrainer(data, "small", schedule=SHORT), tmp_path)


def curve(*rows):
    keys = ("accuracy", "boxed_median", "merged_pairs", "classes_predicted")
    runs = [Run({}, "true", s, 0, dict(zip(keys, [*v, 8], strict=False)), {}, 0) for s, *v in rows]
    return points(runs, "true")


def test_the_recommendation_keeps_the_budget_and_shuns_a_collapsed_head():
    found = curve((0, 0.8, 1, 0), (0.1, 0.79, 1.5, 0), (0.2, 0.7, 2.5, 0), (0.3, 0.8, 9, 1))
    assert recommend(found).strength == 0.1
    assert recommend(found, accuracy_budget=0.5).strength == 0.2
    assert recommend(curve((0, 0.8, 1, 0), (0.1, 0.8, 1.01, 0))).strength == 0
    assert recommend(curve((0, 0.8, 1, 0), (0.1, 0.8, 2, 0, 5))).strength == 0
    assert recommend(curve((0, 0.8, 1, 1))) is None
    assert vars(transition(found)) == {"below": 0.2, "above": 0.3, "factor": 3.6, "collapsed": True}
    assert transition(found[:3]) is None
