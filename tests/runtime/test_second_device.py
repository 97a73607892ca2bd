"""The main paths on a pretend GPU, against the CPU. It shows where tensors are, not CUDA's sums."""

import copy
import gc
import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import torch
from toys import CLASSES, NAMES, toy_network, toy_tensors, write_image_table
from wrapped_toys import wrapped

import conceptlever as cl
from conceptlever.fitting import loop, schedule
from conceptlever.runtime import devices, isolation
from conceptlever.solvers.flip import smallest_flip as flip


def test_a_second_device_gives_the_cpus_figures(tmp_path):
    command, environment = (
        [sys.executable, __file__, tmp_path],
        {"PYTHONPATH": os.pathsep.join(sys.path)},
    )
    done = subprocess.run(command, env=os.environ | environment, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr


def check_refusals(device):
    here, there = torch.arange(3), torch.arange(3, device=device)
    for mistake in (
        lambda: there + here,
        lambda: here[there],
        lambda: there.index_select(0, here),
        lambda: np.asarray(there),
        lambda: torch.rand(3, device=device, generator=torch.Generator()),
    ):
        with pytest.raises(RuntimeError, match="CUDA would refuse"):
            mistake()
    assert (there[here] * here[2]).tolist() == [0, 2, 4]


def shorten_fits():
    """Before the recipes import these names."""
    minimise = loop.minimise
    schedule.epochs_for = lambda *_, **__: 2
    loop.minimise = lambda parameters, loss, steps: minimise(parameters, loss, 3)
    from conceptlever.auditing.sections.input_attacks import effort
    from conceptlever.fitting import probes
    from conceptlever.methods import probe_fitting
    from conceptlever.methods.recipes import bounded, evidence

    effort.EFFORT, evidence.MIX_ROWS, flip.GPU_FROM_ROWS = 30, 100, 8
    probe_fitting.STRENGTHS, probes.PENALTIES = (30.0,), (1e-3,)
    bounded.OTHER_BOUNDS, bounded.MOST_CASES = (), 100


def figures(device, folder):
    x, labels, concepts = toy_tensors(rows=100)
    data = cl.ConceptData.from_tensors(
        x, labels, concepts, concept_names=NAMES, class_names=CLASSES
    )
    methods = ("cbm", "cbm-sequential", "cem", "spectra")
    models = {method: cl.train(data, method, epochs=4) for method in methods}
    cbm, attached = models["cbm"], cl.attach(toy_network(), "1", data)
    for method in ("finetune-i", "finetune-mt", "finetune-a", "posthoc-cbm-residual"):
        models[method] = cl.tune(attached, data, method, epochs=1)
    for method in ("combined", "jacobian"):
        models[method] = cl.harden(cbm, data, 0.3, method, epochs=1, show=False)
    models |= {"attached": attached, "tuned": cl.tune(cbm, data), "wrapped": wrapped(data)}
    models["bounded"] = cl.tune(cbm, data, max_influence=1.0)
    assert all(devices.reference_tensor(model).is_cpu for model in models.values())

    x, labels, found = x[:10], labels[:10], {}
    for name, model in models.items():
        found[name] = isolation.working_copy(model).predict(x, {"colour": "red"}).logits
        assert found[name].device == device
    moved = copy.deepcopy(cbm).to(device)
    moved.save(folder / device.type)
    found["loaded"], state = cl.load(folder / device.type)(x), moved.encode(x)
    found["flip"] = cl.concept_distance(moved, state).distance
    found["answers"] = cl.fewest_wrong_answers(moved, state, "plum").count
    found["attack"] = cl.smallest_input_change(moved, x, labels, bounds=None, effort=10).distance
    found["radius"] = cl.certify_smoothed(moved, x, 0.2, samples=20).radius
    found["sent"] = cl.concept_distance(cbm, x, device=device).distance
    assert devices.reference_tensor(cbm).is_cpu
    found["curve"] = cl.correction_curve(cbm, data, "expected-change")["brier"].tolist()
    plan = cl.triage(models["tuned"], data, questions=0.5, max_questions=2)
    plan.save(folder / f"{device.type}.json")
    plan = cl.TriagePlan.load(folder / f"{device.type}.json", models["tuned"])
    found["triage"] = [plan.threshold, plan.next_questions(x, {"round": "?"}).count(None)]
    (audited,) = cl.audit(cbm, data, attack_rows=4).models
    for key in ("corrected_accuracy", "flippable_share", "input_distance_median"):
        found[key] = audited[key]

    squares = cl.load_data(write_image_table(folder, rows=20), image_size=16)
    cached = cl.train(squares, train_backbone=False, epochs=1)
    found["images"] = cached(squares.inputs.take(torch.arange(4)))
    return found


if __name__ == "__main__":
    from pretend_gpu import CPU, DEVICE

    gc.disable()  # in a process this short, collecting takes seconds and frees little
    check_refusals(DEVICE)
    shorten_fits()
    with devices.using_device(DEVICE):
        found = figures(DEVICE, Path(sys.argv[1]))
    with devices.using_device(CPU):
        expected = figures(CPU, Path(sys.argv[1]))
    torch.testing.assert_close(found, expected, atol=1e-3, rtol=1e-3, check_device=False)
    gc.freeze()
