"""Exporting takes seconds, so each format is written once, from a tiny untrained model."""

import json
from zipfile import ZipFile

import hub_toys
import numpy as np
import onnxruntime
import pytest
import torch
from torch import nan, nn

import conceptlever as cl
from conceptlever.cli import main
from conceptlever.models.backbones.architectures.huggingface import tokeniser_of
from conceptlever.models.backbones.backbone import make_backbone
from conceptlever.models.io.exporting.program import Program
from conceptlever.models.io.exporting.trials import trials
from conceptlever.models.kinds.embedding import EmbeddingModel
from conceptlever.models.kinds.probed import ProbedModel
from conceptlever.models.kinds.tuned import TunedModel


@pytest.fixture(autouse=True)
def _seeded():
    torch.manual_seed(0)


class Words(nn.Module):
    """A path goes round `mix`, so a cut there needs hooks."""

    def __init__(self):
        super().__init__()
        self.embed, self.mix, self.head = nn.Embedding(10, 4), nn.Linear(4, 4), nn.Linear(4, 2)

    def forward(self, input_ids, attention_mask):
        z = (self.embed(input_ids) * attention_mask[..., None]).sum(1)
        return self.head(self.mix(z).relu_() + z)


def probed(data):
    network = nn.Sequential(nn.Linear(8, 4), nn.Linear(4, 3))
    return ProbedModel(data.schema, make_backbone(network, torch.randn(2, 8), "0"))


def tuned(base):
    model = TunedModel.around(base).eval()
    nn.init.normal_(model.mix)
    nn.init.uniform_(model.rates, 0.1, 1)
    return model


def test_a_tuned_text_model_runs_from_its_file_alone(tmp_path):
    from tokenizers import Tokenizer

    tokeniser = tokeniser_of(hub_toys.tokenizer(), {})
    backbone = make_backbone(Words(), ["good", "so so"], "mix", tokeniser=tokeniser)
    assert not backbone.cut.traced
    model = tuned(ProbedModel(hub_toys.reviews().schema, backbone))
    cl.export(model, tmp_path / "m.pt2")

    files = {"conceptlever.json": "", "tokenizer.json": ""}
    program = torch.export.load(tmp_path / "m.pt2", extra_files=files).module()
    about = json.loads(files["conceptlever.json"])
    assert (about["classes"], about["concept_columns"]) == (["cross", "happy"], ["tasty", "served"])
    texts = ["bad", "well so good food and bad staff"]
    ids = [
        torch.tensor(e.ids) for e in Tokenizer.from_str(files["tokenizer.json"]).encode_batch(texts)
    ]
    x = nn.utils.rnn.pad_sequence(ids, batch_first=True, padding_value=about["padding_id"])
    expected = model.predict(texts, {"served": ["yes", None]})
    got = program(x, torch.tensor([[nan, 1], [nan, nan]]))
    torch.testing.assert_close(got, (expected.logits, expected.concepts))
    with ZipFile(tmp_path / "m.pt2") as archive:
        assert not any(b"test_export.py" in archive.read(name) for name in archive.namelist())


def test_onnx_adds_up_rightly_on_several_threads(tmp_path):
    concepts = cl.ConceptSet.from_values([("round", ("no", "yes")), ("large", ("no", "yes"))])
    backbone = make_backbone(nn.Identity(), torch.randn(2, 2), normalisation=([1, 2], [3, 4]))
    model = EmbeddingModel(cl.Schema(concepts, ("a", "b"), (2,)), backbone, size=4)
    cl.export(model, tmp_path / "m.onnx")

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 4
    session = onnxruntime.InferenceSession(tmp_path / "m.onnx", options)
    about = json.loads(session.get_modelmeta().custom_metadata_map["conceptlever.json"])
    assert about["concept_columns"] == ["round", "large"]
    assert [value.shape for value in session.get_inputs()] == [["batch", 2]] * 2
    x, edits = torch.randn(20_000, 2), torch.tensor([1, nan]).repeat(20_000, 1)
    (logits,) = session.run(["logits"], {"x": x.numpy(), "edits": edits.numpy()})
    np.testing.assert_allclose(logits, model.predict(x, edits).logits, atol=1e-5)
    assert b"ScatterND" not in (tmp_path / "m.onnx").read_bytes()


def test_edits_are_completed_and_checked_as_in_predict(data):
    model, x = tuned(probed(data)), torch.randn(6, 8)
    colours = [[0, nan, nan], [0.33] * 3, [nan] * 3, [1, 1, nan], [0.2] * 3, [-0.1, nan, nan]]
    edits = torch.cat([torch.full((6, 3), nan), torch.tensor(colours)], dim=1)
    logits, concepts = Program(model)(x, edits)
    expected = model.predict(x[:3], edits[:3])
    torch.testing.assert_close((logits[:3], concepts[:3]), (expected.logits, expected.concepts))
    assert logits[3:].isnan().all()
    assert concepts[3:].isnan().all()


def test_the_check_notices_a_program_that_ignores_edits(data):
    model = tuned(probed(data))
    trial, program = next(trials(model)), Program(model).requires_grad_(False)
    assert trial.difference(program) < 1e-6
    with pytest.raises(cl.LeverError, match="differs from `predict`"):
        trial.difference(lambda x, edits: program(x, edits * nan))


def test_a_column_that_was_constant_gets_finite_trial_inputs(data):
    scaling = torch.zeros(8), torch.tensor([torch.inf, *[2.0] * 7])
    network = nn.Sequential(nn.Linear(8, 4), nn.Linear(4, 3))
    model = tuned(ProbedModel(data.schema, make_backbone(network, torch.randn(2, 8), "0", scaling)))
    assert all(trial.x.isfinite().all() for trial in trials(model))


def test_a_failure_names_its_cause_and_keeps_the_old_file(data, tmp_path):
    model, path = tuned(probed(data)), tmp_path / "m.pt2"
    model.backbone.network.register_forward_pre_hook(lambda _, x: x if x[0].any() else None)
    path.write_text("old")
    with pytest.raises(cl.LeverError, match="overwrite=True"):
        cl.export(model, path)
    with pytest.raises(cl.LeverError, match="branches on a tensor's values"):
        cl.export(model, path, overwrite=True)
    assert [file.read_text() for file in tmp_path.iterdir()] == ["old"]
    with pytest.raises(cl.LeverError, match=r"must end in \.pt2"):
        cl.export(model, tmp_path / "m.pt")


def test_the_command_says_to_tune_first(data, tmp_path, capsys, monkeypatch):
    monkeypatch.setattr(cl, "load", lambda _: probed(data), raising=False)
    assert main(["export", "model", str(tmp_path / "m.pt2")]) == 2
    assert "Run `tune` on it first" in capsys.readouterr().err
