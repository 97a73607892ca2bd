import copy

import pytest
import torch

from conceptlever.auditing.measurements import Measurements
from conceptlever.auditing.sections.input_attacks import section
from conceptlever.auditing.sections.input_attacks.effort import Plan
from conceptlever.certificates.smoothing import constant_class
from conceptlever.metrics.evaluation import Evaluation
from conceptlever.runtime.isolation import isolated


@pytest.mark.parametrize(
    ("prediction", "labels", "constant"),
    [
        ([0, 0, 1, 1], [0, 0, 1, 1], None),
        ([0, 0, 0, 1], [0, 0, 0, 1], None),
        ([-1, -1], [0, 1], None),
        ([1, 1, 1, 1, 0], [0, 0, 0, 1, 0], 1),
        ([0, 0], [0, 0], 0),
    ],
)
def test_a_constant_smoothed_model_is_recognised(prediction, labels, constant):
    assert constant_class(torch.tensor(prediction), torch.tensor(labels)) == constant


def test_a_model_that_noise_makes_constant_gets_no_radius(made, data, held_out, monkeypatch):
    """It reads the data's own rows as before, and gives any other input the first class."""
    model, rows = copy.deepcopy(made("cbm")), held_out[0]
    usual = rows[model(rows).argmax(1) == 0][0]

    def drown(module, arguments):
        x = arguments[0]
        known = (x[:, None] == rows).all(2).any(1, keepdim=True)
        return x.where(known, usual)

    model.backbone.register_forward_pre_hook(drown)
    monkeypatch.setattr(section, "default_plan", lambda *_: Plan(32, 10, ("smoothing",)))
    monkeypatch.setattr(section, "check_attack", lambda _: [])
    with isolated():
        measurements = Measurements(Evaluation.of(model, data))
        parts = list(section.audit_input_attacks(measurements).with_parts())
    values = {key: value for part in parts for key, value in part.values().items()}
    assert values["smoothing"]["values"].max() == pytest.approx(
        values["smoothing"]["largest_radius"]
    )
    assert "smoothed_radius_median" not in values
    assert ("smoothing-constant", "warning") in [
        (f.id, f.severity) for p in parts for f in p.findings
    ]
