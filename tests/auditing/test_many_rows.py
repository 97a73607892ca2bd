"""With blocks and limits shrunk, the toy rows take the paths of a large data set."""

import pytest
import torch
from quick import quick_audits

import conceptlever as cl
from conceptlever.auditing.sections import concept_attacks
from conceptlever.data.inputs.images import ImageArray
from conceptlever.data.inputs.preprocessing import Preprocessing
from conceptlever.fitting.training_set import TrainingSet
from conceptlever.metrics import classes, evaluation
from conceptlever.models import spilling
from conceptlever.models.io.prediction_table import predictions_csv

# No random draw of an expert or of rows enters these.
SETTLED = ["accuracy", "corrected_accuracy", "ceiling_accuracy", "auroc", "aupr", "brier"]
SETTLED += ["calibration_error", "concept_auroc", "concept_brier", "concept_distance_median"]


def is_mapped(tensor):
    return not tensor.untyped_storage().resizable()


@pytest.mark.skipif(torch.cuda.is_available(), reason="a GPU holds its tensors")
@pytest.mark.parametrize("kind", ["cbm", "attached", "tuned"])
@quick_audits()
def test_mapped_states_give_the_same_report_and_leave_no_file(kind, made, data, monkeypatch):
    held = cl.audit(made(kind), data, attack_rows=0)
    monkeypatch.setattr(spilling, "MOST_HELD_BYTES", 0)
    rows = evaluation.Evaluation.of(made(kind), data).subset(torch.arange(3))
    assert all(map(is_mapped, [*rows.state.values(), rows.logits, rows.truth]))
    assert cl.audit(made(kind), data, attack_rows=0).models == held.models
    assert not any(spilling.cache_folder().iterdir())


@quick_audits()
def test_uneven_blocks_lose_no_row(made, data, monkeypatch):
    whole = cl.audit(made("cbm"), data, attack_rows=0).models[0]["figures"]
    monkeypatch.setattr(evaluation, "BLOCK_ROWS", 77)
    monkeypatch.setattr(classes, "BLOCK_ROWS", 77)
    monkeypatch.setattr("conceptlever.runtime.blocks.BLOCK_FLOATS", 400 * 32)
    blocked = cl.audit(made("cbm"), data, attack_rows=0).models[0]["figures"]
    for name in SETTLED:
        assert blocked[name]["n"] == whole[name]["n"]
        slack = 0.02 if name == "ceiling_accuracy" else 1e-6
        assert blocked[name]["value"] == pytest.approx(whole[name]["value"], abs=slack)


@quick_audits()
def test_concept_distances_of_many_rows_are_of_a_sample(made, data, monkeypatch):
    monkeypatch.setattr(concept_attacks, "MOST_ROWS", 50)
    figures = cl.audit(made("cbm"), data, attack_rows=0).models[0]["figures"]
    assert figures["concept_distance_median"]["n"] == 50
    assert figures["accuracy"]["n"] == len(data.rows("test"))


def test_a_cache_that_cannot_be_written_leaves_the_rows_in_memory(tmp_path, monkeypatch, caplog):
    (tmp_path / "file").write_text("in the way")
    monkeypatch.setenv("CONCEPTLEVER_CACHE", str(tmp_path / "file"))
    monkeypatch.setattr(spilling, "MOST_HELD_BYTES", 0)
    rows = torch.arange(12.0).view(6, 2)
    assert torch.equal(spilling.spilled(rows.split(4), 6), rows)
    assert "Going on in memory" in caplog.text


def test_labels_left_in_the_data_train_the_same_model(data, monkeypatch):
    held = cl.train(data, epochs=2, train_backbone=True).state_dict()
    monkeypatch.setattr("conceptlever.fitting.training_set.MOST_HELD_ROWS", 20)
    monkeypatch.setattr(TrainingSet, "_concepts", None)
    torch.testing.assert_close(cl.train(data, epochs=2, train_backbone=True).state_dict(), held)


def test_the_weights_are_hashed_once_however_many_blocks_are_predicted(monkeypatch):
    x, labels = torch.rand(8, 3, 2, 2), torch.arange(8) % 2
    model = cl.train(cl.ConceptData.from_tensors(x, labels, labels[:, None]), epochs=1)
    pixels, calls = torch.zeros(1100, 2, 2, 3, dtype=torch.uint8).numpy(), []
    digest = "conceptlever.models.backbones.feature_cache.backbone_digest"
    monkeypatch.setattr(digest, lambda _: calls.append(1) or b"same")
    images = ImageArray(pixels, tuple(map(str, range(1100))), Preprocessing((2, 2)))
    lines = predictions_csv(model, images, torch.full((1100, 1), torch.nan)).splitlines()
    assert (len(lines), len(calls)) == (1101, 1)
